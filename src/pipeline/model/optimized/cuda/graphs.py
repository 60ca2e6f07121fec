"""Captures a function's kernels as a CUDA graph, and replays them with one launch."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor


class GraphRunner:
    """The graphs share one memory pool, so a result is valid only until the next call."""

    def __init__(self, device: torch.device) -> None:
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        self._pool = torch.cuda.graph_pool_handle()
        self._stream = torch.cuda.Stream(device)

    def run_graph(self, key: Hashable, function: Callable[[], Tensor]) -> Tensor:
        """Functions with equal `key` must run the same kernels on the same addresses."""
        if key in self._graphs:
            graph, output = self._graphs[key]
            graph.replay()
            return output
        # The eager call compiles and tunes the kernels. Capturing executes nothing, so state is updated once.
        eager_output = function()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            self._graphs[key] = graph, function()
        return eager_output
