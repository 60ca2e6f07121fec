"""Frozen weights: the control of the other modes, and the base of online Contextual Experience Replay."""

from pipeline.agents.context import RolloutContext
from pipeline.lifetimes.base import Mode, ScoredEpisode


class Frozen(Mode):
    def build_consolidation(self, context: RolloutContext, scored: ScoredEpisode) -> None:
        return None


MODE = Frozen
