"""Measurement in a separate process. This module has no slow imports, so start-up can be timed too."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

# One result: name, ratio, target, ours, unit and peak_mb; a comparison also has peer and peer_peak_mb.
type Row = dict[str, Any]


def get_peak_mb(who: int = resource.RUSAGE_SELF) -> float:
    return resource.getrusage(who).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure_seconds(function: Callable[..., object], *arguments: Any) -> float:
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def _call_with_peak_mb[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    return function(*arguments), get_peak_mb()


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Return the result and the peak memory in MB of a call in a process with empty caches."""
    # With "spawn", the child would inherit its parent's peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_call_with_peak_mb, function, *arguments).result()


def build_threshold_row(
    name: str, value: float, unit: str, peak_mb: float | None, *, minimum: float = 0, maximum: float = 0
) -> Row:
    """For a measurement without a peer. The ratio is >= 1 if `value` satisfies `minimum` or `maximum`."""
    ratio = value / minimum if minimum else maximum / value
    return {"name": name, "ratio": ratio, "target": 1, "ours": value, "unit": unit, "peak_mb": peak_mb}
