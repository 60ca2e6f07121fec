import shutil
from collections import Counter
from functools import partial

import pytest

from tests.cluster.runs import run_snakemake
from tests.cluster.slurm import read_finished_jobs, run_one_node_slurm
from tests.workflow.project import read_result_values

REVISION = "0" * 40
STUDY = {
    "models": {"tiny": {"path": "tests/tiny", "revision": REVISION}},
    "studies": {"scaling": ["et"], "lifetime": ["hybrid"]},
    "modes": {"hybrid": {"control": None}},
}
GPU_CELL = "mini/tiny/act/N0/seed0"
TARGETS = ["results/scaling_curve.html", "results/lifetime.html"]


@pytest.mark.slow
def test_offline_slurm_run_equals_local_run(tmp_path, llama_directory):
    # The model has a hub name and is only in the hub's cache, as it is after a login node fetched it.
    shutil.copytree(llama_directory, tmp_path / "hub/models--tests--tiny/snapshots" / REVISION)
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    # The profile as it is, but for this node's one core, its lack of an accounting database, and quicker polling.
    options = "--workflow-profile slurm --max-threads 1 --local-cores 1"
    options += " --slurm-status-command squeue --slurm-init-seconds-before-status-checks 2"
    with run_one_node_slurm(tmp_path / "slurm") as slurm:
        run_on_slurm = partial(run_snakemake, tmp_path / "remote", config=STUDY, env=offline | slurm)
        run_on_slurm(*TARGETS, *options.split(), "--resources", "gpu=0")
        jobs = read_finished_jobs(tmp_path / "slurm")
        # The node's GPU is only a device file, so a job that is given it must stop.
        run_on_slurm(f"results/{GPU_CELL}/episodes.parquet", *options.split(), "--retries", "0", fails=True)
    run_snakemake(tmp_path / "local", *TARGETS, "--cores", "1", config=STUDY, env=offline)

    assert Counter((job["JobState"], job["TimeLimit"], job["Tres"].split(",")[1]) for job in jobs) == {
        ("FAILED", "240", "mem=32000M"): 1,  # a shard of thoughts
        ("COMPLETED", "240", "mem=62.50G"): 1,  # the same again, with twice the memory
        ("COMPLETED", "240", "mem=32000M"): 2,  # the other shard, and the evaluation
        ("COMPLETED", "1440", "mem=62.50G"): 2,  # the training, and the lifetime
    }
    assert (tmp_path / "slurm/gpus.txt").read_text().split() == ["0"]
    assert "this job was given gpu=1" in (tmp_path / f"remote/logs/{GPU_CELL}/evaluate.log").read_text()

    expected = read_result_values(tmp_path / "local/results")
    assert expected.keys() >= {"summary.parquet", "lifetime_summary.parquet"}
    assert read_result_values(tmp_path / "remote/results") == expected
