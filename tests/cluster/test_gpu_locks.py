import os
import subprocess
import sys
from contextlib import ExitStack

import pytest

from pipeline.common.errors import InputError
from pipeline.stages.gpu_locks import VISIBLE_DEVICES_VARIABLE, acquire_gpus

LOCK_HOLDER_SCRIPT = """
import os, sys
from pipeline.stages.gpu_locks import VISIBLE_DEVICES_VARIABLE, acquire_gpus
with acquire_gpus(int(sys.argv[1])):
    print(os.environ[VISIBLE_DEVICES_VARIABLE], flush=True)
    sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def three_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(VISIBLE_DEVICES_VARIABLE, "3,5,6")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)


@pytest.fixture
def start_job():
    with ExitStack() as jobs:

        def start(count):
            command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, str(count)]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            jobs.enter_context(process)
            jobs.callback(process.kill)
            return process

        yield start


def read_acquired_gpus(process):
    return process.stdout.readline().strip().split(",")


def test_jobs_get_disjoint_gpus_and_a_killed_job_releases_its_locks(start_job, monkeypatch):
    # As when Snakemake itself runs inside one allocation of three GPUs.
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    two_gpu_job, one_gpu_job = start_job(2), start_job(1)
    pair, single = read_acquired_gpus(two_gpu_job), read_acquired_gpus(one_gpu_job)
    assert (len(pair), sorted(pair + single)) == (2, ["3", "5", "6"])

    sleep_calls = []

    def kill_job_on_sleep(seconds):
        sleep_calls.append(seconds)
        one_gpu_job.kill()
        one_gpu_job.wait()

    monkeypatch.setattr("pipeline.stages.gpu_locks.time", type("Clock", (), {"sleep": kill_job_on_sleep}))
    with acquire_gpus(1):
        assert (len(sleep_calls), [os.environ[VISIBLE_DEVICES_VARIABLE]]) == (1, single)


def test_too_few_visible_gpus_raise_input_error():
    with pytest.raises(InputError, match="needs 4 GPUs and 3 are visible"), acquire_gpus(4):
        pass
