"""Log-probabilities of target tokens, in memory that does not grow with tokens x vocabulary."""

from typing import Any

import torch
from torch import Tensor

from pipeline.model.optimized.linear import PackedLinear

MAX_LOGIT_COUNT = 2**24
# A GPU needs hundreds of rows per read of the head's weights, or memory bandwidth bounds the matmul.
MAX_GPU_LOGIT_COUNT = 2**27
CPU_BLOCK_ROWS = 8  # their float32 copies fit in the CPU cache


class _LogProbs(torch.autograd.Function):
    """The head is frozen, so each row's gradient is one vector, computed with its logits in the forward pass."""

    @staticmethod
    def forward(ctx: Any, hidden_states: Tensor, targets: Tensor, head: Any) -> Tensor:
        logit_count = MAX_LOGIT_COUNT if hidden_states.is_cpu else MAX_GPU_LOGIT_COUNT
        chunk_size = max(1, logit_count // len(head.weight))
        values, gradients = [], []
        for states, target_ids in zip(
            hidden_states.detach().split(chunk_size), targets.split(chunk_size), strict=True
        ):
            logits = head(states)
            block_size = CPU_BLOCK_ROWS if logits.is_cpu else chunk_size
            for block_logits, block_targets in zip(
                logits.split(block_size), target_ids[:, None].split(block_size), strict=True
            ):
                log_probs = block_logits.log_softmax(-1, dtype=torch.float32)
                values.append((value := log_probs.gather(1, block_targets))[:, 0])
                if ctx.needs_input_grad[0]:  # overwrite the logits with softmax - one_hot
                    block_logits.copy_(log_probs.exp_().scatter_(1, block_targets, value.expm1()))
            if ctx.needs_input_grad[0]:
                is_packed = isinstance(head.forward, PackedLinear)
                gradients.append(head.forward.backward(logits) if is_packed else logits @ head.weight)
        if gradients:
            ctx.save_for_backward(torch.cat(gradients))
        return torch.cat(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (gradients,) = ctx.saved_tensors
        return (-grad[:, None] * gradients).to(gradients.dtype), None, None


def compute_target_log_probs(hidden_states: Tensor, targets: list[int], head: Any) -> Tensor:
    return _LogProbs.apply(hidden_states, torch.tensor(targets, device=hidden_states.device), head)
