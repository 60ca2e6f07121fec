"""The multi-turn tasks of the Berkeley Function Calling Leaderboard. See docs/bfcl.md."""

from pipeline.envs.bfcl.settings import BFCLSettings

SETTINGS = BFCLSettings
VERSION = 1  # raise it when prepared data, transitions or rewards change
