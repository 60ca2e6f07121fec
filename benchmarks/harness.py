"""The model benchmarks' options, and measuring each implementation in a separate process."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.measure import Row, run_in_subprocess
from pipeline.common.settings import merge_configs
from pipeline.stages.fork_server import HUGE_PAGES
from pipeline.stages.runner import keep_freed_memory
from pipeline.study.config import Config, load_config
from pipeline.study.config_files import read_layer

ROOT = Path(__file__).parents[1]


@dataclass
class Options:
    quick: bool
    configfile: Path | None
    overrides: list[str]  # KEY=VALUE

    def load_config(self) -> Config:
        config_files = [self.configfile] if self.configfile else []
        pairs = (override.split("=", 1) for override in self.overrides)
        layers = [read_layer(path).values for path in config_files]
        layers.append({key: yaml.safe_load(value) for key, value in pairs})
        return load_config(merge_configs(*layers), config_files)

    def run_snakemake(self, *targets: str) -> str:
        """Build `targets` in the current directory, and return Snakemake's output."""
        command = [sys.executable, "-m", "snakemake", *targets, "-s", str(ROOT / "Snakefile")]
        command += ["--configfile", str(self.configfile)] if self.configfile else []
        command += ["--config", *self.overrides] if self.overrides else []
        process = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if process.returncode:
            raise RuntimeError(f"snakemake exited with status {process.returncode}:\n{process.stdout}")
        return process.stdout


@dataclass
class Measurement:
    seconds: float
    token_count: int
    output: Any = None  # for checking that two implementations agree
    peak_mb: float = 0


def _call_with_job_allocator[T](function: Callable[..., T], *arguments: Any) -> T:
    keep_freed_memory()  # for the peer too
    return function(*arguments)


def run_as_job[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Like `run_in_subprocess`, with the allocator settings of a workflow job."""
    os.environ |= HUGE_PAGES | {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TRANSFORMERS_VERBOSITY": "error"}
    return run_in_subprocess(_call_with_job_allocator, function, *arguments)


def measure_as_job(function: Callable[..., Measurement], *arguments: Any) -> Measurement:
    measurement, measurement.peak_mb = run_as_job(function, *arguments)
    return measurement


def build_comparison_row(name: str, target: float, unit: str, ours: Measurement, peer: Measurement) -> Row:
    rate, peer_rate = ours.token_count / ours.seconds, peer.token_count / peer.seconds
    row = {"name": name, "ratio": rate / peer_rate, "target": target, "ours": rate, "peer": peer_rate}
    return row | {"unit": unit, "peak_mb": ours.peak_mb, "peer_peak_mb": peer.peak_mb}
