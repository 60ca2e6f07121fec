"""The config entry of an ALFWorld environment."""

import os
from pathlib import Path
from typing import Literal, get_args

from pydantic import Field

from pipeline.envs.base import EnvSettings, TextEnv
lazy from pipeline.envs.alfworld.env import AlfWorldEnv
lazy from pipeline.envs.alfworld.prepare import list_game_files, prepare_data

GAMES_DIRECTORY = "json_2.1.1"  # release 2.1.2 also unpacks under this name
TaskType = Literal[
    "pick_and_place_simple",
    "look_at_obj_in_light",
    "pick_clean_then_place_in_recep",
    "pick_heat_then_place_in_recep",
    "pick_cool_then_place_in_recep",
    "pick_two_obj_and_place",
]


class AlfWorldSettings(EnvSettings):
    play_only = {"max_steps"}

    kind: str = "alfworld"
    max_steps: int = Field(50, ge=1, description="Maximum turns per episode")
    tasks: list[TaskType] = Field(list(get_args(TaskType)), min_length=1, description="Task types")
    train_folder: Literal["train", "valid_train"] = Field(
        "train", description="Directory of the training games"
    )
    validation_games: int = Field(100, ge=1, description="Maximum training games held out for validation")

    def get_split_directories(self, data_dir: Path | None) -> dict[str, Path]:
        """Without `data_dir`, use the output directory of `alfworld-download`."""
        data_dir = data_dir or Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld"))
        root = data_dir.expanduser() / GAMES_DIRECTORY
        return {"train": root / self.train_folder, "test": root / "valid_seen", "ood": root / "valid_unseen"}

    def list_source_files(self, data_dir: Path | None) -> list[Path]:
        # A missing directory contributes no files; `prepare` reports it with the download command.
        directories = self.get_split_directories(data_dir).values()
        return [path for directory in directories for path in list_game_files(directory)]

    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        prepare_data(
            self.get_split_directories(data_dir), self.tasks, self.validation_games, output_directory
        )

    def open(self, directory: Path) -> TextEnv:
        return AlfWorldEnv(directory)
