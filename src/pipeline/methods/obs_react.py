"""Experience Tuning without history: from the current observation to a thought and the action."""

from pipeline.methods.et import ExperienceTuning


class ObsReact(ExperienceTuning):
    agent_defaults = {"history": 0, "thinks": True}


METHOD = ObsReact
