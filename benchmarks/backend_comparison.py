"""Times the same generation jobs on LLMEngine and on transformers' `generate`."""

from collections.abc import Callable
from typing import Any

from benchmarks.harness import Measurement, build_comparison_row, measure_as_job
from benchmarks.measure import Row, measure_seconds
from benchmarks.peers import Generate, Recorded, compute_agreement
from benchmarks.workload import Workload
from pipeline.agents.context import RolloutContext
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.generation.requests import Request, request_completion
from pipeline.model.language_model import LanguageModel

type JobFactory = Callable[[Workload, RolloutContext, int], list[Any]]


def time_generation(
    workload: Workload, create_jobs: JobFactory, count: int, with_adapter: bool, peer_batch_size: int | None
) -> Measurement:
    """Use `generate` if `peer_batch_size` is set, and LLMEngine otherwise."""
    context, hf_model = workload.create_context(), workload.load_model(with_adapter)
    backend: Any
    if peer_batch_size:
        merged_model = hf_model.merge_and_unload() if with_adapter else hf_model
        backend = Generate(merged_model, context.tokenizer, peer_batch_size)
    else:
        backend = LLMEngine(LanguageModel(hf_model, context.tokenizer), workload.model_settings.batch_size)
    backend.run([request_completion(Request(list(range(10, 50)), 4))])  # warm-up
    context.backend = recorder = Recorded(backend)
    seconds = measure_seconds(context.run, create_jobs(workload, context, count))
    return Measurement(seconds, sum(map(len, recorder.replies.values())), recorder.replies)


def measure_both_backends(
    workload: Workload, create_jobs: JobFactory, count: int, with_adapter: bool
) -> list[Measurement]:
    """Return the measurements of LLMEngine and of batched `generate`."""
    return [
        measure_as_job(time_generation, workload, create_jobs, count, with_adapter, peer_batch_size)
        for peer_batch_size in (None, workload.model_settings.batch_size)
    ]


def build_generation_row(
    name: str, target: float, workload: Workload, ours: Measurement, peer: Measurement
) -> Row:
    row = build_comparison_row(name, target, "generated tokens/s", ours, peer)
    return row | {"agreement": compute_agreement(ours.output, peer.output, workload.dtype)}
