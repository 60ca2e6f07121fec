"""Adds `prepare` and `open` to the settings, which the implementing modules import."""

from pathlib import Path

from pipeline.envs.base import TextEnv
from pipeline.envs.browsergym.settings import BrowserGymSettings
lazy from pipeline.envs.browsergym.env import BrowserGymEnv
lazy from pipeline.envs.browsergym.tasks import register_tasks, write_splits


class BrowserGymFactory(BrowserGymSettings):
    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        write_splits(self, output_directory)

    def open(self, directory: Path) -> TextEnv:
        register_tasks(self)  # reports missing packages before the next line imports them
        return BrowserGymEnv(self, directory)
