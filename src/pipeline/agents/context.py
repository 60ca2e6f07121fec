"""The objects that a method receives: the environment, the tokenizer and, for rollouts, the back end."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from itertools import batched
from typing import Any

from pipeline.agents.base import EnvPrompt, Policy
from pipeline.agents.react_agent import ReactAgent
from pipeline.agents.settings import AgentSettings
from pipeline.agents.stream_agent import StreamAgent
from pipeline.common.progress import track_progress
from pipeline.envs.base import TextEnv
from pipeline.model.generation.requests import Backend, GenerationCoroutine
lazy from pipeline.model.tokenization.tokenizer import Tokenizer
lazy from pipeline.model.training.checkpoint import CheckpointManager


class PromptContext:
    """What is needed to build prompts and training examples, without a model."""

    # Not a dataclass, which would evaluate the annotations and so trigger the lazy imports.
    def __init__(self, env: TextEnv, max_steps: int, tokenizer: Tokenizer, seed: int = 0) -> None:
        self.env = env
        self.max_steps = max_steps
        self.tokenizer = tokenizer
        self.seed = seed
        self.counts: Counter[str] = Counter()  # `env_steps`, and counts to record as measures

    @cached_property
    def env_prompt(self) -> EnvPrompt:
        return EnvPrompt(self.env.rules, self.env.build_worked_example())

    def create_policy(self, settings: AgentSettings) -> Policy:
        policy_class = ReactAgent if settings.format == "react" else StreamAgent
        return policy_class(settings, self.tokenizer, self.env_prompt)

    def stream_agent(self, settings: AgentSettings) -> StreamAgent:
        return StreamAgent(settings, self.tokenizer, self.env_prompt)


class RolloutContext(PromptContext):
    """A PromptContext that can also generate and checkpoint."""

    def __init__(
        self,
        env: TextEnv,
        max_steps: int,
        tokenizer: Tokenizer,
        seed: int = 0,
        *,
        backend: Backend,
        checkpoint: CheckpointManager,
        checkpoint_batch_size: int = 128,
    ) -> None:
        super().__init__(env, max_steps, tokenizer, seed)
        self.backend = backend
        self.checkpoint = checkpoint
        self.checkpoint_batch_size = checkpoint_batch_size  # items per batch of run_checkpointed_batches

    def run[T](self, jobs: Iterable[GenerationCoroutine[T]]) -> list[T]:
        try:
            return self.backend.run(jobs)
        except Exception:
            self.checkpoint.flush()  # keep the results of the loops that have finished
            raise

    def state_dict(self) -> dict[str, Any]:
        """Return the counters from which a resumed job continues."""
        return {"token_count": self.backend.token_count, "counts": dict(self.counts)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.backend.token_count, self.counts = state["token_count"], Counter(state["counts"])

    def run_checkpointed_batches[T](
        self, label: str, create_job: Callable[[Any], GenerationCoroutine[T]], items: Sequence[Any]
    ) -> list[T]:
        """Run `create_job(item)` for each item that has no saved result, and return all results in order.

        If a job or the back end raises, the finished results are saved before the error propagates.
        """
        input_hash = hashlib.sha256(repr((label, list(items))).encode()).hexdigest()[:16]
        section = self.checkpoint.open_section("batches", input_hash)
        results: dict[int, T] = {}
        if state := section.load():
            results = state["results"]
            self.load_state_dict(state["context"])

        def get_state() -> dict[str, Any]:
            return {"results": results, "context": self.state_dict()}

        with track_progress(None, label, "episode", len(items) - len(results)) as progress_bar:

            def run_batch(indices: list[int]) -> None:
                def record_result(batch_index: int, result: T) -> None:
                    results[indices[batch_index]] = result
                    progress_bar.update()

                # Each batch starts with empty caches, so a restart between batches does not affect rounding.
                self.backend.reset_prefix_cache()
                self.backend.run((create_job(items[index]) for index in indices), record_result)

            for batch in batched(range(len(items)), self.checkpoint_batch_size, strict=False):
                if pending_indices := [index for index in batch if index not in results]:
                    try:
                        run_batch(pending_indices)
                    except Exception:
                        section.save_checkpoint(get_state())
                        raise
                    section.maybe_save_checkpoint(get_state)
        section.set_state(get_state())
        return [results[index] for index in range(len(items))]
