"""Continual Context Distillation: one gradient step on each episode's observations, thoughts and actions."""

from pipeline.agents.context import RolloutContext
from pipeline.lifetimes.base import Consolidation, Mode, ScoredEpisode
from pipeline.model.tokenization.stream import REPLY_LOSS_WEIGHTS, Role


class Everything(Mode):
    consolidate: str = "everything"

    def get_observation_loss_weights(self) -> dict[Role, float]:
        # The next reply's label is the only token that ends an observation, so it is supervised too.
        return {"page": self.page_weight, "label": self.page_weight}

    def get_loss_weights(self, reward: float) -> dict[Role, float]:
        """Return the loss weight per token role."""
        return {**self.get_observation_loss_weights(), **REPLY_LOSS_WEIGHTS}

    def build_consolidation(self, context: RolloutContext, scored: ScoredEpisode) -> Consolidation:
        loss_weights = self.get_loss_weights(scored.reward)
        is_replayable = self.replay > 0 and scored.reward >= self.threshold
        replay_examples = scored.build_examples(loss_weights, with_context=False) if is_replayable else []
        return Consolidation(scored.build_examples(loss_weights), scored.reward, replay_examples)


MODE = Everything
