"""In-process generation with continuous batching. Each coroutine keeps its KV cache slot across requests."""

from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import torch

from pipeline.model.generation.ngram_proposer import NgramProposer
from pipeline.model.generation.requests import CompletionOutput, GenerationCoroutine, Request
from pipeline.model.generation.sequence import LogitsRow, Sequence, sample_tokens_with_logprobs
from pipeline.model.generation.workers import open_worker_pool
from pipeline.model.language_model import LanguageModel
from pipeline.model.optimized.kv_cache import count_common_prefix

# A shorter prefix is cheaper to compute than to copy or wait for.
MIN_SHARED_PREFIX_TOKENS = 16
# The cost of reading one sequence's KV cache, relative to computing one token.
KV_READ_COST = 0.2


@dataclass
class RequestState:
    """A coroutine that occupies a cache slot, and its current request."""

    index: int
    job: GenerationCoroutine[Any]
    sequence: Sequence = field(init=False)
    future: Future[Any] | None = None  # set while the job waits for a blocking call and has no request
    prefill_started: bool = False
    ngram_length: int = 0  # of the match behind the latest draft
    # A policy in a loop repeats its greedy requests.
    greedy_outputs: dict[object, CompletionOutput] = field(default_factory=dict)


def _get_greedy_key(request: Request) -> object:
    """Return the key of `request` in `greedy_outputs`, or None if its output cannot be reused."""
    if request.temperature or request.constraint:
        return None
    prompt = tuple(request.prompt_token_ids)
    return prompt, request.position_offset, request.max_tokens, request.stop, request.logprobs


