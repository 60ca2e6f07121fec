"""Attention over a prefix tree on a CPU, in blocks of queries that fit in the CPU cache.

Matmuls are faster than PyTorch's kernel, which skips masked keys only in blocks of 512 and has a slow backward.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pipeline.model.optimized.mixers import build_additive_mask, group_by_key_head

QUERY_BLOCK_SIZE = 128
MAX_SAVED_KEYS = 2048  # with more keys, the backward pass recomputes a block's weights, to bound memory


@dataclass
class QueryBlock:
    """Consecutive query rows, which may belong to different branches."""

    rows: slice
    spans: list[slice]  # the keys that any of the queries attends to
    mask: Tensor  # covers the last of those keys; the earlier ones are unmasked

    def gather_key_values(self, key_values: Tensor) -> tuple[Tensor, ...]:
        return torch.cat([key_values[:, span] for span in self.spans], 1).chunk(2)

    def compute_weights(self, queries: Tensor, keys: Tensor) -> Tensor:
        scores = queries.bmm(keys.mT)
        scores[..., keys.shape[1] - self.mask.shape[1] :].add_(self.mask)
        return scores.softmax(-1)


def split_query_blocks(subtree_ends: np.ndarray, group_size: int, dtype: torch.dtype) -> list[QueryBlock]:
    """Queries `i` to `subtree_ends[i] - 1` attend to key `i`. `group_size` query heads share a key head."""
    blocks = []
    for start in range(0, len(subtree_ends), QUERY_BLOCK_SIZE):
        end = min(start + QUERY_BLOCK_SIZE, len(subtree_ends))
        keys = np.flatnonzero(subtree_ends[:end] > start)
        runs = np.split(keys, np.flatnonzero(np.diff(keys) > 1) + 1)
        masked_keys = keys[(keys >= start) | (subtree_ends[keys] < end)]
        rows = np.arange(start, end).repeat(group_size)[:, None]
        mask = build_additive_mask(
            torch.from_numpy((rows < masked_keys) | (rows >= subtree_ends[masked_keys])), dtype
        )
        blocks.append(
            QueryBlock(slice(start, end), [slice(int(run[0]), int(run[-1]) + 1) for run in runs], mask)
        )
    return blocks


class BlockAttention(torch.autograd.Function):
    """Inputs and output are (tokens, heads, head size)."""

    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, blocks: list[QueryBlock], scale: float) -> Tensor:
        key_values = torch.cat([(k * scale).transpose(0, 1), v.transpose(0, 1)])
        output, saved = q.new_empty(q.shape), [key_values]
        for block in blocks:
            queries, result = (group_by_key_head(tensor[block.rows], k.shape[1]) for tensor in (q, output))
            queries = queries.flatten(1, 2)
            keys, values = block.gather_key_values(key_values)
            weights = block.compute_weights(queries, keys)
            result.copy_(weights.bmm(values).view(result.shape))
            saved += [
                queries,
                weights if q.requires_grad and keys.shape[1] <= MAX_SAVED_KEYS else q.new_empty(0),
            ]
        ctx.blocks, ctx.scale = blocks, scale
        ctx.save_for_backward(*saved)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        key_values, *saved = ctx.saved_tensors
        grad_q, grad_key_values = grad.new_empty(grad.shape), torch.zeros_like(key_values)
        grad_k, grad_v = grad_key_values.chunk(2)
        for block, queries, saved_weights in zip(ctx.blocks, saved[::2], saved[1::2], strict=True):
            grad_block, result = (
                group_by_key_head(tensor[block.rows], len(queries)) for tensor in (grad, grad_q)
            )
            grad_block = grad_block.flatten(1, 2)
            keys, values = block.gather_key_values(key_values)
            weights = saved_weights if saved_weights.numel() else block.compute_weights(queries, keys)
            grad_scores = torch._softmax_backward_data(grad_block.bmm(values.mT), weights, -1, weights.dtype)
            result.copy_(grad_scores.bmm(keys).view(result.shape))
            sizes = [span.stop - span.start for span in block.spans]
            for total, part in ((grad_k, grad_scores.mT.bmm(queries)), (grad_v, weights.mT.bmm(grad_block))):
                for span, span_grad in zip(block.spans, part.split_with_sizes(sizes, 1), strict=True):
                    total[:, span].add_(span_grad)
        return grad_q, grad_k.mul_(ctx.scale).transpose(0, 1), grad_v.transpose(0, 1), None, None
