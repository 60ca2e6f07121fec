"""The records that stages exchange. Their fields are their Parquet columns."""

from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self

FORMAT_VERSION = 2

# "error" (no reward) occurs only in imported logs and in tables of format 1.
Status = Literal["done", "step_limit", "loop", "env_error", "error", "unknown"]
AnnotationKind = Literal["thoughts", "reflections", "rationales"]


@dataclass(slots=True)
class Turn:
    """One transition. None means that the source did not record the value."""

    page: str  # the environment's latest observation, unmodified
    action: str | None  # None: the reply could not be parsed, and nothing was submitted
    thought: str | None = None
    reply: str | None = None
    page_kind: str | None = None
    valid: bool | None = None  # whether the environment accepted the action; None if none was submitted
    event: str | None = None  # the environment's name for a valid action's effect; "think" for a thought
    subject: str | None = None  # the event's argument: a query, an item, a setting
    rank: int | None = None  # the subject's 1-based position in a list
    prompt_tokens: int | None = None
    generated_tokens: int | None = None
    reward: float | None = None  # from env.step, as are the next two; None if no action was submitted
    terminated: bool | None = None
    truncated: bool | None = None
    policy_observation: str | None = None  # replaces `page` in the prompt if the rollout loop gave feedback
    dropped_page_tokens: int | None = None  # cut from the observation to fit the context window

    @property
    def prompt_text(self) -> str:
        """The observation as the policy received it."""
        return self.page if self.policy_observation is None else self.policy_observation


@dataclass(slots=True)
class Episode:
    """One attempt at a goal: a demonstration, an evaluation, an RL rollout or part of a lifetime."""

    goal: str
    task: str
    turns: list[Turn]
    status: Status
    reward: float | None  # None only where an imported log or a format 1 table has none
    success: bool | None = None
    group: str | None = None  # goals of one group are not independent
    template: str | None = None  # the task type
    details: dict[str, float] = field(default_factory=dict)  # reward components; never shown to an agent
    error: str | None = None
    final_page: str | None = None  # follows the last turn; may print the reward, so no model reads it
    demonstration_index: int | None = None  # negative for validation demonstrations
    lifetime_index: int | None = None
    iteration: int | None = None  # the RL iteration whose weights ran this episode
    source_index: int | None = None  # position in an imported log


@dataclass(slots=True)
class Branch:
    """An action taken from a demonstration's state, and its outcome."""

    episode: int  # the demonstration_index
    step: int
    action: str
    source: Literal["expert", "policy", "admissible"]
    valid: bool
    page: str
    summary: str


@dataclass(slots=True)
class Note:
    """An annotation of a demonstration's step: a thought, a reflection or a rationale."""

    episode: int  # the demonstration_index
    step: int
    text: str
    verdict: str  # "kept", or the filter that rejected the last attempt
    rejected: list[str] = field(default_factory=list)  # the filter result of every failed attempt


@dataclass(slots=True)
class Update:
    """One optimizer step."""

    step: int
    phase: str
    loss: float | None
    tokens: int
    supervised_tokens: int
    seconds: float
    validation_loss: float | None = None
    reward: float | None = None  # mean reward of the episodes that the step learned from
    kept: bool = False  # the saved adapter has this step's weights


@dataclass(slots=True)
class Memory:
    """An entry of Contextual Experience Replay's buffer."""

    episode: int  # the demonstration_index or lifetime_index of its source
    kind: Literal["dynamics", "skill"]
    title: str
    text: str
    verdict: Literal["kept", "malformed", "repeat"]


@dataclass(frozen=True, slots=True)
class ResultFiles:
    """The tables of one cell or lifetime. A report reads no other file."""

    episodes: Path
    training: Path | None = None
    checkpoints: Path | None = None
    probe: Path | None = None
    buffer: Path | None = None


@dataclass(frozen=True, slots=True)
class CellKey:
    """The config entries and grid position of a result. For a lifetime, `method` names its mode."""

    env: str | None = None
    model: str | None = None
    method: str | None = None
    n: int | None = None
    seed: int | None = None


@dataclass(frozen=True, slots=True)
class MethodSpec:
    """What reports need to know about the method or mode behind a result."""

    kind: str | None = None
    family: str | None = None
    start: str | None = None
    control: str | None = None
    k: int | None = None
    history: int | None = None
    memory: bool | None = None


@dataclass(frozen=True, slots=True)
class TaskSpec:
    """The task that an agent was given. Results are comparable only if these agree."""

    split: str | None = None
    view: str | None = None
    restricted: bool | None = None  # decoding was constrained to the admissible actions
    generated: bool | None = None  # synthetic data, not a benchmark
    data_checksum: str | None = None
    variant: dict[str, Any] = field(default_factory=dict)  # the environment's own labels

    @classmethod
    def from_labels(cls, labels: dict[str, Any]) -> Self:
        """Labels that are not fields go to `variant`."""
        variant = dict(labels)
        return cls(**_pop_fields(variant, cls), variant=variant)


def _pop_fields(labels: dict[str, Any], record: type) -> dict[str, Any]:
    return {member.name: labels.pop(member.name) for member in fields(record) if member.name in labels}


@dataclass(slots=True)
class Provenance:
    """Where a table came from. Stored as JSON in the Parquet file's metadata."""

    key: CellKey = field(default_factory=CellKey)
    method: MethodSpec = field(default_factory=MethodSpec)
    task: TaskSpec = field(default_factory=TaskSpec)
    settings: dict[str, Any] = field(default_factory=dict)
    # {collect,train,eval}_{tokens,env_steps,seconds} and updates, including those of the inputs
    cost: dict[str, float] = field(default_factory=dict)
    # Counts and rates that a stage measured: filter results, dropped trajectories, distinct goals
    measures: dict[str, float] = field(default_factory=dict)
    code_version: str = ""
    fingerprint: str = ""  # of the result store's entry
    model_revision: str | None = None
    runtime: dict[str, Any] = field(default_factory=dict)  # dtype, device, threads, library versions
    used_goals: list[str] = field(default_factory=list)  # trained on or selected with, inputs included

    @classmethod
    def from_labels(cls, labels: dict[str, Any], **other_fields: Any) -> Self:
        """The inverse of `labels`."""
        remaining = dict(labels)
        key, method = (
            CellKey(**_pop_fields(remaining, CellKey)),
            MethodSpec(**_pop_fields(remaining, MethodSpec)),
        )
        model_revision = remaining.pop("model_revision", None)
        return cls(
            key, method, TaskSpec.from_labels(remaining), model_revision=model_revision, **other_fields
        )

    @property
    def labels(self) -> dict[str, Any]:
        """The values of `key`, `method` and `task` that are set, as one flat row for tables and templates."""
        row = asdict(self.key) | asdict(self.method) | asdict(self.task)
        row |= row.pop("variant") | {"model_revision": self.model_revision}
        return {name: value for name, value in row.items() if value is not None}
