"""Divides a machine's cores among model jobs."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class ThreadPolicy:
    configured_count: int | None  # the config's `threads`
    core_count: int
    gpu_count: int

    def _divide_cores(self, core_count: int) -> int:
        # Two jobs side by side use the cores better than one, which waits on Python and on memory.
        return self.configured_count or max(1, core_count // max(2, self.gpu_count))

    @property
    def reserved_count(self) -> int:
        """The threads that a job asks Snakemake for."""
        return self._divide_cores(self.core_count)

    def count_torch_threads(self, wildcards: object, threads: int) -> int:
        """Follow a profile's `set-threads`. `--cores` above the real number must not oversubscribe them."""
        if threads != self.reserved_count and not self.configured_count:
            return threads
        return self._divide_cores(min(self.core_count, os.process_cpu_count() or 1))
