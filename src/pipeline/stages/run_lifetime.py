"""One lifetime, and the probe after it."""

from dataclasses import replace
from pathlib import Path

from pipeline import tables
from pipeline.agents.rollout import count_env_steps
from pipeline.agents.settings import AgentSettings
from pipeline.lifetimes.base import AnyMode
from pipeline.lifetimes.runner import LifetimeRunner
from pipeline.model.adapter import save_adapter
from pipeline.model.settings import TrainingSettings
from pipeline.model.training.trainer import Trainer
from pipeline.records import Episode, Memory, MethodSpec, Update
from pipeline.stages.experience_source import ExperienceSource
from pipeline.stages.held_out import require_held_out
from pipeline.stages.job import StageJob
from pipeline.stages.model_runtime import ModelRuntime
from pipeline.stages.setup import ModelSetup


def main(
    job: StageJob,
    setup: ModelSetup,
    mode: AnyMode,
    agent: AgentSettings,
    optimizer: TrainingSettings,
    probe_split: str,
    start_training: Path,
    experience_source: ExperienceSource,
    episodes: Path,
    probe: Path,
    training: Path,
    buffer: Path,
    adapter: Path,
) -> None:
    experience, runtime = experience_source.load().experience, ModelRuntime(job, setup)
    trainer = Trainer(runtime.model, optimizer.model_copy(update={"lr": mode.lr}))
    runner = LifetimeRunner(runtime.context, trainer, mode, agent)
    demonstrations = experience.demonstrations + experience.validation
    probe_goals = runner.select_probe_goals(probe_split, demonstrations)
    require_held_out(probe_goals, probe_split, [start_training])

    runner.run(demonstrations)
    trained_tokens = sum(update.tokens for update in trainer.updates)
    training_cost = runtime.measure_cost("train", trained_tokens, count_env_steps(runner.episodes))
    training_cost["updates"] = len(trainer.updates)
    cost_before_probe = runtime.measure_cost("eval")
    probe_episodes = runner.run_probe(probe_goals)
    probe_cost = runtime.measure_cost("eval", env_steps=count_env_steps(probe_episodes)) - cost_before_probe

    control = None if mode.control == job.key.method else mode.control
    provenance = runtime.create_provenance(
        [training_cost, probe_cost],
        upstream=[start_training],
        measures=runner.buffer.count_filter_results() if runner.buffer else {},
        used_goals=(episode.goal for episode in runner.episodes),
        method=MethodSpec("lifetime", "lifetime", mode.start, control, memory=bool(mode.memory)),
        split=mode.lived,
        restricted=False,
    )
    save_adapter(adapter, runtime.model, setup.model, runner.agent, provenance)
    tables.write(episodes, Episode, runner.episodes, provenance)
    tables.write(training, Update, trainer.updates, provenance)
    tables.write(buffer, Memory, runner.buffer.entries if runner.buffer else [], provenance)
    provenance.task = replace(provenance.task, split=probe_split)
    tables.write(probe, Episode, probe_episodes, provenance)
