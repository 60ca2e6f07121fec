"""A generation pass's inputs, padded to one of a few shapes so that a CUDA graph can replay it."""

from dataclasses import dataclass
from itertools import accumulate, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pipeline.model.optimized.cuda.delta_net import CONV_CHUNK_SIZE, PackedSequences, list_conv_chunks

MIN_PREFILL_ROWS = 64
TYPICAL_PREFILL_SEQUENCES = 4  # a pass with more is padded to the slot count


class BatchShape(NamedTuple):
    """The first `slot_count` rows are for slots that take one token; `prefill_rows` more are for the others."""

    slot_count: int
    prefill_rows: int
    prefill_sequences: int


class SlotInput(NamedTuple):
    slot_index: int
    cached_length: int
    token_count: int


@dataclass
class SequenceGroup:
    """The decoding or the prefilling sequences of a pass. Padding sequences are empty."""

    rows: slice
    slot_indices: Tensor
    key_offsets: Tensor
    key_counts: Tensor
    sequences: PackedSequences


def round_up_rows(row_count: int) -> int:
    """Round up to one of four sizes per power of two."""
    step = max(MIN_PREFILL_ROWS, 2 ** row_count.bit_length() // 8)
    return row_count + -row_count % step


def select_batch_shape(inputs: list[SlotInput], slot_count: int) -> BatchShape:
    counts = [slot_input.token_count for slot_input in inputs if slot_input.token_count > 1]
    sequence_count = TYPICAL_PREFILL_SEQUENCES if len(counts) <= TYPICAL_PREFILL_SEQUENCES else slot_count
    return BatchShape(
        slot_count, round_up_rows(sum(counts)), min(sequence_count, slot_count) if counts else 0
    )


class StaticBatch:
    """Every tensor is a view of one buffer, which `load_inputs` fills with a single copy."""

    def __init__(self, shape: BatchShape, capacity: int, device: torch.device) -> None:
        self.shape, self.capacity = shape, capacity
        row_count = shape.slot_count + shape.prefill_rows
        arrays, _ = self._build_arrays([], [], [])
        # Triton compiles another kernel for pointers that are not aligned to 16 bytes.
        self._starts = [0, *accumulate(array.size + -array.size % 4 for array in arrays)]
        self._buffer = torch.empty(self._starts[-1], dtype=torch.int32, device=device)
        views = (
            self._buffer[start : start + array.size].view(array.shape)
            for start, array in zip(self._starts, arrays, strict=False)
        )
        self.token_ids, self.position_ids, self.cache_rows = islice(views, 3)
        self.decode, self.prefill = (
            SequenceGroup(rows, next(views), next(views), next(views), PackedSequences(*islice(views, 2)))
            for rows in (slice(0, shape.slot_count), slice(shape.slot_count, row_count))
        )

    def load_inputs(self, inputs: list[SlotInput], token_ids: list[int], positions: list[int]) -> np.ndarray:
        """Return the row that each of `token_ids` has in the padded batch."""
        arrays, rows = self._build_arrays(inputs, token_ids, positions)
        host_buffer = np.zeros(len(self._buffer), np.int32)
        for start, array in zip(self._starts, arrays, strict=False):
            host_buffer[start : start + array.size] = array.ravel()
        self._buffer.copy_(torch.from_numpy(host_buffer), non_blocking=True)
        return rows

    def _build_arrays(
        self, inputs: list[SlotInput], token_ids: list[int], positions: list[int]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        slot_count, prefill_rows, prefill_sequences = self.shape
        decode = [SlotInput(index, 0, 0) for index in range(slot_count)]
        prefill: list[SlotInput] = []
        rows: list[int] = []
        cache_rows: list[int] = []
        decode_row, prefill_row = 0, slot_count
        for slot_input in inputs:
            slot_index, cached_length, token_count = slot_input
            if token_count == 1:
                decode[slot_index] = slot_input
                rows.append(decode_row)
                decode_row += 1
            else:
                prefill.append(slot_input)
                rows += range(prefill_row, prefill_row + token_count)
                prefill_row += token_count
            first_cache_row = slot_index * self.capacity + cached_length
            cache_rows += range(first_cache_row, first_cache_row + token_count)
        # Padding sequences take distinct unused slots, since each state is written back to its slot.
        unused_slots = sorted(set(range(slot_count)) - {slot_input.slot_index for slot_input in prefill})
        prefill += [SlotInput(index, 0, 0) for index in unused_slots[: prefill_sequences - len(prefill)]]

        per_row = np.zeros((3, slot_count + prefill_rows), np.int32)
        per_row[2] = self.capacity - 1  # padding rows write their keys past the end of slot 0's sequence
        per_row[:, rows] = token_ids, positions, cache_rows
        arrays = [
            *per_row,
            *self._build_group_arrays(decode, slot_count),
            *self._build_group_arrays(prefill, prefill_rows // CONV_CHUNK_SIZE + prefill_sequences),
        ]
        return arrays, np.array(rows)

    def _build_group_arrays(self, inputs: list[SlotInput], chunk_count: int) -> list[np.ndarray]:
        slot_indices, cached_lengths, token_counts = np.array(inputs, np.int32).reshape(-1, 3).T
        chunks = list_conv_chunks(token_counts.tolist())
        chunks += [(0, self.capacity)] * (chunk_count - len(chunks))  # past the end of any sequence
        return [
            slot_indices,
            np.concatenate([slot_indices, [self.shape.slot_count]]) * self.capacity,
            cached_lengths + token_counts,
            np.concatenate([[0], token_counts.cumsum()]),
            np.array(chunks, np.int32).reshape(-1, 2),
        ]
