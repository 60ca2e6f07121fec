"""Gives each job on a machine its own GPUs. Snakemake counts GPUs, but does not assign them."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.common.errors import InputError

VISIBLE_DEVICES_VARIABLE = "CUDA_VISIBLE_DEVICES"


def list_visible_gpus() -> list[str]:
    if VISIBLE_DEVICES_VARIABLE in os.environ:
        return os.environ[VISIBLE_DEVICES_VARIABLE].replace(",", " ").split()
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    with suppress(FileNotFoundError):
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    return []


@contextmanager
def acquire_gpus(gpu_count: int) -> Iterator[None]:
    """Wait for `gpu_count` free GPUs and make only those visible, unless Slurm has already done so."""
    if not gpu_count or ("SLURM_JOB_ID" in os.environ and len(list_visible_gpus()) == gpu_count):
        yield
        return
    if len(visible_gpus := list_visible_gpus()) < gpu_count:
        raise InputError(
            f"this job needs {gpu_count} GPUs and {len(visible_gpus)} are visible; lower `training.processes`"
        )
    lock_directory = Path(".snakemake", "gpu_locks", socket.gethostname())
    lock_directory.mkdir(parents=True, exist_ok=True)
    while True:
        with ExitStack() as locks:
            acquired_gpus: list[str] = []
            for gpu in visible_gpus:
                if len(acquired_gpus) < gpu_count:
                    with suppress(Timeout):
                        locks.enter_context(FileLock(lock_directory / gpu, blocking=False))
                        acquired_gpus.append(gpu)
            if len(acquired_gpus) == gpu_count:
                os.environ[VISIBLE_DEVICES_VARIABLE] = ",".join(acquired_gpus)
                yield
                return
        time.sleep(1)
