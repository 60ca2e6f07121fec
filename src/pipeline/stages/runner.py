"""Runs one job: its log, its GPUs and processes, and the commit of its outputs to the store."""

import ctypes
import errno
import gc
import importlib
import json
import logging
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

lazy from pydantic import validate_call

from pipeline.common.errors import InputError
from pipeline.common.hashes import FileHasher
from pipeline.stages.gpu_locks import acquire_gpus
from pipeline.stages.job import JobRequest, StageJob
from pipeline.stages.links import ResultLinks
from pipeline.stages.versions import STAGES
lazy from pipeline.agents.rollout import EnvError
lazy from pipeline.model.generation.requests import GenerationError

logger = logging.getLogger("pipeline")
# On import it warns of a missing CPU kernel, which `load_hf_model` turns off anyway.
logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
QUIET_ENVIRONMENT = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "TOKENIZERS_PARALLELISM": "false"}


def keep_freed_memory() -> None:
    """By default glibc returns every large tensor to the kernel, and the next one pays for fresh pages."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)


def format_error_hint(error: BaseException) -> str | None:
    """Return a message for an error that the user can fix, or None for a bug."""
    text = str(error)
    if isinstance(error, InputError):
        return text
    error_numbers = {getattr(cause, "errno", None) for cause in (error, error.__context__)}
    if "No space left" in text or error_numbers & {errno.ENOSPC, errno.EDQUOT}:
        return "the disk is full: free some space, as `experience-tuning clean` does, and run again"
    if isinstance(error, GenerationError | EnvError):
        return f"{text}; run again to resume from the finished episodes"
    if isinstance(error, MemoryError) or "out of memory" in text or "can't allocate memory" in text:
        return (
            "out of memory: lower `training.tokens_per_pass`, `agent.window` or the model's `batch_size`, "
            "or set `training.gradient_checkpointing: true` or the model's `quantization: nf4`"
        )
    return None


def _get_log_path(job: StageJob) -> Path:
    return job.store.results_directory.parent / "logs" / job.spec.name / f"{job.spec.rule}.log"


def _start_log(job: StageJob) -> None:
    """Snakemake's log path must contain the fingerprint, so it becomes a symlink to the documented one."""
    path, declared_path = _get_log_path(job), Path(job.request.log)
    for directory in (path.parent, declared_path.parent):
        directory.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"")
    declared_path.unlink(missing_ok=True)
    declared_path.symlink_to(path.resolve().relative_to(declared_path.parent.resolve(), walk_up=True))


@contextmanager
def _log_errors(job: StageJob) -> Iterator[None]:
    """The log file always gets the traceback; the terminal only if there is no hint."""
    console, log_file = logging.StreamHandler(), logging.FileHandler(_get_log_path(job), encoding="utf-8")
    for handler in (console, log_file):  # bm25s sets its own logger to DEBUG
        handler.setLevel(logging.INFO)
    prefix = f"[{job.spec.rule} {job.spec.name}]"
    logging.basicConfig(format=f"{prefix} %(message)s", handlers=[console, log_file])
    logger.setLevel(logging.INFO)
    try:
        yield
    except Exception as error:
        if hint := format_error_hint(error):
            print(f"{prefix} error: {hint}", file=sys.stderr)
            logging.root.removeHandler(console)
        logger.exception("error: %s", hint or error)
        sys.exit(1)


def _call_stage(job: StageJob) -> None:
    keep_freed_memory()
    os.environ |= QUIET_ENVIRONMENT
    module_name, _, function_name = STAGES[job.spec.rule][0].partition(":")
    # The libraries' objects live as long as the process, so scanning them for garbage only costs time.
    gc.disable()
    stage = getattr(importlib.import_module(f"pipeline.stages.{module_name}"), function_name or "main")
    gc.freeze()
    gc.enable()
    outputs = {name: job.output_directory / path for name, path in job.spec.outputs.items()}
    job.ready_time = time.time()
    validate_call(config={"arbitrary_types_allowed": True})(stage)(job, **job.spec.arguments, **outputs)
    start_time = job.request.start_time
    logger.info(
        "done in %.1f s, %.1f s of it to start", time.time() - start_time, job.ready_time - start_time
    )


def _launch_processes(job: StageJob) -> None:
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={job.spec.process_count}"]
    rendezvous = ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    worker = ["-m", "pipeline.stages.runner", json.dumps(asdict(job.request))]
    if exit_code := subprocess.call([*launcher, *rendezvous, *worker]):
        sys.exit(exit_code)


def _list_changed_inputs(job: StageJob) -> list[str]:
    hasher = FileHasher()
    return [
        path
        for path, digest in job.spec.input_hashes.items()
        if os.path.exists(path) and hasher.hash_file(Path(path)) != digest
    ]


@contextmanager
def _require_unchanged_inputs(job: StageJob) -> Iterator[None]:
    """Otherwise a result would be stored under the fingerprint of other inputs."""
    if changed := _list_changed_inputs(job):
        raise InputError(f"{changed[0]}: changed after this run was planned; run again")
    try:
        yield
    finally:
        # Python files were imported at the start, so editing one cannot affect this job.
        if changed := [path for path in _list_changed_inputs(job) if not path.endswith(".py")]:
            job.checkpoint_path.unlink(missing_ok=True)
    if changed:
        raise InputError(f"{changed[0]}: changed while this job was reading it; run again")


def _build_entry(job: StageJob) -> None:
    shutil.rmtree(job.output_directory, ignore_errors=True)
    job.output_directory.mkdir(parents=True)
    with _require_unchanged_inputs(job), acquire_gpus(job.request.gpu_count):
        (_launch_processes if job.spec.process_count > 1 else _call_stage)(job)
    job.store.commit(job.spec, job.output_directory)
    job.checkpoint_path.unlink(missing_ok=True)
    if not any(job.work_directory.iterdir()):  # a damaged checkpoint stays until `clean`
        job.work_directory.rmdir()
    ResultLinks(job.store).link_if_new(job.spec.entry_id)


def run_job(request: JobRequest) -> None:
    job = StageJob(request)
    with job.store.lock_job(job.spec.entry_id):
        if job.spec.force or not job.store.is_complete(job.spec.entry_id):
            _start_log(job)
            with _log_errors(job):
                _build_entry(job)
        Path(request.marker).parent.mkdir(parents=True, exist_ok=True)
        Path(request.marker).touch()


if __name__ == "__main__":
    # One of the processes that `_launch_processes` starts.
    with _log_errors(worker_job := StageJob(JobRequest(**json.loads(sys.argv[1])))):
        _call_stage(worker_job)
