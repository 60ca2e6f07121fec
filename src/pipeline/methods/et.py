"""Experience Tuning: a trajectory is one sequence of observations, thoughts and actions.

Design-A's three options are `agent.overlap`, `agent.clock` and `recall`.
"""

from pydantic import Field

from pipeline.agents.context import PromptContext
from pipeline.agents.renderers import flatten_spans
from pipeline.experience.collection import Experience
from pipeline.methods.supervised import Supervised
from pipeline.model.tokenization.stream import Example
from pipeline.records import Episode


class ExperienceTuning(Supervised):
    family = "experience_tuning"
    agent_defaults = {"thinks": True}

    recall: bool = Field(
        False,
        description="If a trajectory exceeds the window, also train on each window's replies from a cue",
    )

    def needs(self) -> set[str]:
        return {"demonstrations", "thoughts"} if self.agent.thinks else {"demonstrations"}

    def examples(self, context: PromptContext, experience: Experience, episode: Episode) -> list[Example]:
        examples = super().examples(context, experience, episode)
        return examples + (self.build_recall_examples(context, experience, episode) if self.recall else [])

    def build_recall_examples(
        self, context: PromptContext, experience: Experience, episode: Episode
    ) -> list[Example]:
        """Return one example per window, from a short cue to its replies; none if one window suffices."""
        agent = context.stream_agent(self.agent)
        list(self.walk(agent, experience, episode))
        if agent.stream.steps[-1].first == 0:
            return []
        examples = []
        for number, window in enumerate(agent.stream.build_examples(), 1):
            cue = agent.format.encode_observation(f"Recall part {number} of what you did for: {episode.task}")
            reply_ids = [window.tokens[index] for index in window.supervised_indices]
            examples.append(Example.completion(agent.stream.header + flatten_spans(cue), reply_ids))
        return examples


METHOD = ExperienceTuning
