"""Imitation learning, as in Early Experience: from the task, two earlier steps and the observation to a reply."""

from pipeline.experience.collection import Experience
from pipeline.methods.supervised import Supervised
from pipeline.records import Episode


class Imitation(Supervised):
    family = "early_experience"
    agent_defaults = {"history": 2, "remembers_thoughts": False}

    def get_thought(self, experience: Experience, episode: Episode, step: int) -> str | None:
        return episode.turns[step].thought


METHOD = Imitation
