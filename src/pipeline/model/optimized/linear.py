"""Faster forwards for frozen linear layers and their LoRA adapters, with the same results."""

import warnings
from abc import ABC, abstractmethod
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from peft.tuners.lora import LoraLayer
from torch import Tensor, nn

# Below float32's rounding of a typical weight.
MAX_FLOAT16_ERROR = 2.0**-24
TYPICAL_ROW_COUNT = 256  # oneDNN selects its weight layout for this many input rows


class PackedLinear(ABC):
    """A matmul with frozen weights, which are concatenated and converted once to a CPU kernel's layout."""

    def __init__(self, *weights: Tensor) -> None:
        self.weights = [weight.detach() for weight in weights]

    @abstractmethod
    def pack_matrix(self, weight: Tensor) -> Any: ...

    @abstractmethod
    def multiply(self, x: Tensor, packed: Any) -> Tensor: ...

    @cached_property
    def _packed_weight(self) -> Any:
        return self.pack_matrix(torch.cat(self.weights))

    @cached_property
    def _packed_transpose(self) -> Any:
        return self.pack_matrix(torch.cat(self.weights).T.contiguous())

    def __call__(self, x: Tensor) -> Tensor:
        needs_grad = x.requires_grad and torch.is_grad_enabled()
        return _PackedMatmul.apply(x, self) if needs_grad else self.multiply(x, self._packed_weight)

    def backward(self, grad: Tensor) -> Tensor:
        return self.multiply(grad, self._packed_transpose)


class PlainLinear(PackedLinear):
    """The fallback for a CPU without either kernel below."""

    def pack_matrix(self, weight: Tensor) -> Any:
        return weight

    def multiply(self, x: Tensor, packed: Any) -> Tensor:
        return F.linear(x, packed)

    def backward(self, grad: Tensor) -> Tensor:
        return grad @ self._packed_weight


class Float16Linear(PackedLinear):
    """A float32 matmul that reads its weights as float16, through FBGEMM.

    Checkpoints hold 16-bit weights, so this is lossless, and CPU decoding is bound by memory bandwidth.
    """

    def pack_matrix(self, weight: Tensor) -> Any:
        with warnings.catch_warnings(action="ignore"):
            return torch.ops.quantized.linear_prepack_fp16(weight, None)

    def multiply(self, x: Tensor, packed: Any) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, packed)


class OneDnnLinear(PackedLinear):
    """A bfloat16 matmul through oneDNN, which would otherwise reorder the weights on every call."""

    def pack_matrix(self, weight: Tensor) -> Any:
        return torch.ops.mkldnn._reorder_linear_weight(weight, TYPICAL_ROW_COUNT)

    def multiply(self, x: Tensor, packed: Any) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")


def pack_weight(weight: Tensor) -> PackedLinear | None:
    """Return the fastest exact matmul with `weight` on this CPU, or None if that is PyTorch's default."""
    if weight.device.type != "cpu":
        return None
    if weight.dtype == torch.bfloat16:
        supported = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return OneDnnLinear(weight) if supported else None
    lossless = (
        weight.dtype == torch.float32
        and "fbgemm" in torch.backends.quantized.supported_engines
        and all(
            bool((rows.half().float() - rows).abs_().max() <= MAX_FLOAT16_ERROR) for rows in weight.split(256)
        )
    )
    return Float16Linear(weight) if lossless else None


class _PackedMatmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weights: PackedLinear) -> Tensor:
        ctx.weights = weights
        return weights(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.weights.backward(grad), None


def apply_lora_layer(
    layer: Any, base: Any, lora_a: Tensor, lora_b: Tensor, scale: float, x: Tensor
) -> Tensor:
    if layer._disable_adapters:
        return base(x)
    rows = x.flatten(0, -2)
    y, projected = base(rows), rows @ lora_a.to(x.dtype).T
    # Add in place, unless `y` is a view, as bitsandbytes returns: autograd forbids modifying that.
    add = torch.addmm if y._is_view() else Tensor.addmm_
    return add(y, projected, lora_b.to(x.dtype).T, alpha=scale).unflatten(0, x.shape[:-1])


def patch_linear_layers(hf_model: Any) -> None:
    for module in hf_model.modules():
        frozen = type(module) is nn.Linear and module.bias is None and not module.weight.requires_grad
        if frozen and (packed := pack_weight(module.weight)):
            module.forward = packed
    for module in hf_model.modules():
        if isinstance(module, LoraLayer):
            lora_a, lora_b = module.lora_A["default"].weight, module.lora_B["default"].weight
            module.forward = partial(
                apply_lora_layer, module, module.base_layer.forward, lora_a, lora_b, module.scaling["default"]
            )
