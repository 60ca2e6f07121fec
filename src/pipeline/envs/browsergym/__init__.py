"""MiniWoB and WebArena through BrowserGym, in Chromium. See docs/browsergym.md."""

from pipeline.envs.browsergym.factory import BrowserGymFactory

SETTINGS = BrowserGymFactory
VERSION = 1  # raise it when prepared data, transitions or rewards change
