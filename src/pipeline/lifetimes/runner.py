"""A lifetime: one agent runs consecutive episodes, and may learn from each after it is scored.

Continual Context Distillation learns in the adapter; online Contextual Experience Replay in a memory buffer.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import chain
from typing import Any

lazy from torch import Tensor

from pipeline.agents.context import RolloutContext
from pipeline.agents.rollout import EnvError, run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.common.progress import track_progress
from pipeline.common.seeds import create_rng
from pipeline.experience.collection import get_demonstration_index
from pipeline.lifetimes.base import Consolidation, Mode, ScoredEpisode
from pipeline.lifetimes.goals import select_lifetime_goals, select_unused_goals
from pipeline.methods.memory import MemoryBuffer
from pipeline.model.generation.requests import GenerationError
from pipeline.model.tokenization.stream import Example
from pipeline.records import Episode
lazy from pipeline.model.training.trainer import Trainer


def _list_training_demonstrations(demonstrations: list[Episode]) -> list[Episode]:
    return [episode for episode in demonstrations if get_demonstration_index(episode) >= 0]


class LifetimeRunner:
    """`demonstrations` are those of the `start` cell, and may include its validation demonstrations."""

    def __init__(
        self, context: RolloutContext, trainer: Trainer, mode: Mode, agent_settings: AgentSettings
    ) -> None:
        self.context = context
        self.trainer = trainer
        self.mode = mode
        self.agent_settings = agent_settings
        overrides = {"window": mode.window, "clock": mode.clock, "overlap": True}
        self.agent = context.stream_agent(agent_settings.model_copy(update=overrides))
        self.buffer = MemoryBuffer(context, mode.memory, []) if mode.memory else None
        self.episodes: list[Episode] = []
        self.replay_buffer: list[list[Example]] = []
        self.online_weights: dict[str, Tensor] = {}  # set only if mode.inertia > 0
        self._goal_cache: dict[frozenset[str], list[str]] = {}

    def _select_goals(self, demonstrations: list[Episode]) -> list[str]:
        """Cached, because the selection resets the environment once per candidate goal."""
        demonstrations = _list_training_demonstrations(demonstrations)
        if (key := frozenset(episode.goal for episode in demonstrations)) not in self._goal_cache:
            self._goal_cache[key] = select_lifetime_goals(
                self.context.env, demonstrations, self.mode.episodes, self.mode.lived, self.context.seed
            )
        return self._goal_cache[key]

    def select_probe_goals(self, split: str, demonstrations: list[Episode]) -> list[str]:
        """Return goals of `split` outside the lifetime and `demonstrations`; raise InputError if too few."""
        start_goals = [episode.goal for episode in demonstrations]
        return select_unused_goals(
            self.context.env, split, self.mode.probe_goals, self._select_goals(demonstrations), start_goals
        )

    def run(self, demonstrations: list[Episode]) -> None:
        """Run the whole lifetime, resuming from the checkpoint if there is one."""
        goals = self._select_goals(demonstrations)
        if state := self.context.checkpoint.load():
            self.load_state_dict(state)
        elif self.buffer and self.mode.offline:
            with self.context.backend.disable_adapter():
                self.buffer.learn_offline(_list_training_demonstrations(demonstrations))
        for goal in track_progress(goals[len(self.episodes) :], "lifetime", "episode"):
            # Also with frozen weights, so that rounding is the same in all modes and after resuming.
            self.context.backend.reset_prefix_cache()
            self.run_episode(goal)
            self.context.checkpoint.maybe_save_checkpoint(self.state_dict)

    def run_episode(self, goal: str) -> None:
        """Run and record one episode, then learn from it."""
        if self.mode.context == "episode":
            self.agent.stream.reset_context()
        first_step_index = len(self.agent.stream.steps)
        with self._checkpoint_on_error():
            (memory,) = self._retrieve_memories([goal])
            (episode,) = self.context.run(
                [run_episode(self.context.env, goal, self.agent, self.context.max_steps, memory=memory)]
            )
        # Prequential evaluation: the reward is recorded before any update uses the episode.
        episode.lifetime_index = len(self.episodes)
        self.episodes.append(episode)
        scored = ScoredEpisode(episode, self.agent.stream, first_step_index, self.agent_settings)
        if consolidation := self.mode.build_consolidation(self.context, scored):
            self._update_weights(consolidation)
        if self.buffer:
            with self.context.backend.disable_adapter():
                self.buffer.distill_episode(episode, episode.lifetime_index)

    def run_probe(self, goals: list[str]) -> list[Episode]:
        """Evaluate the weights and the memory buffer. Each goal starts with an empty context."""
        context = self.context
        context.backend.reset_prefix_cache()
        return context.run(
            run_episode(
                context.env,
                goal,
                context.create_policy(self.agent_settings),
                context.max_steps,
                memory=memory,
            )
            for goal, memory in zip(goals, self._retrieve_memories(goals), strict=True)
        )

    @contextmanager
    def _checkpoint_on_error(self) -> Iterator[None]:
        """If `reset` or the back end fails, roll back the unfinished episode and save the finished ones."""
        context_state, stream = self.context.state_dict(), copy(self.agent.stream)
        step_count = len(stream.steps)
        try:
            yield
        except EnvError, GenerationError:
            stream.steps = stream.steps[:step_count]
            self.agent.stream = stream
            self.context.load_state_dict(context_state)
            self.context.checkpoint.save_checkpoint(self.state_dict())
            raise

    def _retrieve_memories(self, goals: list[str]) -> list[str]:
        return self.buffer.retrieve_memories(goals) if self.buffer else [""] * len(goals)

    def _update_weights(self, consolidation: Consolidation) -> None:
        rng = create_rng(self.context.seed, len(self.episodes))
        replayed = rng.sample(self.replay_buffer, min(self.mode.replay, len(self.replay_buffer)))
        batches = [consolidation.examples, *replayed]
        with self._use_online_weights():
            for batch in batches if self.mode.replay_apart else [list(chain.from_iterable(batches))]:
                self.trainer.step(batch, "consolidation").reward = consolidation.reward
        if self.mode.replay and consolidation.replay_examples:
            self.replay_buffer.append(consolidation.replay_examples)

    @contextmanager
    def _use_online_weights(self) -> Iterator[None]:
        """Train from the online weights, then load their exponential moving average for the agent to act with."""
        if not self.mode.inertia:
            yield
            return
        ema_weights = self.trainer.copy_trainable_weights()
        self.trainer.load_trainable_weights(self.online_weights or ema_weights)
        yield
        self.online_weights = self.trainer.copy_trainable_weights()
        self.trainer.load_trainable_weights(
            {
                name: weight.lerp(ema_weights[name], self.mode.inertia)
                for name, weight in self.online_weights.items()
            }
        )

    def state_dict(self) -> dict[str, Any]:
        return {
            "trainer": self.trainer.state_dict(),
            "context": self.context.state_dict(),
            "episodes": self.episodes,
            "replay_buffer": self.replay_buffer,
            "stream": self.agent.stream.state_dict(),
            "online_weights": self.online_weights,
            "memory_entries": self.buffer.entries if self.buffer else [],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["trainer"])
        self.context.load_state_dict(state["context"])
        self.agent.stream.load_state_dict(state["stream"])
        self.episodes = state["episodes"]
        self.replay_buffer = state["replay_buffer"]
        self.online_weights = state["online_weights"]
        if self.buffer:
            self.buffer.entries = state["memory_entries"]
