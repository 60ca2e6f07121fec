"""The config entry of a ScienceWorld environment."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from pipeline.common.settings import Settings
from pipeline.envs.base import EnvSettings, TextEnv
lazy from pipeline.envs.scienceworld.env import ScienceWorldEnv
lazy from pipeline.envs.scienceworld.prepare import prepare_data

Simplification = Literal[
    "teleportAction", "openDoors", "openContainers", "selfWateringFlowerPots", "noElectricalAction"
]


class Variations(Settings):
    """Maximum variations per task type in each split; null selects all. Each needs a gold path search."""

    train: int | None = Field(10, ge=1)
    validation: int | None = Field(2, ge=1)
    test: int | None = Field(5, ge=1)
    ood: int | None = Field(10, ge=1)


class ScienceWorldSettings(EnvSettings):
    play_only = {"max_steps"}

    kind: str = "scienceworld"
    max_steps: int = Field(100, ge=1, description="Maximum turns per episode")
    tasks: list[str] | None = Field(
        None, min_length=1, description="Task types. Default: all except ood_tasks"
    )
    ood_tasks: list[str] = Field(
        ["chemistry-mix", "chemistry-mix-paint-secondary-color", "chemistry-mix-paint-tertiary-color"],
        description="Task types that only the ood split has",
    )
    variations: Variations = Variations()
    simplifications: list[Simplification] = Field([], description="The simulator's simplification flags")

    @model_validator(mode="after")
    def _validate_disjoint_tasks(self) -> Self:
        if overlap := sorted(set(self.tasks or []) & set(self.ood_tasks)):
            raise ValueError(f"'{overlap[0]}' is in both tasks and ood_tasks; remove it from one")
        return self

    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        simplifications = ",".join(sorted(set(self.simplifications)))
        prepare_data(self.tasks, self.ood_tasks, dict(self.variations), simplifications, output_directory)

    def open(self, directory: Path) -> TextEnv:
        return ScienceWorldEnv(directory)
