"""The optional parts of the environment contract.

`EnvSettings.capabilities` declares them and a method lists those that it requires, so a mismatch is
rejected at planning, before any environment is opened.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

type Capability = Literal["admissible_actions", "branching", "expert", "summary", "baseline"]


class MissingCapabilityError(NotImplementedError):
    """An optional method was called on an environment that does not implement it."""

    def __init__(self, env: object, method_name: str, capability: Capability) -> None:
        super().__init__(
            f"{type(env).__name__} does not implement {method_name}() (capability '{capability}')"
        )


class SupportsBaseline(ABC):
    """Mixin of a `TextEnv` that declares the `baseline` capability."""

    @abstractmethod
    def generate_baseline_actions(self, informed: bool = False) -> Iterator[str]:
        """Yield the actions of a fixed policy that reads only observations. The caller steps between them.

        With `informed=True`, the policy also uses the expert's unprivileged heuristics.
        """


class SupportsTaskSubject(ABC):
    """Mixin of a `TextEnv` whose instruction has a part that suits an `ActionTemplate` better than the whole."""

    @abstractmethod
    def get_task_subject(self) -> str:
        """Return the part of `task` to insert into an action template, such as a search query."""
