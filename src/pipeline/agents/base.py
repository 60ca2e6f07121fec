"""The policy interface. A policy maps observations to actions and has no access to the environment."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from pipeline.agents.settings import AgentSettings
from pipeline.common.texts import read_text
from pipeline.envs.base import ActionTemplate
from pipeline.model.generation.requests import GenerationCoroutine
from pipeline.records import Episode, Turn
lazy from pipeline.model.tokenization.tokenizer import Tokenizer


@dataclass(frozen=True)
class EnvPrompt:
    """The goal-independent part of a prompt: the environment's rules and a one-shot example."""

    rules: str
    example: Episode


@dataclass(frozen=True)
class AvailableActions:
    """The valid actions in one state: complete ones, and templates that take free text."""

    admissible_actions: list[str]
    action_templates: list[ActionTemplate]


class Policy(ABC):
    """Observation in, action out. The rollout loop reads `max_steps`, `history` and `loop_guard` of `settings`."""

    def __init__(self, settings: AgentSettings | None = None) -> None:
        self.settings = settings or AgentSettings()

    def begin_episode(self, task: str, memory: str = "") -> None:  # noqa: B027 (optional hook)
        """Start an episode. `memory` is retrieved experience to include in the prompt."""

    def discard_episode(self) -> None:  # noqa: B027 (optional hook)
        """Undo everything since `begin_episode`. Only a policy that keeps state across episodes overrides it."""

    @abstractmethod
    def act(
        self, observation: str, available_actions: AvailableActions | None, temperature: float, seed: int
    ) -> GenerationCoroutine[Turn]:
        """Return a turn with the action for `observation`, restricted to `available_actions` if given.

        This is a generator, so a policy that sends no request needs `yield from ()`.
        """

    def is_thought(self, action: str) -> bool:
        """Return whether `action` is a thought, which uses a step but is not submitted to the environment."""
        return False


class TokenPolicy(Policy):
    """A policy that yields token prompts to a generation back end."""

    def __init__(self, settings: AgentSettings, tokenizer: Tokenizer, env_prompt: EnvPrompt) -> None:
        super().__init__(settings)
        self.tokenizer = tokenizer
        self.env_prompt = env_prompt
        self.custom_prompt = read_text(settings.prompt_file).strip() if settings.prompt_file else None
