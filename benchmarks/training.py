"""`et` training, compared with TRL's SFTTrainer and with the machine's matrix multiplication rate."""

import tempfile
import time
from collections.abc import Iterator
from itertools import batched

import torch

from benchmarks.harness import Measurement, Options, build_comparison_row, measure_as_job
from benchmarks.measure import Row
from benchmarks.workload import Workload
from pipeline.model.language_model import LanguageModel
from pipeline.model.optimized.linear import pack_weight
from pipeline.model.settings import TrainingSettings
from pipeline.model.tokenization.stream import Example
from pipeline.model.training.trainer import Trainer
lazy from benchmarks.trl_peer import train_with_trl

type Batches = list[list[Example]]  # of equal size; the first is a warm-up

SETTINGS = TrainingSettings(lr=1e-4)


def split_full_batches(examples: list[Example], batch_size: int) -> Batches:
    return [list(batch) for batch in batched(examples, batch_size, strict=False) if len(batch) == batch_size]


def count_timed_tokens(batches: Batches) -> int:
    return sum(len(example.tokens) for batch in batches[1:] for example in batch)


def time_trainer(workload: Workload, batches: Batches) -> Measurement:
    trainer = Trainer(LanguageModel(workload.load_model(), workload.load_tokenizer()), SETTINGS)
    updates = [trainer.step(batch, "benchmark") for batch in batches]
    seconds = sum(update.seconds for update in updates[1:])
    return Measurement(seconds, count_timed_tokens(batches), [update.loss for update in updates])


def time_trl(workload: Workload, batches: Batches) -> Measurement:
    with tempfile.TemporaryDirectory() as output_directory:
        seconds, losses = train_with_trl(
            workload.load_model(), workload.load_tokenizer().hf, batches, SETTINGS.lr, output_directory
        )
    return Measurement(seconds, count_timed_tokens(batches), losses)


def estimate_upper_bound(workload: Workload, token_count: int) -> Measurement:
    """Count only the frozen layers' forward and backward products, at the best measured FLOP rate."""
    modules = workload.load_model(with_adapter=False).base_model.modules()
    weights = [module.weight for module in modules if isinstance(module, torch.nn.Linear)]
    largest_weight = max(weights, key=torch.numel)
    inputs, flops_per_second = largest_weight.new_empty(1024, largest_weight.shape[1]).normal_(), 0.0
    for multiply in filter(None, [lambda x: x @ largest_weight.T, pack_weight(largest_weight)]):
        for _ in range(30):
            start_time = time.perf_counter()
            multiply(inputs)[0, 0].item()
            seconds = time.perf_counter() - start_time
            flops_per_second = max(flops_per_second, 2 * len(inputs) * largest_weight.numel() / seconds)
    return Measurement(4 * sum(map(torch.numel, weights)) * token_count / flops_per_second, token_count)


def compare_with_trl(
    name: str, target: float, workload: Workload, batches: Batches
) -> tuple[Row, Measurement]:
    """Return the comparison and the pipeline's measurement. Raise if the losses differ."""
    ours, peer = (measure_as_job(function, workload, batches) for function in (time_trainer, time_trl))
    rtol, atol = (2e-3, 1e-3) if workload.dtype == torch.float32 else (5e-2, 2e-2)
    torch.testing.assert_close(ours.output, peer.output, rtol=rtol, atol=atol)
    return build_comparison_row(name, target, "example tokens/s", ours, peer), ours


def run_benchmark(options: Options) -> Iterator[Row]:
    workload = Workload(options).build_inputs()
    context, experience = workload.create_context(), workload.load_experience(8 if options.quick else 32)
    examples = [
        example
        for episode in experience.demonstrations
        for example in workload.method.examples(context, experience, episode)
    ]
    row, ours = compare_with_trl("et training", 2, workload, split_full_batches(examples, 2))
    yield row
    upper_bound = measure_as_job(estimate_upper_bound, workload, ours.token_count)
    yield build_comparison_row(
        "et training, fraction of the upper bound", 0.5, row["unit"], ours, upper_bound
    )
