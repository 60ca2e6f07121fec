"""A working directory in which a user runs the miniature study."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq
import yaml

from pipeline import tables
from pipeline.common.settings import merge_configs
from pipeline.records import Update

ROOT = Path(__file__).parents[2]
MINIATURE = yaml.safe_load((Path(__file__).parent / "miniature.yaml").read_text())


class Project:
    def __init__(self, directory, model_directory, **overrides):
        directory.mkdir(exist_ok=True)
        self.directory, self.results = directory, directory / "results/mini/tiny"
        self.config = merge_configs(
            MINIATURE, {"models": {"tiny": {"path": str(model_directory)}}}, overrides
        )
        self.environment = {}

    def build_command(self, *arguments, **overrides):
        (self.directory / "study.yaml").write_text(yaml.safe_dump(merge_configs(self.config, overrides)))
        options = ["-s", ROOT / "Snakefile", "--configfile", "study.yaml"]
        return [sys.executable, "-m", "snakemake", *arguments, *options]

    def run_command(self, command, fails=False):
        """Return all that it printed."""
        process = subprocess.run(
            command,
            cwd=self.directory,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1800,
        )
        assert bool(process.returncode) == fails, process.stdout
        return process.stdout

    def run(self, *arguments, fails=False, **overrides):
        return self.run_command(self.build_command(*arguments, **overrides), fails)

    def start(self, *arguments, **overrides):
        """Run in the background, in a process group of its own."""
        command = self.build_command(*arguments, **overrides)
        environment = os.environ | self.environment
        return subprocess.Popen(
            command, cwd=self.directory, env=environment, start_new_session=True, stderr=subprocess.DEVNULL
        )

    def list_planned_jobs(self, *targets, **overrides):
        return parse_model_jobs(self.run("--dry-run", *targets, **overrides))


def parse_model_jobs(output):
    """Return "RULE NAME" of each job under the model's directory that Snakemake printed."""
    jobs = re.findall(
        r"^ +output: (?:\w+/)?results/\.store/(\w+)/\w+/\w+/tiny/(\S+)\.done", output, re.MULTILINE
    )
    return {f"{rule} {name}" for rule, name in jobs}


def read_updates(path):
    """Without their timings."""
    return [replace(update, seconds=0) for update in tables.read(path, Update)]


def read_result_values(directory):
    """Return the fingerprint and rows of every visible table, without timings, and every adapter's bytes."""
    values = {}
    for path in directory.rglob("*"):
        name = path.relative_to(directory)
        if name.parts[0] == ".store" or "data" in name.parts:
            continue
        if path.suffix == ".parquet":
            table = pq.read_table(path)
            table = table.drop_columns([column for column in table.column_names if "seconds" in column])
            values[str(name)] = tables.read_provenance(path).fingerprint, table.to_pylist()
        elif path.suffix == ".safetensors":
            values[str(name)] = path.read_bytes()
    return values


@contextmanager
def request_failure(project):
    """Inside it, the jobs of tests/workflow/interruptible.py raise."""
    (project.directory / "fail").touch()
    yield
    (project.directory / "fail").unlink()


@contextmanager
def start_hanging_run(project, *arguments, **overrides):
    """Yield a run that has reached a job of tests/workflow/interruptible.py, or has ended without one."""
    hang, hanging = project.directory / "hang", project.directory / "hanging"
    hang.touch()
    hanging.unlink(missing_ok=True)
    process = project.start(*arguments, **overrides)
    try:
        while process.poll() is None and not hanging.exists():
            time.sleep(0.05)
        yield process
    finally:
        hang.unlink()
        process.wait()
