"""Lets a transformers model run many sequences packed into one row of tokens, without padding.

Only attention and Gated DeltaNet layers mix tokens. Both delegate to a `Layout`, which has each
sequence's rows and its cached or shared prefix.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import AttentionInterface

from pipeline.common.errors import InputError

ATTENTION_IMPLEMENTATION = "pipeline_layout"
# Within these bounds, matmuls are faster than PyTorch's CPU kernel. In bfloat16, MAX_MATMUL_KEYS does not apply.
MIN_MATMUL_QUERIES, MAX_MATMUL_KEYS = 8, 2048

# A DeltaNet layer's state for a batch of sequences: the convolution's last inputs, and the state matrix.
RecurrentState = tuple[Tensor, Tensor]
Recurrence = Callable[[Tensor, RecurrentState | None], tuple[Tensor, RecurrentState]]


class Layout(Protocol):
    max_sequence_length: int

    def attend(self, layer_index: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
        """Inputs and output are (tokens, heads, head size)."""

    def run_recurrence(self, layer_index: int, inputs: Tensor, recurrence: Recurrence) -> Tensor:
        """Run `recurrence` over each sequence's rows of `inputs`, starting from that sequence's state."""


def _apply_attention(
    module: Any, q: Tensor, k: Tensor, v: Tensor, mask: None, *, layout: Layout, **kwargs: Any
) -> tuple[Tensor, None]:
    if layout.max_sequence_length > (
        sliding_window := kwargs.get("sliding_window") or layout.max_sequence_length
    ):
        raise InputError(
            f"a sequence has {layout.max_sequence_length} tokens, but this model attends within {sliding_window} "
            f"tokens: set agent.window <= {sliding_window}"
        )
    q, k, v = (part[0].transpose(0, 1) for part in (q, k, v))
    return layout.attend(module.layer_idx, q, k, v, kwargs.get("scaling"))[None], None


AttentionInterface.register(ATTENTION_IMPLEMENTATION, _apply_attention)


def build_additive_mask(masked: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(masked, dtype=dtype).masked_fill_(masked, -torch.inf)


def group_by_key_head(x: Tensor, key_head_count: int) -> Tensor:
    """Return a view of (..., tokens, heads, size) as (..., key heads, tokens, group, size)."""
    return x.unflatten(-2, (key_head_count, -1)).transpose(-4, -3)


def build_causal_mask(positions: Tensor, key_count: int, dtype: torch.dtype) -> Tensor:
    """Return an additive mask in which each query attends to the keys up to its index in `positions`."""
    return build_additive_mask(torch.arange(key_count, device=positions.device) > positions[..., None], dtype)


def apply_grouped_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Attention with the query heads that share a key head folded into rows, so that keys are read once.

    `q` and the output are (batch, queries, heads, size); `k` and `v` are (batch, key heads, keys, size).
    `mask` has a row for each query and each head of a group, the heads varying fastest.
    """
    batch_size, query_count, head_count, head_size = q.shape
    folded = group_by_key_head(q, k.shape[1]).flatten(2, 3)
    if (
        q.is_cpu
        and query_count >= MIN_MATMUL_QUERIES
        and (k.shape[2] <= MAX_MATMUL_KEYS or q.dtype == torch.bfloat16)
    ):
        scores = torch.baddbmm(
            mask.expand(batch_size, k.shape[1], -1, -1).flatten(0, 1),
            folded.flatten(0, 1),
            k.flatten(0, 1).mT,
            alpha=scale or head_size**-0.5,
        )
        output = scores.softmax(-1).bmm(v.flatten(0, 1))
    else:
        output = F.scaled_dot_product_attention(folded, k, v, mask, scale=scale)
    return (
        output.view(batch_size, k.shape[1], query_count, -1, output.shape[-1])
        .transpose(1, 2)
        .reshape(batch_size, query_count, head_count, -1)
    )


def _apply_delta_rule(
    module: Any, inputs: Tensor, state: RecurrentState | None
) -> tuple[Tensor, RecurrentState]:
    # These resolve to flash-linear-attention's kernels where that is installed.
    from transformers.models.qwen3_5 import modeling_qwen3_5 as qwen

    qkv, b, a = inputs.split([module.conv_dim, module.num_v_heads, module.num_v_heads], dim=-1)
    history_length = module.conv_kernel_size - 1
    qkv = F.pad(qkv.mT, (history_length, 0)) if state is None else torch.cat([state[0], qkv.mT], dim=-1)
    convolved = F.silu(F.conv1d(qkv, module.conv1d.weight, groups=module.conv_dim)).mT
    q, k, v = convolved.split([module.key_dim, module.key_dim, module.value_dim], dim=-1)
    repeats = module.num_v_heads // module.num_k_heads
    q, k = (part.unflatten(-1, (-1, module.head_k_dim)).repeat_interleave(repeats, dim=2) for part in (q, k))
    decoding = inputs.shape[1] == 1 and not torch.is_grad_enabled()
    kernel = qwen.torch_recurrent_gated_delta_rule if decoding else qwen.torch_chunk_gated_delta_rule
    output, matrix = kernel(
        q,
        k,
        v.unflatten(-1, (-1, module.head_v_dim)),
        g=-module.A_log.float().exp() * F.softplus(a.float() + module.dt_bias),
        beta=b.sigmoid(),
        initial_state=None if state is None else state[1],
        output_final_state=True,
        use_qk_l2norm_in_kernel=True,
    )
    return output, (qkv[..., -history_length:], matrix)


def _apply_delta_net(module: Any, hidden_states: Tensor, *, layout: Layout, **_: Any) -> Tensor:
    x = hidden_states[0]
    inputs = torch.cat([module.in_proj_qkv(x), module.in_proj_b(x), module.in_proj_a(x)], dim=-1)
    output = layout.run_recurrence(module.layer_idx, inputs, partial(_apply_delta_rule, module))
    gated = module.norm(
        output.reshape(-1, module.head_v_dim), module.in_proj_z(x).view(-1, module.head_v_dim)
    )
    return module.out_proj(gated.view(1, len(x), -1))


def _compute_rotary_embedding(module: Any, x: Tensor, position_ids: Tensor) -> tuple[Tensor, Tensor]:
    """Use float64 angles: in float32, adjacent positions become indistinguishable at large offsets."""
    angles = position_ids.flatten(0, -2)[:1, :, None].double() * module.inv_freq.double()
    cos, sin = (module.attention_scaling * table.repeat(1, 1, 2) for table in (angles.cos(), angles.sin()))
    return cos.to(x.dtype), sin.to(x.dtype)


def is_delta_net(module: nn.Module) -> bool:
    return hasattr(module, "in_proj_qkv") and hasattr(module, "A_log")


def is_rotary(module: nn.Module) -> bool:
    return hasattr(module, "inv_freq") and getattr(module, "rope_type", None) in ("default", "llama3", "yarn")


def patch_token_mixers(hf_model: Any) -> None:
    hf_model.config._attn_implementation = ATTENTION_IMPLEMENTATION
    for module in hf_model.modules():
        if is_delta_net(module):
            module.forward = partial(_apply_delta_net, module)
        elif is_rotary(module):
            module.forward = partial(_compute_rotary_embedding, module)
