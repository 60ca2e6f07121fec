"""The environment contract: `TextEnv` and the config entries that select and open one."""

import random
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, NotRequired, Self, TypedDict

import gymnasium
from pydantic import Field

from pipeline.common.errors import InputError
from pipeline.common.settings import Settings, format_suggestion
from pipeline.envs.capabilities import Capability, MissingCapabilityError
from pipeline.records import Episode

SPLITS = ("train", "validation", "test")


class AnyText(gymnasium.spaces.Text):
    """The space of all strings. Gymnasium's `Text` requires a finite character set."""

    def __init__(self) -> None:
        super().__init__(max_length=64)  # limits `sample` only

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class ActionTemplate(NamedTuple):
    """The prefix and suffix of a valid action that takes free text, such as `search[` and `]`."""

    start: str
    end: str = ""


class StepInfo(TypedDict):
    """The info of `step`. Each key is copied to the `Turn` field of the same name."""

    valid: bool
    event: NotRequired[str | None]
    subject: NotRequired[str | None]
    rank: NotRequired[int | None]


@dataclass(frozen=True, slots=True)
class Outcome:
    """The score of an episode so far. It is privileged: stored in records, never shown to an agent."""

    reward: float  # the benchmark's metric, in [0, 1]
    success: bool
    group: str  # goals of one group are not independent, so confidence intervals resample whole groups
    template: str  # the task type
    details: dict[str, float] = field(default_factory=dict)  # reward components, and `best_reward`
    best_reward: float = 1.0  # the highest reward that the expert can reach on this goal

    def __post_init__(self) -> None:
        object.__setattr__(self, "details", self.details | {"best_reward": self.best_reward})


class TextEnv(gymnasium.Env[str, str], ABC):
    """A Gymnasium environment with text observations and text actions. The caller enforces the step limit.

    `reset(options={"goal": id})` starts that goal; without an id, it samples a training goal. If
    `goal_for(text)` returned the id, the option `"task": text` selects that wording of the instruction.
    The observation returned with `terminated=True` may reveal the reward, so no model may read it.
    The caller of `spawn` or `branch` closes the result. `check_env` tests these rules.
    """

    rules: str  # one or two sentences on the environment and its action syntax, for prompts
    goal: str  # the current goal's id
    task: str  # the current instruction, as worded in the first observation
    page_kind: str | None = None  # the type of the current observation, for reports
    splits: tuple[str, ...] = SPLITS  # additional splits, such as `ood`, are held out too
    step_may_block: bool = True  # False if `step` is always a quick in-process computation

    def __exit__(self, *_: object) -> None:  # type: ignore[override]  # never suppresses an exception
        self.close()

    # Required, in addition to Gymnasium's `reset` and `step`.

    @abstractmethod
    def goals(self, split: str) -> list[str]:
        """Return the goal ids of `split` in a fixed order, in which every prefix is balanced across groups."""

    @abstractmethod
    def outcome(self) -> Outcome:
        """Return the score of the current episode, finished or not."""

    @abstractmethod
    def get_labels(self) -> dict[str, Any]:
        """Return the values that decide whether results are comparable: `view`, `data_checksum` and others."""

    @abstractmethod
    def build_worked_example(self) -> Episode:
        """Return the prompt's one-shot example: an episode with thoughts whose task is not a goal."""

    # Defaults.

    def spawn(self) -> Self:
        """Return an independent instance, to be reset before use. Override it if there is no `branch`."""
        return self.branch()

    def goal_for(self, task: str) -> str | None:
        """Return the id of the goal with the instruction `task`, to replay an imported episode."""
        return None

    def normalize_action(self, action: str) -> str:
        """Return the canonical form shared by all actions that have the same effect in the current state."""
        return action.strip()

    def list_action_templates(self) -> list[ActionTemplate]:
        """Return the currently valid actions that take free text."""
        return []

    def get_measures(self) -> dict[str, float]:
        """Return counts about the prepared data, for reports."""
        return {}

    # Capabilities. Implement those that `EnvSettings.capabilities` declares.

    def list_admissible_actions(self) -> list[str]:
        """Return the currently valid actions that can be enumerated, in canonical form."""
        raise MissingCapabilityError(self, "list_admissible_actions", "admissible_actions")

    def branch(self) -> Self:
        """Return an independent copy in the same state."""
        raise MissingCapabilityError(self, "branch", "branching")

    def generate_expert_actions(self, rng: random.Random) -> Iterator[str]:
        """Yield the expert's actions for the current goal. The caller steps between them."""
        raise MissingCapabilityError(self, "generate_expert_actions", "expert")

    def summarize_step(self) -> str:
        """Return one short line on the effect of the last step. It never includes the reward."""
        raise MissingCapabilityError(self, "summarize_step", "summary")

    def _make_shallow_copy(self) -> Self:
        """The copy gets no random generator, so that its resets do not advance this instance's."""
        clone = object.__new__(type(self))
        clone.__dict__ = self.__dict__ | {"_np_random": None, "_np_random_seed": None}
        return clone


