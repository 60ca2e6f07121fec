"""Plain PyTorch versions of the GPU path's kernels, so that its indexing and caching can be tested on a CPU.

Output rows that the real kernels leave undefined are NaN here.
"""

import sys
from itertools import pairwise
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from transformers.models.qwen3_5.modeling_qwen3_5 import torch_recurrent_gated_delta_rule


def apply_flash_attention(
    q, k, v, query_offsets, key_offsets, max_query_count, max_key_count, scale, key_counts=None, causal=True
):
    output = torch.full_like(q, torch.nan)
    key_counts = key_offsets.diff() if key_counts is None else key_counts
    for index, (start, end) in enumerate(pairwise(query_offsets.tolist())):
        key_count = int(key_counts[index])
        assert end - start <= max_query_count and key_count <= max_key_count
        if start < end:
            key_rows = slice(int(key_offsets[index]), int(key_offsets[index]) + key_count)
            mask = torch.ones(end - start, key_count, dtype=torch.bool).tril(key_count - (end - start))
            inputs = (rows.transpose(0, 1) for rows in (q[start:end], k[key_rows], v[key_rows]))
            attended = F.scaled_dot_product_attention(
                *inputs, mask if causal else None, scale=scale, enable_gqa=True
            )
            output[start:end] = attended.transpose(0, 1)
    return output


def causal_conv1d(x, weight, *, initial_state, output_final_state, activation, cu_seqlens, chunk_indices):
    output, final_states = torch.full_like(x, torch.nan), []
    for index, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        history = torch.cat([initial_state[index], x[0, start:end].T], 1)
        final_states.append(history[:, -weight.shape[1] :])
        convolved = F.silu(F.conv1d(history, weight[:, None], groups=len(weight))).T[1:]
        for chunk_index in chunk_indices[chunk_indices[:, 0] == index, 1].tolist():
            rows = slice(64 * chunk_index, 64 * (chunk_index + 1))
            output[0, start:end][rows] = convolved[rows]
    return output, torch.stack(final_states)


def gated_delta_rule(
    q, k, v, g, beta, A_log, dt_bias, initial_state, cu_seqlens, inplace_final_state=False, **_
):
    output, final_states = torch.full_like(v, torch.nan), list(initial_state.split(1))
    g, beta = -A_log.exp() * F.softplus(g + dt_bias), beta.sigmoid()
    for index, (start, end) in enumerate(pairwise(cu_seqlens.tolist())):
        if start < end:
            output[:, start:end], final_states[index] = torch_recurrent_gated_delta_rule(
                *(rows[:, start:end] for rows in (q, k, v, g, beta)),
                initial_state=final_states[index],
                output_final_state=True,
                use_qk_l2norm_in_kernel=True,
            )
    final_state = torch.cat(final_states)
    return output, initial_state.copy_(final_state) if inplace_final_state else final_state


def rms_norm(x, weight, bias, eps):
    return F.rms_norm(x, weight.shape, weight, eps)


FLA_MODULES = {
    "fla.modules.activations": SimpleNamespace(swiglu=lambda gate, up: F.silu(gate) * up),
    "fla.modules.causal_conv1d": SimpleNamespace(causal_conv1d=causal_conv1d),
    "fla.modules.norm.layernorm": SimpleNamespace(rms_norm=rms_norm),
    "fla.modules.norm.fused_norm_gate": SimpleNamespace(
        rms_norm_gated=lambda x, gate, weight, bias, eps: rms_norm(x, weight, bias, eps) * F.silu(gate)
    ),
    "fla.ops.gated_delta_rule.chunk": SimpleNamespace(chunk_gated_delta_rule=gated_delta_rule),
    "fla.ops.gated_delta_rule.fused_recurrent": SimpleNamespace(
        fused_recurrent_gated_delta_rule_fwd=gated_delta_rule
    ),
}


def install_reference_kernels(monkeypatch):
    for name, module in FLA_MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    eager_runner = SimpleNamespace(run_graph=lambda key, function: function())
    for name, value in {
        "support.has_flash_attention": lambda decoder: True,
        "support.has_fla": lambda: True,
        "attention.apply_flash_attention": apply_flash_attention,
        "graph_cache.GraphRunner": lambda device: eager_runner,
    }.items():
        monkeypatch.setattr(f"pipeline.model.optimized.cuda.{name}", value)
