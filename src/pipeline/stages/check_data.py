"""Checks that the goals and demonstrations which later jobs need exist, before any of them runs a model."""

from pipeline.envs.base import Evaluation
from pipeline.lifetimes.base import AnyMode
from pipeline.lifetimes.goals import select_lifetime_goals, select_unused_goals
from pipeline.stages.experience_source import ExperienceSource
from pipeline.stages.job import StageJob
from pipeline.stages.setup import EnvSetup


def main(
    job: StageJob,
    setup: EnvSetup,
    experience_source: ExperienceSource,
    evaluations: list[Evaluation],
    modes: list[AnyMode],
    probe_split: str,
) -> None:
    """Each call raises InputError if there are too few."""
    experience = experience_source.load().experience
    with setup.open_env() as env:
        for evaluation in evaluations:
            evaluation.select_goals(env)
        for mode in modes:
            demonstrations = experience.demonstrations[: mode.n]
            lifetime_goals = select_lifetime_goals(env, demonstrations, mode.episodes, mode.lived)
            start_goals = [episode.goal for episode in demonstrations + experience.validation]
            select_unused_goals(env, probe_split, mode.probe_goals, lifetime_goals, start_goals)
