"""A prefix tree on a GPU: one attention call per layer, and one DeltaNet call per layer and tree level."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from pipeline.model.optimized.cuda import attention, delta_net
from pipeline.model.optimized.prefix_tree import PrefixTree


@dataclass
class TreeLevel:
    """The segments that have equally many ancestors."""

    segment_indices: list[int]
    parent_indices: Tensor  # into the previous level's segments
    sequences: delta_net.PackedSequences


def concatenate_rows(parts: list[Tensor]) -> Tensor:
    """torch.cat, without its copy of a single part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


class CudaTreeLayout:
    def __init__(self, tree: PrefixTree, device: torch.device) -> None:
        self.max_sequence_length = tree.max_sequence_length
        self._device = device
        self._sizes = [segment.size for segment in tree.segments]
        self._paths: list[list[int]] = []  # each segment's ancestors, then itself
        for index, segment in enumerate(tree.segments):
            self._paths.append(([] if segment.parent is None else self._paths[segment.parent]) + [index])
        self._query_offsets = self._build_offsets(self._sizes)
        self._key_offsets = self._build_offsets([segment.depth + segment.size for segment in tree.segments])

    def _to_device(self, values: list[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.int32).to(self._device, non_blocking=True)

    def _build_offsets(self, lengths: list[int]) -> Tensor:
        return self._to_device([0, *accumulate(lengths)])

    def _split_segments(self, rows: Tensor) -> list[Tensor]:
        return [rows] if len(self._sizes) == 1 else list(rows.split(self._sizes))

    def attend(self, layer_index: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        keys, values = (
            concatenate_rows([parts[index] for path in self._paths for index in path])
            for parts in (self._split_segments(k), self._split_segments(v))
        )
        return attention.apply_flash_attention(
            q,
            keys,
            values,
            self._query_offsets,
            self._key_offsets,
            max(self._sizes),
            self.max_sequence_length,
            scale,
        )

    @cached_property
    def _levels(self) -> list[TreeLevel]:
        levels: list[TreeLevel] = []
        for path_length in range(1, max(map(len, self._paths)) + 1):
            paths = [path for path in self._paths if len(path) == path_length]
            parents = [levels[-1].segment_indices.index(path[-2]) if levels else 0 for path in paths]
            sizes = [self._sizes[path[-1]] for path in paths]
            sequences = delta_net.PackedSequences(
                self._build_offsets(sizes), self._to_device(delta_net.list_conv_chunks(sizes))
            )
            levels.append(TreeLevel([path[-1] for path in paths], self._to_device(parents), sequences))
        return levels

    def run_delta_net(self, module: Any, qkv: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        inputs = [self._split_segments(rows) for rows in (qkv, decay, beta)]
        outputs: dict[int, Tensor] = {}
        state = delta_net.create_zero_state(module, 1)
        for level in self._levels:
            indices = level.segment_indices
            qkv, decay, beta = (concatenate_rows([parts[index] for index in indices]) for parts in inputs)
            state = (
                state[0].index_select(0, level.parent_indices),
                state[1].index_select(0, level.parent_indices),
            )
            output, state = delta_net.apply_delta_rule(module, qkv, decay, beta, state, level.sequences)
            if len(self._levels) == 1:
                return output
            outputs.update(zip(indices, output.split([self._sizes[index] for index in indices]), strict=True))
        return torch.cat([outputs[index] for index in range(len(self._sizes))])
