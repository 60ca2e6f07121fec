"""Experience Tuning without history: from the current observation to the action."""

from pipeline.methods.et import ExperienceTuning


class ObsAct(ExperienceTuning):
    agent_defaults = {"history": 0}


METHOD = ObsAct
