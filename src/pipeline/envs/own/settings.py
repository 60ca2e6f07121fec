"""The config entry of a user's own environment."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, JsonValue, NonNegativeInt, model_validator

from pipeline.common.errors import InputError
from pipeline.common.plugins import list_plugin_files
from pipeline.envs.base import EnvSettings
from pipeline.envs.own.trajectories import read_trajectories

UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
SeedRange = tuple[NonNegativeInt, NonNegativeInt]


class OwnSettings(EnvSettings):
    play_only = {"rules"}
    speed_only = frozenset({"concurrent_episodes"})

    kind: str = "own"
    environment: str = Field(min_length=1, description="`module:Class`, `file.py:Class` or `file.py`")
    arguments: dict[str, JsonValue] = Field({}, description="Keyword arguments of the class")
    trajectories: UserPath = Field(description="JSON Lines, each with a `seed` and its `actions`")
    watch: list[UserPath] = Field([], description="Other files that the environment reads or imports")
    rules: str = Field("Solve the task with one text action at a time.", min_length=1)
    reward_range: tuple[float, float] = Field((0, 1), description="Bounds of an episode's sum of rewards")
    branching: Literal["replay", "deepcopy"] = "replay"
    train_seeds: SeedRange = Field((0, 1000), description="[start, stop): extra goals for GRPO and lifetimes")
    test_seeds: SeedRange = Field((1_000_000, 1_000_200), description="[start, stop)")
    validation_share: float = Field(0.1, gt=0, lt=1, description="Fraction of the trajectories' seeds")
    deduplicate_tasks: bool = Field(True, description="False treats every seed as a distinct task, unchecked")
    concurrent_episodes: bool = Field(True, description="False calls all instances from the main thread")

    @model_validator(mode="after")
    def _validate_ranges(self) -> Self:
        low, high = self.reward_range
        if not (low <= 0 <= high and low < high):
            raise ValueError(f"reward_range=[{low:g}, {high:g}]: expected low <= 0 <= high and low < high")
        if not range(*self.test_seeds):
            raise ValueError(f"test_seeds={list(self.test_seeds)}: expected [start, stop] with start < stop")
        return self

    @property
    def has_test_expert(self) -> bool:
        # A missing file is reported by the rule that reads it.
        trajectories = read_trajectories(self.trajectories) if self.trajectories.is_file() else []
        recorded_seeds = {trajectory.seed for trajectory in trajectories}
        return all(seed in recorded_seeds for seed in range(*self.test_seeds))

    def list_source_files(self, data_dir: Path | None) -> list[Path]:
        try:
            return [*list_plugin_files(self.environment), self.trajectories, *self.watch]
        except InputError as error:
            raise InputError(f"environment: {error}") from error
