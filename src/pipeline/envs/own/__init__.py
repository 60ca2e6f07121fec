"""A user's own Gymnasium text environment. See docs/own-environment.md."""

from pipeline.envs.own.factory import OwnEnvFactory

SETTINGS = OwnEnvFactory
VERSION = 1  # raise it when prepared data, transitions or rewards change
