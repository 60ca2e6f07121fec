"""STaR's rationales: the model thinks and acts without hints, and a thought is kept if its action is the expert's."""

from functools import partial

from pipeline.agents.context import RolloutContext
from pipeline.agents.renderers import THOUGHT_LABEL, parse_reply
from pipeline.agents.rollout import replay_episode
from pipeline.agents.settings import AgentSettings
from pipeline.envs.base import TextEnv
from pipeline.experience.annotations import WriterSettings, generate_annotation
from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine
from pipeline.records import Episode, Note


def apply_filters(env: TextEnv, expert_action: str | None, output: CompletionOutput) -> tuple[str, str]:
    thought, action = parse_reply(output.text)
    if not (output.is_complete and thought and action):
        return output.text, "malformed"
    return thought, "kept" if env.normalize_action(action) == expert_action else "other_action"


def generate_rationales(
    context: RolloutContext, settings: WriterSettings, episode: Episode
) -> GenerationCoroutine[list[Note]]:
    agent = context.stream_agent(
        AgentSettings(
            example=True,
            thinks=True,
            prompt_file=settings.prompt_file,
            window=settings.window,
            max_reply_tokens=settings.max_tokens,
        )
    )
    notes = []
    for (step, turn), (_, env) in zip(agent.walk(episode), replay_episode(context.env, episode), strict=True):
        request = agent.build_request(0.0, 0, context.tokenizer.encode(THOUGHT_LABEL))
        annotation_filter = partial(apply_filters, env, turn.action)
        notes.append((yield from generate_annotation(request, annotation_filter, settings, episode, step)))
    return notes
