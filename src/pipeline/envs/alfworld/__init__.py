"""ALFWorld's text games (Shridhar et al., 2021), on the official engine. See docs/alfworld.md."""

from pipeline.envs.alfworld.settings import AlfWorldSettings

SETTINGS = AlfWorldSettings
VERSION = 1  # raise it when prepared data, transitions or rewards change
