"""`python -m benchmarks.gpu` at tiny shapes."""

import json
import subprocess
import sys

import pytest
import torch

from benchmarks.gpu import evaluation, training
from benchmarks.gpu.measurement import Measurement
from benchmarks.gpu.workload import FULL, TINY, build_branched_batch, build_et_batch
from tests.support import ROOT

BLOCKED_MODULES = ["gymnasium", "pydantic", "polars", "snakemake", "datasets", "bitsandbytes", "trl", "vllm"]


def test_script_needs_only_model_libraries_and_marks_missing_peers():
    code = f"import sys; sys.modules |= dict.fromkeys({BLOCKED_MODULES}); "
    code += "from benchmarks.gpu.__main__ import main; main()"
    process = subprocess.run([sys.executable, "-c", code, "--tiny"], cwd=ROOT, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    _, *rows = map(json.loads, process.stdout.splitlines())
    assert {row["peer"] for row in rows if row.get("agrees")} == {"generate", "ours without"}
    not_run = [row for row in rows if row["status"] == "not run"]
    assert {row["peer"] for row in not_run} == {"vLLM", "TRL", "TRL, tuned"}
    assert not any("ratio" in row for row in not_run)


def test_training_agrees_with_trl_only_on_equal_batches():
    pytest.importorskip("trl")
    batches = [build_et_batch(TINY, seed) for seed in range(2)]
    ours = training.measure_training(TINY, batches, training.train_with_ours)
    peer = training.measure_training(
        TINY, batches, lambda *arguments: training.train_with_trl(*arguments, tuned=True)
    )
    assert training.compare_outputs(ours, peer)["agrees"]
    losses, gradient = peer.outputs
    assert not training.compare_outputs(ours, Measurement(1, 1, None, (losses, torch.roll(gradient, 1))))[
        "agrees"
    ]


def test_evaluation_check_rejects_replies_to_other_prompts():
    ours, corrupted = evaluation.measure_ours(TINY), evaluation.measure_ours(TINY)
    for episode in corrupted.outputs:
        episode.tokens = [
            token if weight else 2 for token, weight in zip(episode.tokens, episode.weights, strict=True)
        ]
    assert not evaluation.compare_outputs(TINY, ours, corrupted)["agrees"]


@pytest.mark.parametrize("build_batch", [build_et_batch, build_branched_batch])
def test_workload_lengths_vary_and_fit_window(build_batch):
    lengths = [len(example.tokens) for seed in range(3) for example in build_batch(FULL, seed)]
    assert len(set(lengths)) > 0.9 * len(lengths)
    assert max(lengths) <= FULL.window
