"""Implicit world modeling: predict the outcomes of actions, then imitate, within imitation's update count."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import batched, islice
from typing import Literal

from pydantic import Field

from pipeline.agents.context import PromptContext
from pipeline.common.seeds import create_rng
from pipeline.experience.collection import Experience
from pipeline.methods.il import Imitation
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.fit import Batch
from pipeline.records import Branch


class WorldModel(Imitation):
    budget: str | None = "il"
    k: int = Field(8, ge=1, description="Maximum alternatives per state, in addition to the expert's action")
    target: Literal["summary", "raw"] = Field(
        "summary", description="Predict the step's summary, or the raw next observation"
    )
    share: float = Field(0.5, gt=0, lt=1, description="Maximum fraction of the updates for world modeling")

    def needs(self) -> set[str]:
        return super().needs() | {"branches"}

    def get_branch_count(self) -> int:
        return self.k

    def build_prediction_examples(
        self, context: PromptContext, experience: Experience, triples: Sequence[Branch]
    ) -> list[Example]:
        """Return one example per (state, action, outcome) triple, with loss on the outcome only."""
        triples_by_state = defaultdict(list)
        for triple in triples:
            triples_by_state[triple.episode, triple.step].append(triple)
        examples = []
        for episode_index in sorted({triple.episode for triple in triples}):
            agent = context.stream_agent(self.agent)
            for step, _ in self.walk(agent, experience, experience.demonstrations[episode_index]):
                for triple in triples_by_state[episode_index, step]:
                    prompt_ids = agent.prompt.tokens + context.tokenizer.encode(f"After {triple.action}:")
                    # A terminal observation may print the reward, so its `page` is empty.
                    outcome = (triple.page if self.target == "raw" else "") or triple.summary
                    outcome_ids = agent.format.encode_line(f" {outcome}")
                    examples.append(Example.completion(prompt_ids, outcome_ids, agent.prompt.position_offset))
        return examples

    def schedule(self, context: PromptContext, experience: Experience, updates: int) -> list[Batch]:
        """Stage 1 is at most one epoch of world modeling. Stage 2 is imitation for the remaining updates."""
        states = [branches[: self.k + 1] for branches in experience.branches.values()]
        create_rng(context.seed, "states").shuffle(states)
        # A state's triples stay adjacent, so that the trainer computes their shared prefix once.
        triples = [triple for state in states for triple in state]
        # As many targets per update as an imitation update has actions.
        batch_size = math.ceil(len(states) / self.count_updates_per_epoch(experience))
        world_model_batches = [
            Batch("world_model", partial(self.build_prediction_examples, context, experience, batch_triples))
            for batch_triples in islice(batched(triples, batch_size, strict=False), int(self.share * updates))
        ]
        context.counts["triples_used"] = min(len(triples), len(world_model_batches) * batch_size)
        return world_model_batches + super().schedule(context, experience, updates - len(world_model_batches))


METHOD = WorldModel