class Evaluation(Settings):
    """The held-out goals on which all cells are evaluated."""

    split: str = Field("test", description="validation (for tuning), test, or another held-out split")
    goals: int = Field(100, ge=1, description="Number of goals, taken from the start of the split")

    def select_goals(self, env: TextEnv) -> list[str]:
        if self.split not in (held_out := [split for split in env.splits if split != "train"]):
            suggestion = format_suggestion(self.split, held_out)
            raise InputError(f"evaluation.split: no held-out split is called '{self.split}': {suggestion}")
        if len(goals := env.goals(self.split)) < self.goals:
            counts = "".join(f"; {name}={count:g}" for name, count in env.get_measures().items() if count)
            raise InputError(
                f"evaluation.goals={self.goals} exceeds the {len(goals)} goals of split '{self.split}'{counts}"
            )
        return goals[: self.goals]


class EnvSettings(Settings, ABC):
    """An entry under `envs`. The package `pipeline.envs.<kind>` exports its subclass as `SETTINGS`.

    The workflow imports that package to plan a run, so the import must be fast.
    """

    play_only: ClassVar[set[str]] = set()  # the fields that `prepare` ignores

    kind: str
    max_steps: int = Field(15, ge=1, description="Maximum number of turns per episode")

    @property
    def capabilities(self) -> frozenset[Capability]:
        """The optional parts of the contract that the environment implements, known without opening it."""
        return frozenset({"admissible_actions", "branching", "expert", "summary"})

    @property
    def has_test_expert(self) -> bool:
        """Whether the expert also solves test goals."""
        return "expert" in self.capabilities

    def count_expert_trajectories(self) -> int | None:
        """Return an upper bound on the training demonstrations, or None if that needs the prepared data."""
        return None

    def list_source_files(self, data_dir: Path | None) -> list[Path]:
        """Return every file that affects the environment. Missing ones in `data/<kind>/` are downloaded."""
        return []

    @classmethod
    def get_download_checksum(cls, path: Path) -> str | None:
        """Return the SHA-256 that `download(path)` verifies, or None if the file cannot be downloaded."""
        return None

    @classmethod
    def download(cls, path: Path) -> None:
        """Download the source file named `path.name` to `path` and verify it. An existing file is kept."""
        raise InputError(f"{path}: no such file, and this environment has no downloads")

    def get_data_settings(self) -> Self:
        """Return a copy with the `play_only` fields at their defaults, so that they never rerun `prepare`."""
        return self.model_copy(
            update={name: type(self).model_fields[name].default for name in self.play_only}
        )

    @abstractmethod
    def prepare(self, data_dir: Path | None, output_directory: Path) -> None:
        """Convert the source files for `open`. The output holds no absolute path, so it can be moved."""

    @abstractmethod
    def open(self, directory: Path) -> TextEnv:
        """Open the output of `prepare`, without writing to it."""