class LLMEngine:
    """Each forward pass mixes prefill chunks of some requests with decode tokens of the others."""

    def __init__(self, model: LanguageModel, batch_size: int, speculate: bool = True) -> None:
        self.model = model
        self.cache = model.create_cache(batch_size)
        self.token_count = 0
        on_gpu = model.device.type == "cuda"
        self.prefill_chunk_size = 4096 if on_gpu else 256
        # The cost of reading the weights once, relative to computing one token.
        self.weight_read_cost = 150 if on_gpu else 10
        # A recurrent state cannot be rolled back after a rejected draft.
        self.speculate = speculate and not model.recurrent
        self.proposer = NgramProposer()
        self._model_version = model.version

    def disable_adapter(self) -> AbstractContextManager[None]:
        return self.model.disable_adapter()

    def reset_prefix_cache(self) -> None:
        self.cache.clear()
        self.proposer = NgramProposer()
        self._model_version = self.model.version

    def run[Result](
        self,
        jobs: Iterable[GenerationCoroutine[Result]],
        on_done: Callable[[int, Result], object] | None = None,
    ) -> list[Result]:
        if self._model_version != self.model.version:
            self.reset_prefix_cache()
        queued_jobs = enumerate(jobs)
        states: dict[int, RequestState] = {}  # by cache slot
        results: dict[int, Result] = {}

        def resume_job(slot: int, output: CompletionOutput | None) -> None:
            try:
                self._send_output(states[slot], output)
                return
            except StopIteration as stop:
                index = states.pop(slot).index
                results[index] = stop.value
            if on_done:
                on_done(index, results[index])

        with open_worker_pool():
            try:
                while True:
                    for slot in range(len(self.cache.slots)):
                        while slot not in states and (entry := next(queued_jobs, None)):
                            states[slot] = RequestState(*entry)
                            resume_job(slot, None)
                    if not states:
                        return [results[index] for index in sorted(results)]
                    if runnable := {slot: state for slot, state in states.items() if not state.future}:
                        with torch.inference_mode():
                            self._run_forward_pass(runnable)
                    else:
                        futures = [state.future for state in states.values() if state.future]
                        wait(futures, return_when=FIRST_COMPLETED)
                    for slot, state in list(states.items()):
                        if state.future:
                            if state.future.done():
                                resume_job(slot, None)
                        elif output := state.sequence.reply:
                            self._record_output(state, output)
                            resume_job(slot, output)
            finally:
                for state in states.values():  # after an error, so that they close their environments
                    state.job.close()

    def _send_output(self, state: RequestState, output: Any) -> None:
        """Run the job up to its next uncached request or Future. Raises StopIteration when it returns."""
        request = state.job.send(output)
        while isinstance(request, Request) and (key := _get_greedy_key(request)) in state.greedy_outputs:
            request = state.job.send(state.greedy_outputs[key])
        if isinstance(request, Request):
            state.sequence = Sequence(request, self.model.tokenizer)
            state.future, state.prefill_started = None, False
        else:
            state.future = request

    def _record_output(self, state: RequestState, output: CompletionOutput) -> None:
        self.proposer.record_output(state.sequence.prompt, output.token_ids)
        if key := _get_greedy_key(state.sequence.request):
            state.greedy_outputs[key] = output

    def _try_start_prefill(self, slot: int, states: dict[int, RequestState]) -> bool:
        """Copy the longest cached prefix into `slot`. Return False if another slot is computing a longer one."""
        sequence = states[slot].sequence
        prompt, position_offset = sequence.prompt, sequence.request.position_offset
        cached_lengths = [
            self.cache.count_reusable_tokens(index, prompt, position_offset)
            for index in range(len(self.cache.slots))
        ]
        source_slot = max(
            range(len(cached_lengths)),
            key=lambda index: cached_lengths[index] + MIN_SHARED_PREFIX_TOKENS * (index == slot),
        )
        for other_slot, other in states.items():
            is_prefilling = other.prefill_started and not other.sequence.generated
            if is_prefilling and other.sequence.request.position_offset == position_offset:
                common_length = count_common_prefix(prompt[:-1], other.sequence.prompt)
                if self.cache.recurrent:
                    saved_length = other.sequence.request.shared_prefix_length
                    common_length = saved_length if saved_length <= common_length else 0
                if common_length > max(
                    cached_lengths[source_slot] + MIN_SHARED_PREFIX_TOKENS,
                    len(self.cache.slots[other_slot].tokens),
                ):
                    return False
        self.cache.copy_prefix(slot, source_slot, cached_lengths[source_slot], position_offset)
        states[slot].prefill_started = True
        return True

    def _schedule_tokens(
        self, states: dict[int, RequestState]
    ) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        """Return each slot's input tokens for the next pass, and the draft tokens of each slot that samples."""
        input_tokens: dict[int, list[int]] = {}
        draft_tokens: dict[int, list[int]] = {}
        prefill_budget = self.prefill_chunk_size
        # Prefills in progress go first, since other slots may be waiting for their prefixes.
        for slot, state in sorted(states.items(), key=lambda item: not item[1].prefill_started):
            request = state.sequence.request
            if state.sequence.generated:
                input_tokens[slot], draft_tokens[slot] = state.sequence.generated[-1:], []
            elif prefill_budget > 0 and (state.prefill_started or self._try_start_prefill(slot, states)):
                start = len(self.cache.slots[slot].tokens)
                end = min(len(request.prompt_token_ids), start + self.prefill_chunk_size)
                if self.cache.recurrent and start < request.shared_prefix_length:
                    end = min(end, request.shared_prefix_length)
                input_tokens[slot] = request.prompt_token_ids[start:end]
                prefill_budget -= end - start
                if end == len(request.prompt_token_ids):
                    draft_tokens[slot] = []
        # A draft token costs one token. If accepted, it saves a token, a share of a weight read and a KV read.
        min_acceptance_probability = 1 / (1 + self.weight_read_cost / len(states) + KV_READ_COST)
        for slot in draft_tokens:
            sequence = states[slot].sequence
            if self.speculate and not sequence.request.constraint:
                max_tokens = sequence.request.max_tokens - len(sequence.generated) - 1
                draft_tokens[slot], states[slot].ngram_length = self.proposer.propose_tokens(
                    sequence.context, max_tokens, min_acceptance_probability
                )
        scheduled = {slot: input_tokens[slot] + draft_tokens.get(slot, []) for slot in sorted(input_tokens)}
        return scheduled, draft_tokens

    def _run_forward_pass(self, states: dict[int, RequestState]) -> None:
        input_tokens, draft_tokens = self._schedule_tokens(states)
        token_ids, position_ids = self.cache.extend(input_tokens)
        row_indices: list[int] = []
        rows: list[LogitsRow] = []
        end = 0
        for slot, tokens in input_tokens.items():
            end += len(tokens)
            if slot in draft_tokens:
                row_count = len(draft_tokens[slot]) + 1
                row_indices += range(end - row_count, end)
                rows += [(states[slot].sequence, offset) for offset in range(row_count)]
        hidden_states = self.model.compute_hidden_states(token_ids, position_ids, self.cache, row_indices)
        samples = sample_tokens_with_logprobs(self.model.head(hidden_states).float(), rows) if rows else []

        for slot, tokens in input_tokens.items():
            rejected_count = 0
            if slot in draft_tokens:
                row_count = len(draft_tokens[slot]) + 1
                rejected_count = self._verify_draft(states[slot], draft_tokens[slot], samples[:row_count])
                samples = samples[row_count:]
                self.cache.drop_tokens(slot, rejected_count)
            shared_prefix_length = states[slot].sequence.request.shared_prefix_length
            if self.cache.recurrent and len(self.cache.slots[slot].tokens) == shared_prefix_length:
                self.cache.save_recurrent_state(slot)
            self.token_count += len(tokens) - rejected_count

    def _verify_draft(
        self, state: RequestState, draft: list[int], samples: list[tuple[int, float | None]]
    ) -> int:
        """Accept `samples` up to the first that differs from `draft`, and return the unused draft length."""
        sequence = state.sequence
        for accepted_count, (token, logprob) in enumerate(samples):
            sequence.accept(token, logprob)
            if sequence.reply or draft[accepted_count : accepted_count + 1] != [token]:
                break
        rejected_count = len(draft) - accepted_count
        has_rejection = rejected_count > 0 and not sequence.reply
        self.proposer.update_acceptance_stats(state.ngram_length, accepted_count, has_rejection)
        return rejected_count
