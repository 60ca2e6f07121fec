"""The base of methods that learn from demonstrations: examples, batch schedule and early stopping."""

import hashlib
import math
from collections.abc import Iterator
from functools import partial
from itertools import batched, count, islice

from pydantic import Field

from pipeline.agents.context import PromptContext, RolloutContext
from pipeline.agents.stream_agent import StreamAgent
from pipeline.common.seeds import create_rng
from pipeline.experience.collection import Experience
from pipeline.methods.base import Method
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.fit import Batch, fit
from pipeline.records import Episode, Turn
lazy from pipeline.model.training.trainer import Trainer


class Supervised(Method):
    """`schedule` is the only description of the training data: `train` and the export both read it."""

    trains = True

    budget: str | None = Field(None, description="Take exactly as many updates as this method's cell did")

    def needs(self) -> set[str]:
        return {"demonstrations"}

    def get_budget_source(self) -> str | None:
        return self.budget

    def get_thought(self, experience: Experience, episode: Episode, step: int) -> str | None:
        """Return the thought that precedes a demonstration's action."""
        return experience.get_annotation("thoughts", episode, step) if self.agent.thinks else None

    def walk(
        self, agent: StreamAgent, experience: Experience, episode: Episode
    ) -> Iterator[tuple[int, Turn]]:
        """Feed a demonstration to `agent`, and yield (step, turn) while its prompt awaits that turn's reply."""
        thoughts = (self.get_thought(experience, episode, step) for step in range(len(episode.turns)))
        return agent.walk(episode, thoughts)

    def examples(self, context: PromptContext, experience: Experience, episode: Episode) -> list[Example]:
        """Return a demonstration's examples, with loss on thoughts and actions only."""
        agent = context.stream_agent(self.agent)
        # Without remembers_thoughts, the stream omits thoughts, so each turn needs a separate example.
        turn_examples = [
            agent.completion(
                agent.format.reply(self.get_thought(experience, episode, step), turn.action or "")
            )
            for step, turn in self.walk(agent, experience, episode)
            if not self.agent.remembers_thoughts
        ]
        return turn_examples or agent.stream.build_examples()

    def build_validation_examples(self, context: PromptContext, experience: Experience) -> list[Example]:
        """Supervise only the validation demonstrations' actions, so that every method has the same targets."""
        examples = []
        for episode in experience.validation:
            agent = context.stream_agent(self.agent)
            for step, turn in self.walk(agent, experience, episode):
                (_, thought_ids), (_, action_ids) = agent.format.reply(
                    self.get_thought(experience, episode, step), turn.action or ""
                )
                prompt = agent.prompt
                examples.append(
                    Example.completion(prompt.tokens + thought_ids, action_ids, prompt.position_offset)
                )
        return examples

    def count_updates_per_epoch(self, experience: Experience) -> int:
        return math.ceil(len(experience.demonstrations) / self.training.batch_size)

    def iterate_batches(self, context: PromptContext, experience: Experience) -> Iterator[Batch]:
        """Yield batches of demonstrations indefinitely, reshuffled in each epoch."""

        def build_examples(episodes: tuple[Episode, ...]) -> list[Example]:
            return [
                example for episode in episodes for example in self.examples(context, experience, episode)
            ]

        demonstrations, update_count = experience.demonstrations, self.count_updates_per_epoch(experience)
        check_count = self.training.checks_per_epoch
        for epoch in count():
            shuffled = create_rng(context.seed, epoch).sample(demonstrations, len(demonstrations))
            for index, episodes in enumerate(batched(shuffled, self.training.batch_size, strict=False)):
                validates = (index + 1) * check_count // update_count > index * check_count // update_count
                yield Batch("imitation", partial(build_examples, episodes), validates)

    def schedule(self, context: PromptContext, experience: Experience, updates: int) -> list[Batch]:
        """Return one batch per update, in training order."""
        return list(islice(self.iterate_batches(context, experience), updates))

    def _build_schedule(self, context: PromptContext, experience: Experience) -> list[Batch]:
        max_updates = self.training.max_epochs * self.count_updates_per_epoch(experience)
        return self.schedule(context, experience, experience.budget or max_updates)

    def iterate_training_examples(self, context: PromptContext, experience: Experience) -> Iterator[Example]:
        """Yield each distinct example of the schedule once, in training order."""
        seen_digests = set()
        for batch in self._build_schedule(context, experience):
            for example in batch.examples():
                digest = hashlib.blake2b(repr(example).encode(), digest_size=16).digest()
                if digest not in seen_digests:
                    seen_digests.add(digest)
                    yield example

    def train(self, context: RolloutContext, trainer: Trainer, experience: Experience) -> list[Episode]:
        batches = self._build_schedule(context, experience)
        validation_examples = self.build_validation_examples(context, experience)
        patience = None if experience.budget else self.training.patience
        fit(trainer, batches, validation_examples, context.checkpoint, patience)
        return []
