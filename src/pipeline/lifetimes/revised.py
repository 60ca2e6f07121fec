"""Trains on the best version of each episode that local search finds, and on corrections of its mistakes.

This mode is not part of the Continual Context Distillation source.
"""

import logging

from pydantic import Field

from pipeline.agents.context import RolloutContext
from pipeline.agents.rollout import EnvError, wrap_env_errors
from pipeline.envs.capabilities import Capability
from pipeline.experience.demonstrations import Reply, reset_env
from pipeline.lifetimes.base import Consolidation, Mode, ScoredEpisode
from pipeline.lifetimes.revision import Revision
from pipeline.model.tokenization.stream import Example

logger = logging.getLogger("pipeline")


def _build_correction_examples(
    context: RolloutContext, scored: ScoredEpisode, corrections: list[Reply | None]
) -> list[Example]:
    """Return one example per corrected turn, from the episode's actual state to the corrected reply."""
    student = context.stream_agent(scored.agent_settings)
    return [
        student.completion(student.format.reply(*correction))
        for step, _ in student.walk(scored.episode, (turn.thought for turn in scored.episode.turns))
        if (correction := corrections[step])
    ]


class Revised(Mode):
    consolidate: str = "revised"
    revision_steps: int = Field(4000, ge=1, description="Environment step budget for revising an episode")
    revision_rank: int | None = Field(
        None, ge=1, description="Maximum rank of a result that a revision opens"
    )

    def list_required_capabilities(self) -> set[Capability]:
        return super().list_required_capabilities() | {"admissible_actions", "branching"}

    def build_consolidation(self, context: RolloutContext, scored: ScoredEpisode) -> Consolidation | None:
        with context.env.spawn() as env:
            page = reset_env(env, scored.episode.goal)
            revision = Revision(env, page, context.max_steps, self.revision_steps, self.revision_rank)
            try:
                with wrap_env_errors():
                    revised = revision.revise_episode(scored.episode)
                    corrections = revision.find_corrections(scored.episode, revised)
            except EnvError as error:  # the episode is already scored, so only its update is lost
                logger.warning("skipping the revision of goal '%s': %s", scored.episode.goal, error)
                context.counts["revisions_env_error"] += 1
                return None
            finally:
                context.counts["env_steps"] += revision.step_count
        examples, reward = _build_correction_examples(context, scored, corrections), revised.reward or 0.0
        if revised.turns and reward >= self.threshold:
            examples += context.stream_agent(scored.agent_settings).encode_episode(revised).build_examples()
        return Consolidation(examples, reward, replay_examples=examples)


MODE = Revised
