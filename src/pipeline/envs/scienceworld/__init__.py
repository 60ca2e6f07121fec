"""ScienceWorld (Wang et al., 2022), on its official simulator. See docs/scienceworld.md."""

from pipeline.envs.scienceworld.settings import ScienceWorldSettings

SETTINGS = ScienceWorldSettings
VERSION = 1  # raise it when prepared data, transitions or rewards change
