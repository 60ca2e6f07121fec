"""LoRA layers on a GPU, with the adapter's weights cast to the model's dtype once per update."""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from pipeline.model.optimized.linear import apply_lora_layer


class CastAdapters:
    """The copies keep their addresses, so CUDA graphs stay valid after an update."""

    def __init__(self, decoder: Any) -> None:
        self._weights: list[Tensor] = []
        self._copies: list[Tensor] = []
        self._version: int | None = None
        for layer in decoder.modules():
            if isinstance(layer, LoraLayer):
                weights = [layer.lora_A["default"].weight, layer.lora_B["default"].weight]
                copies = [torch.empty_like(weight, dtype=decoder.dtype) for weight in weights]
                layer.forward = partial(self._apply_layer, layer, weights, copies)
                self._weights += weights
                self._copies += copies

    @torch.no_grad()
    def refresh_copies(self, version: int) -> None:
        if self._weights and version != self._version:
            torch._foreach_copy_(self._copies, self._weights)
        self._version = version

    @staticmethod
    def _apply_layer(layer: Any, weights: list[Tensor], copies: list[Tensor], x: Tensor) -> Tensor:
        lora_a, lora_b = weights if torch.is_grad_enabled() else copies
        return apply_lora_layer(layer, layer.base_layer.forward, lora_a, lora_b, layer.scaling["default"], x)
