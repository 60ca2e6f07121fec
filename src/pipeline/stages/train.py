"""Trains one cell's adapter."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from pipeline import tables
from pipeline.agents.stream_agent import count_truncated_observations
from pipeline.methods.base import AnyMethod
from pipeline.model.adapter import save_adapter
from pipeline.model.training.trainer import Trainer
from pipeline.records import Episode, Update
from pipeline.stages.experience_source import ExperienceSource
from pipeline.stages.job import StageJob
from pipeline.stages.model_runtime import ModelRuntime
from pipeline.stages.setup import ModelSetup


def main(
    job: StageJob,
    setup: ModelSetup,
    method: AnyMethod,
    experience_source: ExperienceSource,
    start_training: Path | None,
    adapter: Path,
    training: Path,
    checkpoints: Path | None = None,
) -> None:
    loaded, runtime = experience_source.load(), ModelRuntime(job, setup, method.training)
    context, trainer = runtime.context, Trainer(runtime.model, method.training)
    validation_episodes = method.train(context, trainer, loaded.experience)
    if not job.is_main_process:
        return

    cost = runtime.measure_cost("train", tokens=sum(update.tokens for update in trainer.updates))
    cost["updates"] = sum(update.loss is not None for update in trainer.updates)
    create_agent = partial(context.stream_agent, method.agent)
    if demonstrations := loaded.experience.demonstrations:
        truncated_count = count_truncated_observations(create_agent, demonstrations)
        loaded.measures["truncated_training_observations"] = truncated_count
    used_goals = loaded.goals | {episode.goal for episode in validation_episodes}
    provenance = runtime.create_provenance(
        [loaded.cost, cost],
        upstream=[start_training],
        measures=loaded.measures,
        used_goals=used_goals.union(context.env.goals("train") if method.learns_online else ()),
        method=method.get_spec(),
    )
    save_adapter(adapter, runtime.model, setup.model, create_agent(), provenance)
    tables.write(training, Update, trainer.updates, provenance)
    if checkpoints:
        provenance.task = replace(provenance.task, split="validation")
        tables.write(checkpoints, Episode, validation_episodes, provenance)
