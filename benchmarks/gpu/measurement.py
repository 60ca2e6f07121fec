"""What one side of a comparison reports."""

import time
from dataclasses import dataclass
from typing import Any

import torch


@dataclass
class Measurement:
    seconds: float
    token_count: int
    peak_gib: float | None
    outputs: Any


def read_clock() -> float:
    """Return the time in seconds, after the GPU has finished its queued work."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def get_peak_gib() -> float | None:
    return torch.cuda.max_memory_allocated() / 2**30 if torch.cuda.is_available() else None


def build_row(
    name: str, peer_name: str, target: float | None, ours: Measurement, peer: Measurement | None
) -> dict[str, Any]:
    """`peer` is None if it is not installed."""
    row = {
        "name": name,
        "peer": peer_name,
        "status": "measured" if peer else "not run",
        "target": target,
        "tokens_per_second": ours.token_count / ours.seconds,
        "peak_gib": ours.peak_gib,
    }
    if peer:
        row |= {
            "peer_tokens_per_second": peer.token_count / peer.seconds,
            "peer_peak_gib": peer.peak_gib,
            "ratio": peer.seconds / ours.seconds,
        }
    return row
