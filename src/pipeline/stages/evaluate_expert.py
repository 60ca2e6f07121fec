"""The scripted expert on the evaluation goals. It knows the target, so its score is an upper bound."""

from pathlib import Path

from pipeline import tables
from pipeline.envs.base import Evaluation
from pipeline.experience.demonstrations import run_expert_episode
from pipeline.records import Episode, MethodSpec, TaskSpec
from pipeline.stages.job import StageJob
from pipeline.stages.setup import EnvSetup


def main(job: StageJob, setup: EnvSetup, evaluation: Evaluation, episodes: Path) -> None:
    with setup.open_env() as env:
        results = [
            run_expert_episode(env, goal, setup.env.max_steps) for goal in evaluation.select_goals(env)
        ]
        task = TaskSpec.from_labels(env.get_labels() | {"split": evaluation.split})
    provenance = job.create_provenance(method=MethodSpec(kind="expert", family="expert"), task=task)
    tables.write(episodes, Episode, results, provenance)
