"""Multi-hop questions, answered by searching passages. See docs/searchqa.md."""

from pipeline.envs.searchqa.settings import SearchQASettings

SETTINGS = SearchQASettings
VERSION = 1  # raise it when prepared data, transitions or rewards change
