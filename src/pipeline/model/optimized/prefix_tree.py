"""Examples as a prefix tree, so that shared prefixes are computed once, with the same gradients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.model.optimized.block_attention import BlockAttention, QueryBlock, split_query_blocks
from pipeline.model.optimized.kv_cache import count_common_prefix
from pipeline.model.optimized.mixers import (
    Recurrence,
    RecurrentState,
    apply_grouped_attention,
    build_causal_mask,
)
from pipeline.model.tokenization.stream import Example

# A shorter shared prefix saves less than its additional attention call costs.
MIN_SHARED_TOKENS = 8


@dataclass
class Segment:
    parent: int | None
    depth: int  # tokens in its ancestors
    size: int


def _get_input_tokens(example: Example) -> list[int]:
    """Return the tokens before the last supervised one; later ones affect no loss."""
    return example.tokens[: example.supervised_indices[-1]]


def _sort_by_prefix(examples: Sequence[Example]) -> tuple[list[int], list[list[int]], list[int]]:
    """Return indices and inputs in lexicographic order, and each input's common prefix length with the previous."""
    keyed = sorted(
        (example.position_offset, _get_input_tokens(example), index) for index, example in enumerate(examples)
    )
    shared_lengths = [
        count_common_prefix(np.array(a[1]), np.array(b[1])) if a[0] == b[0] else 0 for a, b in pairwise(keyed)
    ]
    return [index for *_, index in keyed], [tokens for _, tokens, _ in keyed], [0, *shared_lengths]


def split_micro_batches(examples: Sequence[Example], max_tokens: int) -> Iterator[list[int]]:
    """Yield the indices of examples whose tree has at most `max_tokens` tokens, or of one longer example."""
    micro_batch: list[int] = []
    size = 0
    for index, tokens, shared_length in zip(*_sort_by_prefix(examples), strict=True):
        # An example that is mostly computed already would cost more in a separate micro-batch.
        if micro_batch and size + len(tokens) - shared_length > max(max_tokens, 2 * shared_length):
            yield micro_batch
            micro_batch, size, shared_length = [], 0, 0
        micro_batch.append(index)
        size += len(tokens) - shared_length
    if micro_batch:
        yield micro_batch


class PrefixTree:
    """`rows[i]` is the flat index whose output predicts `targets[i]`, example by example."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.segments: list[Segment] = []
        self.tokens: list[int] = []
        self.positions: list[int] = []
        order, inputs, shared_lengths = _sort_by_prefix(examples)
        paths: list[list[int]] = [[] for _ in examples]

        pending: list[tuple[int, int, int, int | None]] = [(0, len(order), 0, None)]
        while pending:
            first, stop, depth, parent = pending.pop()
            end = min(shared_lengths[first + 1 : stop], default=len(inputs[first]))
            if end - depth >= (1 if stop - first == 1 else MIN_SHARED_TOKENS):
                position_offset = examples[order[first]].position_offset
                for index in order[first:stop]:
                    paths[index] += range(len(self.tokens), len(self.tokens) + end - depth)
                self.tokens += inputs[first][depth:end]
                self.positions += range(position_offset + depth, position_offset + end)
                self.segments.append(Segment(parent, depth, end - depth))
                depth, parent = end, len(self.segments) - 1
            if stop - first > 1:
                boundaries = [
                    first,
                    *(boundary for boundary in range(first + 1, stop) if shared_lengths[boundary] == end),
                    stop,
                ]
                pending += [(a, b, depth, parent) for a, b in pairwise(boundaries)]

        self.rows = [
            path[index - 1]
            for path, example in zip(paths, examples, strict=True)
            for index in example.supervised_indices
        ]
        self.targets = [example.tokens[index] for example in examples for index in example.supervised_indices]
        self.max_sequence_length = max(map(len, inputs))
        self._sizes = [segment.size for segment in self.segments]
        self._blocks: dict[int, list[QueryBlock]] = {}
        self._masks: dict[tuple[int, int], Tensor] = {}

    def _compute_subtree_ends(self) -> np.ndarray:
        """Return, for each token, the row at which its descendants end. They follow it contiguously."""
        ends = np.cumsum(self._sizes)
        for index, segment in reversed(list(enumerate(self.segments))):
            if segment.parent is not None:
                ends[segment.parent] = max(ends[segment.parent], ends[index])
        return ends.repeat(self._sizes)

    def attend(self, layer_index: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        if not q.is_cpu:
            return self.attend_by_segment(layer_index, q, k, v, scale)
        if (group_size := q.shape[1] // k.shape[1]) not in self._blocks:
            self._blocks[group_size] = split_query_blocks(self._compute_subtree_ends(), group_size, q.dtype)
        return BlockAttention.apply(q, k, v, self._blocks[group_size], scale or q.shape[-1] ** -0.5)

    def attend_by_segment(
        self, layer_index: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None
    ) -> Tensor:
        """Attend through PyTorch's kernels, for GPU models that the `cuda` package does not cover."""
        path_key_values: list[Tensor] = []
        outputs = []
        segment_key_values = torch.stack([k, v]).transpose(1, 2).split(self._sizes, dim=2)
        for segment, queries, key_values in zip(
            self.segments, q.split(self._sizes), segment_key_values, strict=True
        ):
            path_key_values.append(
                key_values
                if segment.parent is None
                else torch.cat([path_key_values[segment.parent], key_values], dim=2)
            )
            keys, values = path_key_values[-1].split(1)
            if segment.parent is None:
                output = F.scaled_dot_product_attention(
                    queries.transpose(0, 1)[None], keys, values, is_causal=True, scale=scale, enable_gqa=True
                ).transpose(1, 2)
            else:
                mask = self._get_mask(queries, segment.depth + segment.size, q.shape[1] // k.shape[1])
                output = apply_grouped_attention(queries[None], keys, values, mask, scale)
            outputs.append(output.squeeze(0))
        return torch.cat(outputs)

    def _get_mask(self, queries: Tensor, end: int, group_size: int) -> Tensor:
        if (key := (len(queries), end)) not in self._masks:
            positions = torch.arange(end - len(queries), end, device=queries.device)
            self._masks[key] = build_causal_mask(positions.repeat_interleave(group_size), end, queries.dtype)
        return self._masks[key]

    def run_recurrence(self, layer_index: int, inputs: Tensor, recurrence: Recurrence) -> Tensor:
        states: list[RecurrentState] = []
        outputs = []
        for segment, rows in zip(self.segments, inputs.split(self._sizes), strict=True):
            output, state = recurrence(rows[None], None if segment.parent is None else states[segment.parent])
            outputs.append(output.squeeze(0))
            states.append(state)
        return torch.cat(outputs)
