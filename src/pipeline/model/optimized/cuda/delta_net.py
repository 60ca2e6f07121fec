"""Gated DeltaNet's convolution and recurrence over packed sequences, through flash-linear-attention (fla).

fla is imported on use, since it belongs to the optional `gpu` extra.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

CONV_CHUNK_SIZE = 64  # tokens per program of fla's convolution kernel


@dataclass
class PackedSequences:
    offsets: Tensor  # (sequences + 1,): each sequence's first row, then the end of the last
    conv_chunks: Tensor  # (chunks, 2): see list_conv_chunks


def list_conv_chunks(lengths: list[int]) -> list[tuple[int, int]]:
    """Return (sequence index, chunk index) pairs. fla would derive them on the GPU, and synchronize."""
    return [
        (sequence_index, chunk_index)
        for sequence_index, length in enumerate(lengths)
        for chunk_index in range(-(-length // CONV_CHUNK_SIZE))
    ]


def create_zero_state(module: Any, sequence_count: int) -> tuple[Tensor, Tensor]:
    """Return the convolution state and the recurrent state of empty sequences."""
    weight = module.conv1d.weight
    matrix_shape = (sequence_count, module.num_v_heads, module.head_k_dim, module.head_v_dim)
    return (
        weight.new_zeros(sequence_count, module.conv_dim, module.conv_kernel_size),
        weight.new_zeros(matrix_shape, dtype=torch.float32),
    )


def apply_delta_rule(
    module: Any,
    qkv: Tensor,
    decay: Tensor,
    beta: Tensor,
    state: tuple[Tensor, Tensor],
    sequences: PackedSequences,
    decoding: bool = False,
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """Return the (tokens, heads, head size) output and each sequence's final state, given its initial `state`.

    `qkv`, `decay` and `beta` are the outputs of the layer's projections. An empty sequence keeps its state.
    `decoding` selects the token-by-token kernel, which updates the recurrent state in place.
    """
    from fla.modules.causal_conv1d import causal_conv1d
    from fla.ops.gated_delta_rule.chunk import chunk_gated_delta_rule
    from fla.ops.gated_delta_rule.fused_recurrent import fused_recurrent_gated_delta_rule_fwd

    convolved, conv_state = causal_conv1d(
        qkv[None],
        module.conv1d.weight[:, 0],
        initial_state=state[0],
        output_final_state=True,
        activation="silu",
        cu_seqlens=sequences.offsets,
        chunk_indices=sequences.conv_chunks,
    )
    q, k, v = (part.contiguous() for part in convolved.split([module.key_dim] * 2 + [module.value_dim], -1))
    arguments = {
        "q": q.unflatten(-1, (-1, module.head_k_dim)),
        "k": k.unflatten(-1, (-1, module.head_k_dim)),
        "v": v.unflatten(-1, (-1, module.head_v_dim)),
        "g": decay[None],
        "beta": beta[None],
        "A_log": module.A_log,
        "dt_bias": module.dt_bias,
        "scale": module.head_k_dim**-0.5,
        "initial_state": state[1],
        "output_final_state": True,
        "use_qk_l2norm_in_kernel": True,
        "use_beta_sigmoid_in_kernel": True,
        "cu_seqlens": sequences.offsets,
    }
    if decoding:
        output, matrix = fused_recurrent_gated_delta_rule_fwd(**arguments, inplace_final_state=True)
    else:
        output, matrix = chunk_gated_delta_rule(
            **arguments, use_gate_in_kernel=True, use_graph=torch.is_inference_mode_enabled()
        )
    return output.squeeze(0), (conv_state, matrix)
