"""The lifetime mode interface: settings, and the examples to train on after each episode."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, SerializeAsAny

from pipeline.agents.context import RolloutContext
from pipeline.agents.settings import AgentSettings
from pipeline.common.settings import Settings, format_suggestion, merge_configs
from pipeline.envs.capabilities import Capability
from pipeline.methods.kinds import KindLoader
from pipeline.methods.memory import MemorySettings
from pipeline.model.tokenization.stream import REPLY_LOSS_WEIGHTS, Example, Role, TokenStream
from pipeline.records import Episode

DEFAULT_KIND = "nothing"


@dataclass(frozen=True)
class ScoredEpisode:
    """A finished episode of a lifetime, and its position in the agent's token stream."""

    episode: Episode
    stream: TokenStream
    first_step_index: int
    agent_settings: AgentSettings  # of the `start` method, without the mode's window and clock

    @property
    def reward(self) -> float:
        return self.episode.reward or 0.0

    def build_examples(
        self, loss_weights: Mapping[Role, float] = REPLY_LOSS_WEIGHTS, with_context: bool = True
    ) -> list[Example]:
        """Supervise this episode's tokens by role. `with_context=False` omits earlier episodes' tokens."""
        return self.stream.build_examples(loss_weights, self.first_step_index, not with_context)


@dataclass(frozen=True)
class Consolidation:
    """The training data that a mode derives from one episode."""

    examples: list[Example]
    reward: float  # logged with the update
    replay_examples: list[Example] = field(default_factory=list)  # added to the replay buffer if `replay` > 0


class Mode(Settings):
    """An entry under `modes`, merged over `lifetime`. Its file exports the subclass as `MODE`."""

    consolidate: str = Field(
        DEFAULT_KIND, description="A built-in mode, `file.py`, `file.py:Class` or `module:Class`"
    )
    start: str = Field("et", description="The method whose adapter and agent initialize the lifetime")
    n: int = Field(150, ge=1, description="Demonstration count of the `start` cell")
    episodes: int = Field(100, ge=1, description="Length of the lifetime")
    orders: list[NonNegativeInt] | None = Field(
        None, min_length=1, description="Seeds of the goal order; by default the study's"
    )
    lived: Literal["train", "validation"] = Field("train", description="Split of the lifetime's goals")
    probe_goals: int = Field(100, ge=1, description="Held-out goals evaluated after the lifetime")
    control: str | None = Field("frozen", description="The mode that reports compare this one with")

    window: int = Field(4096, ge=32, description="Context length in tokens")
    context: Literal["lifetime", "episode"] = Field(
        "lifetime", description="Whether the context includes earlier episodes"
    )
    clock: bool = Field(True, description="Position ids increase through the whole lifetime")
    memory: MemorySettings | None = Field(None, description="Adds Contextual Experience Replay")
    offline: bool = Field(
        False, description="Distill the `start` cell's demonstrations into the memory first"
    )

    lr: float = Field(1e-4, gt=0, description="Constant learning rate")
    page_weight: float = Field(1.0, ge=0, description="Loss weight of observation tokens; replies have 1")
    threshold: float = Field(0.5, description="Minimum reward for reward gating and for the replay buffer")
    replay: int = Field(0, ge=0, description="Episodes sampled from the replay buffer per consolidation")
    replay_apart: bool = Field(False, description="Give each replayed episode a separate update")
    inertia: float = Field(0, ge=0, lt=1, description="EMA decay of the weights that the agent acts with")

    def list_required_capabilities(self) -> set[Capability]:
        """Return the optional parts of the environment contract that the mode calls."""
        return self.memory.list_required_capabilities() if self.memory and self.offline else set()

    def check_runnable(self) -> None:
        """Raise ValueError if settings conflict. Called only for the entries that a target uses."""

    def build_consolidation(self, context: RolloutContext, scored: ScoredEpisode) -> Consolidation | None:
        """Return what to train on after an episode, or None to skip the update."""
        raise NotImplementedError(f"{type(self).__name__} does not override build_consolidation")


MODE_LOADER = KindLoader(Mode, "pipeline.lifetimes", "MODE", {"base", "goals", "revision", "runner"})


def load_mode_class(consolidate: str) -> type[Mode]:
    return MODE_LOADER.load_class(consolidate)


def _load_entry_class(entry: Mapping[str, Any]) -> type[Mode]:
    return load_mode_class(str(entry.get("consolidate", DEFAULT_KIND)))


def merge_mode_entry(shared: Mapping[str, Any], entry: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `entry` over the `lifetime` section, omitting shared keys that only other modes have."""
    entry_keys = _load_entry_class({**shared, **entry}).model_fields.keys()
    builtin_classes = map(load_mode_class, MODE_LOADER.list_builtin_kinds())
    known_keys = {*entry_keys}.union(
        *(cls.model_fields for cls in (_load_entry_class(shared), *builtin_classes))
    )
    for key in shared:
        if key not in known_keys:
            raise ValueError(f"unknown key '{key}': {format_suggestion(str(key), known_keys)}")
    return merge_configs({key: value for key, value in shared.items() if key in entry_keys}, entry)


def _validate_mode_entry(entry: Any) -> Any:
    return _load_entry_class(entry).model_validate(entry) if isinstance(entry, dict) else entry


AnyMode = Annotated[SerializeAsAny[Mode], BeforeValidator(_validate_mode_entry)]
