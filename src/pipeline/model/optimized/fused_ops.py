"""A Llama layer's operations on (tokens, features), with backward passes that save and read fewer tensors.

Each bypasses autograd when no gradient is required: in decoding, its overhead equals the operation's cost.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.model.optimized.linear import PackedLinear


class _LoraLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, base: PackedLinear, lora_a: Tensor, lora_b: Tensor) -> Tensor:
        ctx.base = base
        ctx.save_for_backward(x, projected := x.mm(lora_a), lora_a, lora_b)
        return base(x).addmm_(projected, lora_b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor, Tensor]:
        x, projected, lora_a, lora_b = ctx.saved_tensors
        grad_projected = grad.mm(lora_b.T)
        grad_x = ctx.base.backward(grad).addmm_(grad_projected, lora_a.T) if ctx.needs_input_grad[0] else None
        return grad_x, None, grad_projected.T.mm(x).T, grad.T.mm(projected).T


def apply_lora_linear(x: Tensor, base: PackedLinear, lora_a: Tensor, lora_b: Tensor) -> Tensor:
    """Return `base(x) + x @ lora_a @ lora_b`, where `base` is frozen."""
    return (
        _LoraLinear.apply(x, base, lora_a, lora_b)
        if torch.is_grad_enabled()
        else base(x).addmm_(x.mm(lora_a), lora_b)
    )


class _RmsNorm(torch.autograd.Function):
    """PyTorch has no CPU kernel for RMSNorm, but weight normalisation has the same gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        norm = torch.linalg.vector_norm(x, dim=1, keepdim=True, dtype=torch.float32)
        norm = norm.square_().add_(x.shape[1] * epsilon).sqrt_()
        ctx.save_for_backward(x, weight, norm)
        return (x * (x.shape[1] ** 0.5 / norm).to(x.dtype)).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        x, weight, norm = ctx.saved_tensors
        gain = x.new_full(norm.shape, x.shape[1] ** 0.5)
        grad_x, _ = torch.ops.aten._weight_norm_interface_backward(grad * weight, x, gain, norm, 0)
        return grad_x, None, None


def apply_rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """RMSNorm with a frozen weight."""
    if x.requires_grad:
        return _RmsNorm.apply(x, weight, epsilon)
    return torch.rms_norm(x, weight.shape, weight, epsilon)


class _SwiGlu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        gate, up = x.chunk(2, 1)
        derivatives = x.new_empty(len(x), 2, gate.shape[1])
        gate_derivative, up_derivative = derivatives.unbind(1)
        torch.ops.aten.silu_backward(up, gate, grad_input=gate_derivative)
        ctx.save_for_backward(derivatives)
        return torch.ops.aten.silu(gate, out=up_derivative) * up

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (derivatives,) = ctx.saved_tensors
        return (derivatives * grad[:, None]).flatten(1)


def apply_swiglu(x: Tensor) -> Tensor:
    """SwiGLU: the first half of the features gates the second."""
    if x.requires_grad:
        return _SwiGlu.apply(x)
    gate, up = x.chunk(2, 1)
    return F.silu(gate).mul_(up)
