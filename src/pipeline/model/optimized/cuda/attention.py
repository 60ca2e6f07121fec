"""Flash attention over packed sequences. It needs no mask, and no plan for each new shape."""

import torch
from torch import Tensor


def apply_flash_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    max_query_count: int,
    max_key_count: int,
    scale: float | None,
    key_counts: Tensor | None = None,
    causal: bool = True,
) -> Tensor:
    """`q`, `k`, `v` and the output are (tokens, heads, head size). Offsets are int32, one more than the sequences.

    Sequence `i` has `key_counts[i]` keys from `key_offsets[i]`, by default up to the next offset. With `causal`,
    its last query is aligned with its last key. Output rows past `query_offsets[-1]` are undefined.
    """
    # The operator behind torch.nn.attention.varlen, whose wrapper takes key counts only in recent versions.
    # max_query_count=1 would select a decoding kernel that assumes one query in every sequence.
    return torch.ops.aten._flash_attention_forward(
        q, k, v, query_offsets, key_offsets, max(2, max_query_count), max_key_count,
        dropout_p=0.0, is_causal=causal, return_debug_mask=False, scale=scale, seqused_k=key_counts,
    )[0]  # fmt: skip
