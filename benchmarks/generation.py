"""Generation of self-distilled thoughts and of sampled alternative actions."""

from collections.abc import Iterator
from typing import Any

from benchmarks.backend_comparison import build_generation_row, measure_both_backends
from benchmarks.harness import Options
from benchmarks.measure import Row
from benchmarks.workload import Workload
from pipeline.agents.context import RolloutContext
from pipeline.experience.branches import collect_branches
from pipeline.experience.thoughts import generate_thoughts


def create_thought_jobs(workload: Workload, context: RolloutContext, count: int) -> list[Any]:
    episodes = workload.load_experience(count).demonstrations
    return [generate_thoughts(context, workload.config.thoughts, episode) for episode in episodes]


def create_branch_jobs(workload: Workload, context: RolloutContext, count: int) -> list[Any]:
    episodes = workload.load_experience(count).demonstrations
    return [collect_branches(context, workload.config.rollouts, episode) for episode in episodes]


def run_benchmark(options: Options) -> Iterator[Row]:
    workload = Workload(options).build_inputs()
    for name, create_jobs, count in (
        ("thoughts", create_thought_jobs, 8 if options.quick else 32),
        ("alternatives", create_branch_jobs, 4 if options.quick else 16),
    ):
        ours, peer = measure_both_backends(workload, create_jobs, count, with_adapter=False)
        yield build_generation_row(name, 2, workload, ours, peer)
