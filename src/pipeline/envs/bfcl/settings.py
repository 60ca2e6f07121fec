"""The config entry of a BFCL environment."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pipeline.envs.base import EnvSettings, TextEnv
lazy from pipeline.envs.bfcl.env import BFCLEnv
lazy from pipeline.envs.bfcl.prepare import prepare_data


class BFCLSettings(EnvSettings):
    play_only = {"functions", "max_steps"}

    kind: str = "bfcl"
    max_steps: int = Field(40, ge=1, description="Maximum calls and replies per conversation")
    functions: Literal["signatures", "described"] = Field(
        "signatures", description="Names and types only, or with the benchmark's descriptions"
    )
    test_tasks: int = Field(50, ge=1, description="Test split size, out of 200 base tasks")
    validation_tasks: int = Field(20, ge=1, description="Validation split size, out of 200 base tasks")
    seed: int = Field(0, ge=0, description="Random seed of the splits")

    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        prepare_data(self.test_tasks, self.validation_tasks, self.seed, output_directory)

    def open(self, directory: Path) -> TextEnv:
        return BFCLEnv(directory, view=self.functions)
