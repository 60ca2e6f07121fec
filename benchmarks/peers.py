"""Stock transformers and peft behind our interfaces, so that both sides run the same jobs."""

from collections.abc import Iterable, Sequence
from itertools import batched
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from benchmarks.lockstep import run_in_lockstep
from pipeline.model.generation import sequence
from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine, Request
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.trainer import Trainer


class Generate:
    """A back end that calls `generate` on left-padded batches, and recomputes the prompt in every turn."""

    def __init__(self, hf_model: Any, tokenizer: Any, batch_size: int) -> None:
        self.hf_model, self.tokenizer, self.batch_size = hf_model, tokenizer, batch_size
        self.token_count = 0

    def reset_prefix_cache(self) -> None:
        pass

    def _generate_batch(self, requests: list[Request]) -> list[Any]:
        rows = [sequence.Sequence(request, self.tokenizer) for request in requests]
        prompts = [request.prompt_token_ids for request in requests]
        width, device = max(map(len, prompts)), self.hf_model.device
        input_ids = [[0] * (width - len(prompt)) + prompt for prompt in prompts]
        attention_mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]

        def force_sampled_tokens(_: Tensor, scores: Tensor) -> Tensor:
            """Use our sampler's random numbers, so that sampled replies can be compared."""
            for index, row in enumerate(rows):
                if row.request.temperature and not row.reply:
                    scores[index, sequence.sample_tokens(scores[index : index + 1], [(row, 0)])] = torch.inf
            return scores

        def accept_tokens(token_ids: Tensor, scores: Any, **_: Any) -> Tensor:
            for row, token_id in zip(rows, token_ids[:, -1].tolist(), strict=True):
                if not row.reply:
                    row.accept(token_id)
            return torch.tensor([bool(row.reply) for row in rows], device=device)

        self.hf_model.generate(
            input_ids=torch.tensor(input_ids, device=device),
            attention_mask=torch.tensor(attention_mask, device=device),
            do_sample=False,
            pad_token_id=0,
            max_new_tokens=max(request.max_tokens for request in requests),
            logits_processor=[force_sampled_tokens],
            stopping_criteria=[accept_tokens],
        )
        return [row.reply for row in rows]

    def _generate_turn(self, requests: list[Request]) -> list[CompletionOutput]:
        """Batch the requests by length, to minimize padding."""
        order = sorted(range(len(requests)), key=lambda index: len(requests[index].prompt_token_ids))
        outputs: dict[int, CompletionOutput] = {}
        for batch in batched(order, self.batch_size):
            outputs |= zip(batch, self._generate_batch([requests[index] for index in batch]), strict=True)
        return [outputs[index] for index in range(len(requests))]

    def run[T](self, jobs: Iterable[GenerationCoroutine[T]], on_done: object = None) -> list[T]:
        return run_in_lockstep(jobs, self._generate_turn)


class PeftTrainer(Trainer):
    """Runs one example at a time through the stock model, with logits only at supervised positions."""

    def __init__(self, hf_model: Any, settings: Any) -> None:
        model = SimpleNamespace(hf_model=hf_model, device=hf_model.device, version=0)
        model.enable_gradient_checkpointing = hf_model.train().activation_checkpointing_enable
        super().__init__(model, settings)

    def backward(self, examples: Sequence[Example], loss: Any = None) -> float:
        target_count, mean_loss = sum(len(example.supervised_indices) for example in examples), 0.0
        for example in examples:
            token_ids = torch.tensor(example.tokens, device=self.model.device)
            indices = torch.tensor(example.supervised_indices, device=self.model.device)
            output = self.model.hf_model(
                input_ids=token_ids[None], logits_to_keep=indices - 1, use_cache=False
            )
            summed = torch.nn.functional.cross_entropy(
                output.logits[0].float(), token_ids[indices], reduction="sum"
            )
            (example_loss := summed / target_count).backward()
            mean_loss += example_loss.item()
        return mean_loss


class Recorded:
    """A back end wrapper that stores each reply under its request."""

    def __init__(self, backend: Any) -> None:
        self.backend = backend
        self.replies: dict[object, list[int]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def _record_replies[T](self, job: GenerationCoroutine[T]) -> GenerationCoroutine[T]:
        output: CompletionOutput | None = None
        try:
            while True:
                request = job.send(output)
                output = yield request
                key = tuple(request.prompt_token_ids), request.temperature, request.seed
                self.replies[key] = output.token_ids
        except StopIteration as stop:
            return stop.value

    def run[T](self, jobs: Iterable[GenerationCoroutine[T]], *arguments: Any) -> list[T]:
        return self.backend.run(map(self._record_replies, jobs), *arguments)


def compute_agreement(
    ours: dict[object, list[int]], peer: dict[object, list[int]], dtype: torch.dtype
) -> float:
    """Return the fraction of shared requests with equal replies. Raise if rounding cannot explain the rest."""
    shared_keys = ours.keys() & peer.keys()
    fraction = sum(ours[key] == peer[key] for key in shared_keys) / len(shared_keys)
    if fraction < (0.95 if dtype == torch.float32 else 0.6):
        raise AssertionError(f"only {fraction:.0%} of {len(shared_keys)} replies agree with the peer's")
    return fraction
