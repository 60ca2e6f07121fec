"""A Llama decoder for a CPU that dispatches a quarter of the stock model's operators.

In a small model, Python overhead and elementwise operators take as long as the matmuls.
"""

from itertools import chain
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.model.optimized.fused_ops import apply_lora_linear, apply_rms_norm, apply_swiglu
from pipeline.model.optimized.linear import PackedLinear, PlainLinear
from pipeline.model.optimized.mixers import Layout

ROW_MULTIPLE = 8


class FusedProjection:
    """Linear layers with the same input, and their adapters, concatenated into one."""

    def __init__(self, *layers: Any) -> None:
        self.layers = layers
        weights = [layer.weight for layer in layers]
        linear_class, *other_classes = {type(getattr(layer, "base_layer", layer).forward) for layer in layers}
        self.base = (
            linear_class if issubclass(linear_class, PackedLinear) and not other_classes else PlainLinear
        )(*weights)
        self.adapter: tuple[Tensor, Tensor] | None = None

    def load_adapter_weights(self) -> None:
        self.adapter = None
        if hasattr(first := self.layers[0], "lora_A") and not first.disable_adapters:
            lora_a = torch.cat([layer.lora_A["default"].weight for layer in self.layers])
            lora_b = torch.block_diag(
                *(layer.lora_B["default"].weight * layer.scaling["default"] for layer in self.layers)
            )
            self.adapter = lora_a.to(first.weight.dtype).T, lora_b.to(first.weight.dtype).T

    def __call__(self, x: Tensor) -> Tensor:
        return apply_lora_linear(x, self.base, *self.adapter) if self.adapter else self.base(x)


class FusedLlama:
    def __init__(self, decoder: Any) -> None:
        self.decoder = decoder
        self.layers = [
            (
                FusedProjection(layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj),
                FusedProjection(layer.self_attn.o_proj),
                FusedProjection(layer.mlp.gate_proj, layer.mlp.up_proj),
                FusedProjection(layer.mlp.down_proj),
            )
            for layer in decoder.layers
        ]
        self.norms = [
            (layer.input_layernorm.weight, layer.post_attention_layernorm.weight) for layer in decoder.layers
        ]
        self.version: int | None = None

    @staticmethod
    def supports_decoder(decoder: Any) -> bool:
        linears = [layer for layer in decoder.modules() if isinstance(layer, nn.Linear)]
        has_plain_linears = all(type(layer) is nn.Linear and layer.bias is None for layer in linears)
        is_llama = decoder.config.model_type == "llama" and decoder.config.hidden_act == "silu"
        return is_llama and has_plain_linears and decoder.device.type == "cpu"

    def __call__(
        self, token_ids: Tensor, position_ids: Tensor, layout: Layout, rows: list[int], version: int
    ) -> Tensor:
        # Weights loaded with gradients enabled belong to one autograd graph, so they cannot be reused.
        if version != self.version or torch.is_grad_enabled():
            for projection in chain.from_iterable(self.layers):
                projection.load_adapter_weights()
            self.version = None if torch.is_grad_enabled() else version
        config = self.decoder.config
        head_count, key_head_count, head_size = (
            config.num_attention_heads,
            config.num_key_value_heads,
            config.head_dim,
        )
        epsilon = config.rms_norm_eps
        token_count = token_ids.shape[1]
        # oneDNN compiles a kernel for each new shape, which takes longer than a few padding rows.
        padding = -token_count % ROW_MULTIPLE if token_count > ROW_MULTIPLE else 0
        x = self.decoder.embed_tokens(F.pad(token_ids[0], (0, padding)))
        cos, sin = (table[0, :, None] for table in self.decoder.rotary_emb(x, position_ids))
        sin[..., : head_size // 2] *= -1

        for index, ((qkv_proj, o_proj, gate_up_proj, down_proj), norms) in enumerate(
            zip(self.layers, self.norms, strict=True)
        ):
            projected = qkv_proj(apply_rms_norm(x, norms[0], epsilon)).view(len(x), -1, head_size)[
                :token_count
            ]
            qk, v = projected.split_with_sizes((head_count + key_head_count, key_head_count), 1)
            q, k = (
                (qk * cos)
                .addcmul_(qk.roll(head_size // 2, -1), sin)
                .split_with_sizes((head_count, key_head_count), 1)
            )
            attended = layout.attend(index, q, k, v, None).flatten(1)
            if index == len(self.layers) - 1:
                x, attended = x[rows], attended[rows]
                if not rows:
                    return x
            elif padding:
                attended = F.pad(attended, (0, 0, 0, padding))
            x = o_proj(attended).add_(x)
            x = down_proj(apply_swiglu(gate_up_proj(apply_rms_norm(x, norms[1], epsilon)))).add_(x)
        return self.decoder.norm(x)
