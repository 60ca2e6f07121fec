"""Data-parallel gradients on two CPU processes. The test runs this file as the worker script."""

import subprocess
import sys
from pathlib import Path

import torch
from accelerate import PartialState

from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.trainer import Trainer
from tests.support import ROOT, flatten_gradients, generate_random_tokens, load_language_model

EXAMPLES = [
    Example.completion(generate_random_tokens(20 + seed, seed), generate_random_tokens(1 + 3 * seed, -seed))
    for seed in range(5)
]


def run_backward(model_directory):
    """Return the gradient, and the number of tokens that this process computed."""
    model, token_counts = load_language_model(model_directory), []
    compute_hidden_states = model.compute_hidden_states

    def record_token_count(tokens, *arguments):
        token_counts.append(len(tokens))
        return compute_hidden_states(tokens, *arguments)

    model.compute_hidden_states = record_token_count
    Trainer(model, TrainingSettings()).backward(EXAMPLES)
    return flatten_gradients(model.hf_model), sum(token_counts)


def test_two_processes_split_tokens_and_all_reduce_gradient(llama_directory, tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    script = ["-m", "tests.model.test_processes", llama_directory, tmp_path]
    subprocess.run([*launcher, *rendezvous, *script], cwd=ROOT, check=True)
    expected_gradient, expected_token_count = run_backward(llama_directory)
    gradients, token_counts = zip(*(torch.load(tmp_path / str(rank)) for rank in (0, 1)), strict=True)
    torch.testing.assert_close(gradients[0], expected_gradient, rtol=1e-4, atol=1e-6)
    assert torch.equal(*gradients)
    assert sum(token_counts) == expected_token_count and min(token_counts) > 0


if __name__ == "__main__":
    rank = PartialState(cpu=True).process_index
    torch.save(run_backward(Path(sys.argv[1])), Path(sys.argv[2], str(rank)))
