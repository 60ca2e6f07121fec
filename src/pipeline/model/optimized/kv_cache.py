"""The keys, values and recurrent states of the sequences being generated, in slots that persist across requests."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from pipeline.model.optimized.mixers import (
    Recurrence,
    RecurrentState,
    apply_grouped_attention,
    build_causal_mask,
)

MIN_GROWTH_TOKENS = 256  # tokens
KEY_MULTIPLE = 16  # keys are read in multiples of this: oneDNN compiles a kernel per shape
CURRENT, SAVED = 0, 1


def count_common_prefix(a: np.ndarray, b: np.ndarray) -> int:
    size = min(len(a), len(b))
    differences = np.flatnonzero(a[:size] != b[:size])
    return int(differences[0]) if len(differences) else size


@dataclass
class Slot:
    tokens: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    position_offset: int = 0
    saved_length: int = 0  # the length at which the recurrent state was saved


@dataclass
class SlotGroup:
    """Adjacent slots with equally many input tokens, which a layer processes in one call."""

    first_slot: int
    query_count: int
    cached_lengths: list[int]
    mask: Tensor | None = None

    @property
    def slots(self) -> slice:
        return slice(self.first_slot, self.first_slot + len(self.cached_lengths))


class KVCache:
    """Keys can be truncated to any length. A recurrent state exists only at a slot's end and at its saved length."""

    def __init__(self, slot_count: int, recurrent: bool, device: torch.device) -> None:
        self.slots = [Slot() for _ in range(slot_count)]
        self.recurrent = recurrent
        self.device = device
        self._key_value_cache: dict[int, Tensor] = {}  # layer: (key or value, slot, head, token, size)
        self._state_cache: dict[int, RecurrentState] = {}  # layer: two of (current or saved, slot, ...)
        self._groups: list[SlotGroup] = []
        self.max_sequence_length = 0

    def clear(self) -> None:
        self.slots = [Slot() for _ in self.slots]

    def count_reusable_tokens(self, index: int, prompt: np.ndarray, position_offset: int) -> int:
        """Return how many tokens of `prompt` slot `index` has cached. The last is excluded: its logits are needed."""
        slot = self.slots[index]
        common_length = (
            count_common_prefix(slot.tokens, prompt[:-1]) if slot.position_offset == position_offset else 0
        )
        if not self.recurrent or common_length == len(slot.tokens):
            return common_length
        return slot.saved_length if slot.saved_length <= common_length else 0

    def copy_prefix(self, index: int, source: int, length: int, position_offset: int) -> None:
        """Copy `length` tokens from slot `source` to slot `index`. `length` is from `count_reusable_tokens`."""
        source_slot = self.slots[source]
        if source != index:
            for key_values in self._key_value_cache.values():
                key_values[:, index, :, :length] = key_values[:, source, :, :length]
        for state in self._state_cache.values():
            for part in state:
                part[SAVED, index] = part[SAVED, source]
                part[CURRENT, index] = (
                    part[CURRENT if length == len(source_slot.tokens) else SAVED, source] if length else 0
                )
        self.slots[index] = Slot(
            source_slot.tokens[:length], position_offset, source_slot.saved_length if length else 0
        )

    def save_recurrent_state(self, index: int) -> None:
        self.slots[index].saved_length = len(self.slots[index].tokens)
        for state in self._state_cache.values():
            for part in state:
                part[SAVED, index] = part[CURRENT, index]

    def drop_tokens(self, index: int, count: int) -> None:
        slot = self.slots[index]
        slot.tokens = slot.tokens[: len(slot.tokens) - count]

    def extend(self, input_tokens: dict[int, list[int]]) -> tuple[list[int], list[int]]:
        """Append tokens to slots, given in ascending order. Return the next pass's token ids and positions."""
        self._prepare_pass(input_tokens)
        tokens: list[int] = []
        positions: list[int] = []
        for index, slot_tokens in input_tokens.items():
            slot, length = self.slots[index], len(self.slots[index].tokens)
            tokens += slot_tokens
            positions += range(
                slot.position_offset + length, slot.position_offset + length + len(slot_tokens)
            )
            slot.tokens = np.concatenate([slot.tokens, slot_tokens])
        return tokens, positions

    def _prepare_pass(self, input_tokens: dict[int, list[int]]) -> None:
        self._groups = []
        write_indices: list[tuple[int, int]] = []
        for index, slot_tokens in input_tokens.items():
            length = len(self.slots[index].tokens)
            last_group = self._groups[-1] if self._groups else None
            if last_group and last_group.slots.stop == index and last_group.query_count == len(slot_tokens):
                last_group.cached_lengths.append(length)
            else:
                self._groups.append(SlotGroup(index, len(slot_tokens), [length]))
            write_indices += [(index, position) for position in range(length, length + len(slot_tokens))]
        self._write_indices = torch.tensor(write_indices, device=self.device).unbind(1)
        self._group_sizes = [group.query_count * len(group.cached_lengths) for group in self._groups]
        self.max_sequence_length = max(position for _, position in write_indices) + 1

    def _reserve_capacity(self, layer_index: int, k: Tensor) -> Tensor:
        previous = self._key_value_cache.get(layer_index)
        if previous is None or previous.shape[3] < self.max_sequence_length:
            # Zeros, since attention multiplies even masked values.
            capacity = self.max_sequence_length + max(MIN_GROWTH_TOKENS, self.max_sequence_length // 4)
            self._key_value_cache[layer_index] = k.new_zeros(
                2, len(self.slots), k.shape[1], capacity, k.shape[2]
            )
            if previous is not None:
                self._key_value_cache[layer_index][:, :, :, : previous.shape[3]] = previous
        return self._key_value_cache[layer_index]

    def attend(self, layer_index: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        keys, values = self._reserve_capacity(layer_index, k)
        slots, token_indices = self._write_indices
        keys[slots, :, token_indices] = k
        values[slots, :, token_indices] = v
        outputs = []
        for group, queries in zip(self._groups, q.split_with_sizes(self._group_sizes), strict=True):
            end = max(group.cached_lengths) + group.query_count
            end = min(end + -end % KEY_MULTIPLE, keys.shape[2])
            if group.mask is None:
                offsets = torch.arange(group.query_count).repeat_interleave(q.shape[1] // k.shape[1])
                positions = torch.tensor(group.cached_lengths)[:, None, None] + offsets
                group.mask = build_causal_mask(positions.to(q.device), end, q.dtype)
            batch = queries.view(-1, group.query_count, *q.shape[1:])
            output = apply_grouped_attention(
                batch, keys[group.slots, :, :end], values[group.slots, :, :end], group.mask, scale
            )
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs)

    def run_recurrence(self, layer_index: int, inputs: Tensor, recurrence: Recurrence) -> Tensor:
        if layer_index not in self._state_cache:
            _, template = recurrence(inputs[None, :1], None)
            conv, matrix = (part.new_zeros(2, len(self.slots), *part.shape[1:]) for part in template)
            self._state_cache[layer_index] = conv, matrix
        conv, matrix = (part[CURRENT] for part in self._state_cache[layer_index])
        outputs = []
        for group, rows in zip(self._groups, inputs.split(self._group_sizes), strict=True):
            output, state = recurrence(
                rows.unflatten(0, (-1, group.query_count)), (conv[group.slots], matrix[group.slots])
            )
            conv[group.slots], matrix[group.slots] = state
            outputs.append(output.flatten(0, 1))
        return torch.cat(outputs)
