"""Early Experience rollouts: alternative actions at each expert state, and their outcomes."""

from contextlib import suppress
from dataclasses import replace
from typing import Literal

from pydantic import Field, PositiveFloat

from pipeline.agents.context import RolloutContext
from pipeline.agents.renderers import ACTION_LABEL, parse_reply
from pipeline.agents.rollout import EnvError, replay_episode, step_env, wrap_env_errors
from pipeline.agents.settings import AgentSettings
from pipeline.common.seeds import create_rng
from pipeline.common.settings import Settings
from pipeline.envs.base import TextEnv
from pipeline.experience.collection import StateKey, get_demonstration_index
from pipeline.model.generation.requests import END_OF_LINE, GenerationCoroutine
from pipeline.records import Branch, Episode, Turn

type ActionSource = Literal["expert", "policy", "admissible"]


class RolloutSettings(Settings):
    k: int = Field(8, ge=1, description="Maximum alternatives per state")
    temperatures: list[PositiveFloat] = Field([0.5, 0.8, 0.9], description="One policy sample at each")
    seed: int = 0
    agent: AgentSettings = AgentSettings(example=True, max_reply_tokens=32)


def collect_branches(
    context: RolloutContext, settings: RolloutSettings, episode: Episode
) -> GenerationCoroutine[list[Branch]]:
    """Return each state's expert transition, then its alternatives, shuffled so that any prefix is unbiased."""
    agent = context.stream_agent(settings.agent)
    action_label_ids = context.tokenizer.encode(ACTION_LABEL)
    branches = []
    for (step, turn), (_, env) in zip(agent.walk(episode), replay_episode(context.env, episode), strict=True):
        state_key = get_demonstration_index(episode), step
        rng = create_rng(settings.seed, *state_key)
        sources: dict[str, ActionSource] = {turn.action or "": "expert"}
        for temperature in settings.temperatures:
            request = agent.build_request(temperature, rng.getrandbits(31), action_label_ids)
            output = yield replace(request, stop=END_OF_LINE, shared_prefix_length=len(agent.prompt.tokens))
            if output.is_complete and (action := parse_reply(ACTION_LABEL + output.text)[1]):
                sources.setdefault(env.normalize_action(action), "policy")
        admissible_actions = env.list_admissible_actions()
        for action in rng.sample(admissible_actions, len(admissible_actions)):
            sources.setdefault(action, "admissible")

        expert_choice, *alternatives = list(sources.items())[: settings.k + 1]
        rng.shuffle(alternatives)
        for action, source in (expert_choice, *alternatives):
            try:
                branches.append(_run_branch(env, state_key, action, source))
            except EnvError:
                if source == "expert":
                    raise
                context.counts["branches_env_error"] += 1  # there is no outcome to learn from
    return branches


def _run_branch(env: TextEnv, state_key: StateKey, action: str, source: ActionSource) -> Branch:
    """Take `action` in a copy of `env`. If that raises, retry once."""

    def run_attempt() -> Branch:
        with env.branch() as clone, wrap_env_errors():
            page, _ = step_env(clone, turn := Turn("", action))
            return Branch(*state_key, action, source, bool(turn.valid), page, clone.summarize_step())

    with suppress(EnvError):
        return run_attempt()
    return run_attempt()
