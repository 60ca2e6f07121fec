"""Greedy evaluation of one cell on the held-out goals."""

from pathlib import Path

from pipeline import tables
from pipeline.agents.rollout import count_env_steps
from pipeline.experience.collection import Experience
from pipeline.methods.base import AnyMethod
from pipeline.records import Episode, Memory
from pipeline.stages.held_out import require_held_out
from pipeline.stages.job import StageJob
from pipeline.stages.model_runtime import ModelRuntime
from pipeline.stages.setup import ModelSetup


def main(
    job: StageJob,
    setup: ModelSetup,
    method: AnyMethod,
    training: Path | None,
    buffer: Path | None,
    episodes: Path,
) -> None:
    runtime, split = ModelRuntime(job, setup), method.evaluation.split
    goals = method.evaluation.select_goals(runtime.context.env)
    require_held_out(goals, split, [training, buffer])
    experience = Experience(buffer=tables.read(buffer, Memory) if buffer else [])
    results = method.evaluate(runtime.context, experience, goals)
    if [episode.goal for episode in results] != goals or any(episode.reward is None for episode in results):
        raise RuntimeError(
            f"{method.kind}: `evaluate` must return one episode with a reward per goal, in order"
        )
    provenance = runtime.create_provenance(
        [runtime.measure_cost("eval", env_steps=count_env_steps(results))],
        upstream=[training, buffer],
        method=method.get_spec(),
        split=split,
        restricted=method.restricted,
    )
    tables.write(episodes, Episode, results, provenance)
