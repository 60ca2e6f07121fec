"""A cell that runs no model: a scripted policy on the held-out goals."""

from pathlib import Path

from pipeline import tables
from pipeline.agents.rollout import count_env_steps
from pipeline.methods.base import AnyMethod
from pipeline.methods.scripted import Scripted
from pipeline.records import Episode, TaskSpec
from pipeline.stages.job import StageJob
from pipeline.stages.setup import EnvSetup


def main(job: StageJob, setup: EnvSetup, method: AnyMethod, episodes: Path) -> None:
    assert isinstance(method, Scripted)
    with setup.open_env() as env:
        goals = method.evaluation.select_goals(env)
        results = [method.run_script(env, goal, setup.env.max_steps) for goal in goals]
        task_fields = {"split": method.evaluation.split, "restricted": method.restricted}
        provenance = job.create_provenance(
            method=method.get_spec(),
            task=TaskSpec.from_labels(env.get_labels() | task_fields),
            cost={"eval_env_steps": count_env_steps(results)},
            measures=env.get_measures(),
        )
    tables.write(episodes, Episode, results, provenance)
