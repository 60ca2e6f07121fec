"""Offline Contextual Experience Replay: a memory distilled from N trajectories, without training.

The online and hybrid settings are lifetime modes.
"""

import re

from pydantic import Field

from pipeline.agents.context import RolloutContext
from pipeline.agents.rollout import count_env_steps, run_episode
from pipeline.common.seeds import derive_seed
from pipeline.experience.collection import Experience
from pipeline.methods.base import Method
from pipeline.methods.chat_act import ChatAct
from pipeline.methods.memory import MemoryBuffer, MemorySettings, format_transcript
from pipeline.model.generation.requests import GenerationCoroutine, Request
from pipeline.records import Episode


class ContextualExperienceReplay(Method):
    family = "cer"
    agent_defaults = ChatAct.agent_defaults

    memory: MemorySettings = MemorySettings()
    control: str | None = Field("chat_act", description="The same agent without a memory")
    samples: int = Field(1, ge=1, le=9, description="Attempts per goal, of which the model selects one")
    temperature: float = Field(0.7, gt=0, description="Sampling temperature of every attempt after the first")

    def needs(self) -> set[str]:
        return {"buffer"}

    def get_memory_settings(self) -> MemorySettings:
        return self.memory

    def evaluate(self, context: RolloutContext, experience: Experience, goals: list[str]) -> list[Episode]:
        """Retrieve entries for each goal, run the attempts with them in the prompt, and rerank the attempts."""
        buffer = MemoryBuffer(context, self.memory, experience.buffer)
        memories = dict(zip(goals, buffer.retrieve_memories(goals), strict=True))
        attempts_per_goal = context.run_checkpointed_batches(
            "evaluating", lambda goal: self.run_attempts(context, goal, memories[goal]), goals
        )
        with context.backend.disable_adapter():
            return context.run(self.select_attempt(context, attempts) for attempts in attempts_per_goal)

    def run_attempts(
        self, context: RolloutContext, goal: str, memory: str
    ) -> GenerationCoroutine[list[Episode]]:
        episodes = []
        for sample_index in range(self.samples):
            episode = yield from run_episode(
                context.env,
                goal,
                context.create_policy(self.agent),
                context.max_steps,
                memory=memory,
                restricted=self.restricted,
                temperature=self.temperature if sample_index else 0.0,
                seed=derive_seed(context.seed, sample_index),
            )
            episodes.append(episode)
        return episodes

    def select_attempt(
        self, context: RolloutContext, attempts: list[Episode]
    ) -> GenerationCoroutine[Episode]:
        """The model reads the transcripts, never the rewards. An unparsable answer selects the greedy attempt."""
        selected = attempts[0]
        if len(attempts) > 1:
            listing = "".join(
                f"Attempt {number}\n{format_transcript(context, episode, self.memory.page_tokens)}\n\n"
                for number, episode in enumerate(attempts, 1)
            )
            prompt_ids = context.tokenizer.encode(
                f"{listing}The attempt that fulfils the task best is attempt"
            )
            output = yield Request(context.tokenizer.bos_token_ids + prompt_ids, 4)
            match = re.search(f"[1-{len(attempts)}]", output.text)
            context.counts["rerankings_unreadable"] += not match
            selected = attempts[int(match[0]) - 1] if match else selected
        # The evaluation stage counts the selected attempt's steps.
        context.counts["env_steps"] += count_env_steps(attempts) - count_env_steps([selected])
        return selected


METHOD = ContextualExperienceReplay
