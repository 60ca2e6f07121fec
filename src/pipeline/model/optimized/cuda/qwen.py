"""Replaces Qwen3.5's DeltaNet, normalization and SwiGLU forwards with flash-linear-attention's fused kernels."""

from functools import partial
from typing import Any

import torch
from torch import Tensor


def _apply_delta_net(module: Any, hidden_states: Tensor, *, layout: Any, **_: Any) -> Tensor:
    from fla.modules.norm.fused_norm_gate import rms_norm_gated

    x = hidden_states.squeeze(0)
    output = layout.run_delta_net(module, module.in_proj_qkv(x), module.in_proj_a(x), module.in_proj_b(x))
    gate = module.in_proj_z(x).view_as(output)
    output = rms_norm_gated(output, gate, module.norm.weight, None, eps=module.norm.variance_epsilon)
    return module.out_proj(output.view(1, len(x), -1))


def _apply_mlp(module: Any, x: Tensor) -> Tensor:
    from fla.modules.activations import swiglu

    return module.down_proj(swiglu(module.gate_proj(x), module.up_proj(x)))


def _apply_layer_norm(weight: Tensor, epsilon: float, x: Tensor) -> Tensor:
    from fla.modules.norm.layernorm import rms_norm

    return rms_norm(x, weight, None, eps=epsilon)


def _apply_head_norm(weight: Tensor, epsilon: float, x: Tensor) -> Tensor:
    """For rows this short, fla would compile and tune another kernel for each range of token counts."""
    return torch.rms_norm(x.float(), weight.shape, weight, epsilon).to(x.dtype)


def patch_qwen_layers(decoder: Any) -> None:
    for layer in decoder.layers:
        layer.mlp.forward = partial(_apply_mlp, layer.mlp)
        norms = dict.fromkeys([layer.input_layernorm, layer.post_attention_layernorm], _apply_layer_norm)
        if hasattr(layer, "linear_attn"):
            layer.linear_attn.forward = partial(_apply_delta_net, layer.linear_attn)
        else:
            norms |= dict.fromkeys([layer.self_attn.q_norm, layer.self_attn.k_norm], _apply_head_norm)
        for norm, function in norms.items():
            # The stored weight is an offset from 1, and the sum needs float32.
            norm.forward = partial(function, 1 + norm.weight.detach().float(), norm.eps)
