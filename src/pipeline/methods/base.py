"""The method interface: settings, required inputs, training and evaluation."""

from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny

from pipeline.agents.context import RolloutContext
from pipeline.agents.rollout import run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.common.settings import Settings
from pipeline.envs.base import Evaluation
from pipeline.envs.capabilities import Capability
from pipeline.experience.collection import Experience
from pipeline.methods.kinds import KindLoader
from pipeline.methods.memory import MemorySettings
from pipeline.model.generation.requests import GenerationCoroutine
from pipeline.model.settings import TrainingSettings
from pipeline.records import Episode, MethodSpec
lazy from pipeline.model.training.trainer import Trainer


class Method(Settings):
    """An entry under `methods`. Its file exports the subclass as `METHOD`, and imports torch lazily."""

    family: ClassVar[str]  # groups methods in reports
    trains: ClassVar[bool] = False
    uses_model: ClassVar[bool] = True
    learns_online: ClassVar[bool] = False  # `train` runs episodes, and returns those on validation goals
    agent_defaults: ClassVar[dict[str, Any]] = {}
    training_defaults: ClassVar[dict[str, Any]] = {}

    kind: str = Field(description="A built-in method, `file.py`, `file.py:Class` or `module:Class`")
    n: list[PositiveInt] | None = Field(
        None, description="Demonstration counts; by default those of `start`, or the study's"
    )
    env: str | None = Field(None, description="Environment; by default that of `start`, or the study's")
    model: str | None = Field(None, description="Model; by default that of `start`, or the study's")
    evaluation: Evaluation = Evaluation()
    control: str | None = Field(None, description="The method that reports compare this one with")
    start: str | None = Field(None, description="The method whose adapter and agent initialize this one")
    restricted: bool = Field(False, description="Evaluate with decoding constrained to admissible actions")
    agent: AgentSettings = AgentSettings()
    training: TrainingSettings = TrainingSettings()

    def needs(self) -> set[str]:
        """Return the inputs to collect: demonstrations, branches, buffer, thoughts, reflections, rationales."""
        return set()

    def get_branch_count(self) -> int | None:
        """Return the number of alternative actions per state, if the method sets one."""
        return None

    def get_budget_source(self) -> str | None:
        """Return the method whose update count this one must match."""
        return None

    def get_memory_settings(self) -> MemorySettings | None:
        """Return the settings with which the `buffer` input is distilled."""
        return None

    def list_required_capabilities(self) -> set[Capability]:
        """Return the optional parts of the environment contract that the method calls."""
        capabilities: set[Capability] = set()
        if self.restricted:
            capabilities.add("admissible_actions")
        if self.needs() & {"branches", "reflections"}:
            capabilities |= {"admissible_actions", "branching", "summary"}
        if memory := self.get_memory_settings():
            capabilities |= memory.list_required_capabilities()
        return capabilities

    def get_spec(self) -> MethodSpec:
        kind_path = Path(self.kind)
        return MethodSpec(
            kind=kind_path.name if kind_path.is_absolute() else self.kind,  # provenance has no absolute path
            family=self.family,
            start=self.start,
            control=self.control,
            k=self.get_branch_count(),
            history=self.agent.history,
            memory=True if self.get_memory_settings() else None,
        )

    def check_runnable(self) -> None:
        """Raise ValueError if settings conflict. Called only for the entries that a target uses."""
        if not self.trains:
            return
        if self.agent.format == "react":
            raise ValueError("agent.format=react is for prompting only; train with `flat` or `chat`")
        if self.training.processes > 1 and (self.learns_online or "demonstrations" not in self.needs()):
            raise ValueError(
                f"training.processes={self.training.processes}, but this method trains in one process: "
                "set its `training.processes: 1`"
            )

    def train(self, context: RolloutContext, trainer: Trainer, experience: Experience) -> list[Episode]:
        """Leave the weights to save in the trainer's model. Return the validation episodes, if any."""
        raise NotImplementedError

    def episode(self, context: RolloutContext, goal: str) -> GenerationCoroutine[Episode]:
        """Run one evaluation episode."""
        policy = context.create_policy(self.agent)
        return run_episode(context.env, goal, policy, context.max_steps, restricted=self.restricted)

    def evaluate(self, context: RolloutContext, experience: Experience, goals: list[str]) -> list[Episode]:
        """Return one episode per goal, in the order of `goals`."""
        return context.run_checkpointed_batches("evaluating", lambda goal: self.episode(context, goal), goals)


METHOD_LOADER = KindLoader(
    Method, "pipeline.methods", "METHOD", {"base", "kinds", "memory", "scripted", "supervised"}
)


def load_method_class(kind: str) -> type[Method]:
    return METHOD_LOADER.load_class(kind)


def _validate_method_entry(entry: Any) -> Any:
    return load_method_class(entry["kind"]).model_validate(entry) if isinstance(entry, dict) else entry


AnyMethod = Annotated[SerializeAsAny[Method], BeforeValidator(_validate_method_entry)]
