"""WebShop's speed of opening, stepping and branching, on the real 1,000 products if data/webshop has them."""

import random
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import Row, build_threshold_row, run_in_subprocess
lazy from pipeline.envs.webshop import make  # lazy, so that time_open includes the import

DATA_DIRECTORY = Path("data/webshop")

type Script = tuple[str, list[str]]  # a goal and the expert's actions


def record_scripts(settings: dict[str, Any], episode_count: int) -> list[Script]:
    """Return scripts with distinct first queries, so that replaying them never hits the search cache."""
    env, scripts_by_query = make(**settings), {}
    for seed, goal in enumerate(env.goals("train")[:episode_count]):
        env.reset(options={"goal": goal})
        actions = []
        for action in env.generate_expert_actions(random.Random(seed)):
            actions.append(action)
            env.step(action)
        scripts_by_query[actions[0]] = goal, actions
    return list(scripts_by_query.values())


def time_open(settings: dict[str, Any]) -> float:
    start_time = time.perf_counter()
    env = make(**settings)
    env.reset(seed=0)
    env.step(f"search[{env.task}]")
    return time.perf_counter() - start_time


def measure_steps_per_second(settings: dict[str, Any], scripts: list[Script]) -> float:
    env = make(**settings)
    start_time = time.perf_counter()
    for goal, actions in scripts:
        env.reset(options={"goal": goal})
        for action in actions:
            terminated = env.step(action)[2]
        env.outcome()
        assert terminated, f"the expert's actions for {goal} did not end in a purchase"
    return sum(len(actions) for _, actions in scripts) / (time.perf_counter() - start_time)


def measure_branch_microseconds(settings: dict[str, Any], script: Script) -> float:
    env, (goal, actions) = make(**settings), script
    env.reset(options={"goal": goal})
    for action in actions[:-1]:
        env.step(action)
    return timeit.timeit(env.branch, number=100_000) * 10


def run_benchmark(quick: bool) -> Iterator[Row]:
    is_real = (DATA_DIRECTORY / "items_shuffle_1000.json").exists()
    source: dict[str, Any] = {"data_dir": DATA_DIRECTORY} if is_real else {"catalogue": "generated"}
    name = f"environment ({'real' if is_real else 'generated'})"
    for view in ("text", "compact"):
        settings = source | {"view": view}
        scripts, _ = run_in_subprocess(record_scripts, settings, 1000 if quick else 4000)
        rate, peak_mb = run_in_subprocess(measure_steps_per_second, settings, scripts)
        yield build_threshold_row(f"{name}: steps, {view} view", rate, "steps/s", peak_mb, minimum=5000)
    microseconds, peak_mb = run_in_subprocess(measure_branch_microseconds, settings, scripts[0])
    yield build_threshold_row(f"{name}: branch", microseconds, "us", peak_mb, maximum=20)
    seconds, peak_mb = sorted(run_in_subprocess(time_open, settings) for _ in range(3))[1]
    yield build_threshold_row(f"{name}: import, open and first search", seconds, "s", peak_mb, maximum=1)
