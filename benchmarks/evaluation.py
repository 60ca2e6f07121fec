"""Greedy evaluation of a trained cell."""

from collections.abc import Iterator
from typing import Any

from benchmarks.backend_comparison import build_generation_row, measure_both_backends, time_generation
from benchmarks.harness import Options, measure_as_job
from benchmarks.measure import Row
from benchmarks.workload import Workload
from pipeline.agents.context import RolloutContext


def create_episode_jobs(workload: Workload, context: RolloutContext, count: int) -> list[Any]:
    method = workload.method
    return [method.episode(context, goal) for goal in context.env.goals("validation")[:count]]


def run_benchmark(options: Options) -> Iterator[Row]:
    workload, goal_count = Workload(options).build_inputs(), 16 if options.quick else 100
    ours, batched = measure_both_backends(workload, create_episode_jobs, goal_count, with_adapter=True)
    yield build_generation_row("evaluation, batched generate", 2, workload, ours, batched)
    # At batch size 1 the rate does not depend on the number of episodes, so a few suffice.
    unbatched = measure_as_job(
        time_generation, workload, create_episode_jobs, 2 if options.quick else 6, True, 1
    )
    yield build_generation_row("evaluation, generate per step", 6, workload, ours, unbatched)
