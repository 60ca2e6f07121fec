"""Self-reflection: imitation, mixed with replies whose thought compares the alternative actions."""

from pydantic import Field

from pipeline.agents.context import PromptContext
from pipeline.experience.collection import ANNOTATION_KINDS, Experience
from pipeline.methods.il import Imitation
from pipeline.model.tokenization.stream import Example
from pipeline.records import Episode


class Reasoned(Imitation):
    """Imitation, plus one reply per kept annotation of each kind in `needs`, with it as the thought."""

    budget: str | None = "il"

    def examples(self, context: PromptContext, experience: Experience, episode: Episode) -> list[Example]:
        agent = context.stream_agent(self.agent)
        kinds = [kind for kind in ANNOTATION_KINDS if kind in self.needs()]
        annotated_examples = [
            agent.completion(agent.format.reply(annotation, turn.action or ""))
            for step, turn in self.walk(agent, experience, episode)
            for kind in kinds
            if (annotation := experience.get_annotation(kind, episode, step))
        ]
        return super().examples(context, experience, episode) + annotated_examples


class SelfReflection(Reasoned):
    k: int = Field(3, ge=1, description="Alternatives that a reflection compares")

    def needs(self) -> set[str]:
        return super().needs() | {"branches", "reflections"}

    def get_branch_count(self) -> int:
        return self.k


METHOD = SelfReflection
