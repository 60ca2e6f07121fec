"""Adds `prepare` and `open` to the settings, which the implementing modules import."""

from pathlib import Path

from pipeline.envs.base import TextEnv
from pipeline.envs.own.settings import OwnSettings
lazy from pipeline.envs.own.env import OwnEnv
lazy from pipeline.envs.own.prepare import prepare_data


class OwnEnvFactory(OwnSettings):
    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        prepare_data(self, output_directory)

    def open(self, directory: Path) -> TextEnv:
        return OwnEnv(self, directory)
