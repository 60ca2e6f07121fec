"""The config entry of a BrowserGym environment."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, StringConstraints, model_validator

from pipeline.envs.base import Capability, EnvSettings
from pipeline.envs.browsergym.experts import EXPERTS

type TaskPattern = Annotated[str, StringConstraints(pattern=r"^(miniwob|webarena|webarenalite)\.\S+$")]
DEFAULT_TASKS = ["click-button", "enter-text", "click-checkboxes", "choose-list", "click-link", "login-user"]
DEFAULT_OOD_TASKS = ["click-option", "enter-password", "click-dialog", "focus-text"]
# As in BrowserGym's registry, which is too slow to import for planning.
NONDETERMINISTIC_TASKS = frozenset(
    f"miniwob.{name}" for name in ("click-pie", "click-pie-nodelay", "terminal", "visual-addition")
)


def _matches_any(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class BrowserGymSettings(EnvSettings):
    play_only = {"chromium", "settle_seconds", "max_steps"}

    kind: str = "browsergym"
    tasks: list[TaskPattern] = Field(
        [f"miniwob.{name}" for name in DEFAULT_TASKS], min_length=1, description="Task names; * is a wildcard"
    )
    test_tasks: list[TaskPattern] = Field(
        [], description="The test split. Default: `tasks`, with other seeds"
    )
    ood_tasks: list[TaskPattern] = Field(
        [f"miniwob.{name}" for name in DEFAULT_OOD_TASKS], description="The ood split"
    )
    chromium: Annotated[Path, AfterValidator(Path.expanduser)] | None = Field(
        None, description="The executable. Default: from PATH"
    )
    settle_seconds: float = Field(0.5, ge=0, description="Delay between an action and its observation")

    @property
    def is_miniwob(self) -> bool:
        """MiniWoB generates local pages from a seed. WebArena has fixed tasks on sites that persist writes."""
        return self.tasks[0].startswith("miniwob.")

    @model_validator(mode="after")
    def _validate_task_lists(self) -> Self:
        for key in ("tasks", "test_tasks", "ood_tasks"):
            if any(task.startswith("miniwob.") != self.is_miniwob for task in getattr(self, key)):
                raise ValueError(
                    f"{key}: one entry cannot mix MiniWoB and WebArena; set it explicitly, even to []"
                )
        if not (self.is_miniwob or self.test_tasks):
            raise ValueError("test_tasks: required for WebArena, whose tasks have no seeds to hold out")
        return self

    @property
    def capabilities(self) -> frozenset[Capability]:
        """Branching and the expert must work on the training tasks."""
        capabilities: set[Capability] = {"admissible_actions", "summary"}
        if self.is_miniwob:
            held_out = self.test_tasks + self.ood_tasks
            patterns = [pattern for pattern in self.tasks if not _matches_any(pattern, held_out)]
            if not any(
                _matches_any(name, patterns) and not _matches_any(name, held_out)
                for name in NONDETERMINISTIC_TASKS
            ):
                capabilities.add("branching")
            # A wildcard may also match tasks without an expert; `generate_expert_actions` reports those.
            if all(any(fnmatchcase(name, pattern) for name in EXPERTS) for pattern in patterns):
                capabilities.add("expert")
        return frozenset(capabilities)

    @property
    def has_test_expert(self) -> bool:
        return {*self.tasks, *self.test_tasks, *self.ood_tasks} <= EXPERTS.keys()
