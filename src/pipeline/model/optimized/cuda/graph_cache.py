"""The generation cache on a GPU. Its tensors have fixed addresses, so each pass replays a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pipeline.model.optimized.cuda import attention, delta_net
from pipeline.model.optimized.cuda.graphs import GraphRunner
from pipeline.model.optimized.cuda.static_batch import BatchShape, SlotInput, StaticBatch, select_batch_shape
from pipeline.model.optimized.cuda.tree_layout import concatenate_rows
from pipeline.model.optimized.kv_cache import CURRENT, KVCache

CAPACITY_STEP = 2048  # tokens per slot; growing the cache discards every graph


class GraphCache(KVCache):
    """All layers share one tensor, which the base class sees as one layer, so a slot is copied in one call."""

    def __init__(self, slot_count: int, decoder: Any, device: torch.device) -> None:
        delta_nets = [layer.linear_attn for layer in decoder.layers if hasattr(layer, "linear_attn")]
        attentions = [layer.self_attn for layer in decoder.layers if hasattr(layer, "self_attn")]
        super().__init__(slot_count, bool(delta_nets), device)
        self._storage_indices = {
            module.layer_idx: index
            for modules in (delta_nets, attentions)
            for index, module in enumerate(modules)
        }
        head_shape = decoder.config.num_key_value_heads, decoder.config.head_dim
        # (layer, key or value, slot, token, head, head size)
        self._key_values = torch.zeros(
            len(attentions), 2, slot_count, 0, *head_shape, dtype=decoder.dtype, device=device
        )
        if delta_nets:
            # (layer, current or saved, slot, ...)
            self._conv_states, self._matrices = (
                part.new_zeros(len(delta_nets), 2, slot_count, *part.shape[1:])
                for part in delta_net.create_zero_state(delta_nets[0], 1)
            )
            self._state_cache[0] = self._conv_states.movedim(0, 2), self._matrices.movedim(0, 2)
        self._batches: dict[BatchShape, StaticBatch] = {}
        self._graphs = GraphRunner(device)

    @property
    def _capacity(self) -> int:
        return self._key_values.shape[3]

    def _prepare_pass(self, input_tokens: dict[int, list[int]]) -> None:
        self._inputs = [
            SlotInput(index, len(self.slots[index].tokens), len(tokens))
            for index, tokens in input_tokens.items()
        ]
        self.max_sequence_length = max(
            cached_length + token_count for _, cached_length, token_count in self._inputs
        )
        if self.max_sequence_length >= self._capacity:  # the last position is reserved for padding rows
            self._grow_cache()

    def _grow_cache(self) -> None:
        self._batches, self._graphs = {}, GraphRunner(self.device)
        previous = self._key_values
        capacity = (self.max_sequence_length * 5 // 4 // CAPACITY_STEP + 1) * CAPACITY_STEP
        self._key_values = previous.new_zeros(*previous.shape[:3], capacity, *previous.shape[4:])
        self._key_values[:, :, :, : previous.shape[3]] = previous
        self._key_value_cache[0] = self._key_values.movedim(0, 2)

    def run_pass(
        self,
        forward: Callable[[Tensor, Tensor], Tensor],
        token_ids: list[int],
        positions: list[int],
        output_rows: list[int],
        adapter_enabled: bool,
    ) -> Tensor:
        """Return `forward(token_ids, position_ids)` at `output_rows`, for the pass that `extend` prepared."""
        shape = select_batch_shape(self._inputs, len(self.slots))
        if shape not in self._batches:
            self._batches[shape] = StaticBatch(shape, self._capacity, self.device)
        batch = self._batch = self._batches[shape]
        padded_rows = torch.from_numpy(batch.load_inputs(self._inputs, token_ids, positions)[output_rows])
        padded_rows = padded_rows.to(self.device, non_blocking=True)
        hidden_states = self._graphs.run_graph(
            (shape, adapter_enabled), lambda: forward(batch.token_ids[None], batch.position_ids[None])
        )
        return hidden_states[padded_rows]

    def attend(self, layer_index: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        batch = self._batch
        keys, values = self._key_values[self._storage_indices[layer_index]].flatten(1, 2)
        keys[batch.cache_rows], values[batch.cache_rows] = k, v

        # The query heads that share a key head become rows of one sequence, so each key is read once.
        group, group_size = batch.decode, q.shape[1] // k.shape[1]
        folded = q[group.rows].unflatten(1, (-1, group_size)).transpose(1, 2).flatten(0, 1)
        output = attention.apply_flash_attention(
            folded, keys, values, group.sequences.offsets * group_size, group.key_offsets,
            group_size, self._capacity, scale, group.key_counts, causal=False,
        )  # fmt: skip
        outputs = [output.unflatten(0, (-1, group_size)).transpose(1, 2).flatten(1, 2)]
        if batch.shape.prefill_rows:
            group = batch.prefill
            output = attention.apply_flash_attention(
                q[group.rows], keys, values, group.sequences.offsets, group.key_offsets,
                batch.shape.prefill_rows, self._capacity, scale, group.key_counts,
            )  # fmt: skip
            outputs.append(output)
        return concatenate_rows(outputs)

    def run_delta_net(self, module: Any, qkv: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        index = self._storage_indices[module.layer_idx]
        conv_states, matrices = self._conv_states[index, CURRENT], self._matrices[index, CURRENT]
        rows, sequences = self._batch.decode.rows, self._batch.decode.sequences
        output, (conv_state, _) = delta_net.apply_delta_rule(
            module, qkv[rows], decay[rows], beta[rows], (conv_states, matrices), sequences, decoding=True
        )
        conv_states.copy_(conv_state)
        outputs = [output]
        if self._batch.shape.prefill_rows:
            group = self._batch.prefill
            rows, slots = group.rows, group.slot_indices
            state = conv_states.index_select(0, slots), matrices.index_select(0, slots)
            output, state = delta_net.apply_delta_rule(
                module, qkv[rows], decay[rows], beta[rows], state, group.sequences
            )
            conv_states[slots], matrices[slots] = state
            outputs.append(output)
        return concatenate_rows(outputs)
