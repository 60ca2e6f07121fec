"""Refuses, before any model runs, a study that asks for more goals or demonstrations than exist."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from pipeline.common.errors import InputError
from pipeline.study.cell_jobs import CellPlanner
from pipeline.study.fingerprints import PlannedJob
lazy from pipeline.importers import read_episodes

MODEL_RULES = (
    "think",
    "explore",
    "reflect",
    "rationalize",
    "train",
    "reinforce",
    "distil",
    "evaluate",
    "live",
)


@cache
def _count_recorded_trajectories(planner: CellPlanner, env_name: str) -> int | None:
    """Return an upper bound that needs no prepared environment, or None if there is none."""
    source = planner.config.demonstrations.source
    if not source:
        return planner.config.get_env(env_name).count_expert_trajectories()
    if source.startswith("hf:"):  # counting would download it
        return None
    episodes = read_episodes(source)
    return len(
        {(episode.goal, episode.task, *(turn.action for turn in episode.turns)) for episode in episodes}
    )


def _plan_data_check(planner: CellPlanner, env_name: str, jobs: list[PlannedJob]) -> PlannedJob:
    config = planner.config
    n = max(job.spec.key["n"] or 0 for job in jobs)
    if n and (available := _count_recorded_trajectories(planner, env_name)) is not None and available < n:
        source = config.demonstrations.source or f"envs.{env_name}"
        raise InputError(
            f"N = {n} needs as many distinct trajectories, and {source} has {available}; lower `n`"
        )
    evaluations, modes = {}, {}
    for job in jobs:
        name = job.spec.key["method"]
        if job.spec.rule == "live":
            modes[name] = config.get_mode(name)
        elif job.spec.rule == "evaluate":
            evaluations[name] = config.get_method(name).evaluation
    demonstrations = planner.list_demonstration_files(env_name, n, with_validation=bool(modes))
    arguments: dict[str, Any] = {
        "setup": planner.get_env_setup(env_name),
        "experience_source": {"n": n, "files": {"demonstrations": demonstrations} if n else {}},
        "evaluations": list(evaluations.values()),
        "modes": list(modes.values()),
        "probe_split": config.evaluation.split,
    }
    return planner.builder.build_job("check_data", env_name, arguments, {})


def plan_data_checks(planner: CellPlanner, pending_jobs: Iterable[PlannedJob]) -> list[PlannedJob]:
    """Return a job per environment that checks what `pending_jobs` will need."""
    jobs_by_env = defaultdict(list)
    for job in pending_jobs:
        if job.spec.rule in MODEL_RULES:
            jobs_by_env[job.spec.key["env"]].append(job)
    return [_plan_data_check(planner, env_name, jobs) for env_name, jobs in jobs_by_env.items()]
