"""SIGKILL to the whole run, 20 times, at random moments of each kind of long job."""

import os
import random
import signal
import time

import pytest

from tests.workflow.project import Project, read_result_values

LONG_JOBS = {
    "checkpoint_seconds": 0,
    "models": {"tiny": {"batch_size": 1}},
    "demonstrations": {"shard_size": 96},
    "lifetime": {"episodes": 24},
    "methods": {
        "et": {"training": {"max_epochs": 40, "patience": 99}},
        "grpo_et": {
            "kind": "grpo",
            "start": "et",
            "iterations": 30,
            "goals": 1,
            "group_size": 4,
            "check_goals": 1,
        },
    },
}
RULES_BY_TARGET = {
    "experience/thoughts/0-96.parquet": "think",
    "et/N2/seed0/adapter": "train",
    "grpo_et/N2/seed0/adapter": "reinforce",
    "lifetime/hybrid/seed0/adapter": "live",
}


def list_checkpoint_mtimes(project, rule):
    paths = project.directory.glob(f"results/.store/unfinished/{rule}/*/checkpoint.pt")
    return [path.stat().st_mtime_ns for path in paths]


@pytest.mark.slow
def test_run_killed_twenty_times_equals_uninterrupted_run(tmp_path, llama_directory):
    reference, killed = (
        Project(tmp_path / name, llama_directory, **LONG_JOBS) for name in ("reference", "killed")
    )
    reference.run(*(f"results/mini/tiny/{target}" for target in RULES_BY_TARGET))
    rng = random.Random(0)
    for target, rule in RULES_BY_TARGET.items():
        for _ in range(5):
            previous_mtimes = list_checkpoint_mtimes(killed, rule)
            process = killed.start(f"results/mini/tiny/{target}")
            while list_checkpoint_mtimes(killed, rule) == previous_mtimes:
                assert process.poll() is None
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.1))
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            assert not (killed.results / target).exists()
        killed.run(f"results/mini/tiny/{target}")
    assert read_result_values(killed.results) == read_result_values(reference.results)
