"""A lifetime in `hybrid` mode, and the time per episode over a long lifetime."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.backend_comparison import build_generation_row
from benchmarks.harness import Measurement, Options, measure_as_job, run_as_job
from benchmarks.measure import Row, measure_seconds
from benchmarks.peers import Generate, PeftTrainer, Recorded
from benchmarks.workload import Workload
from pipeline.agents.settings import AgentSettings
from pipeline.envs.webshop import make
from pipeline.lifetimes.everything import Everything
from pipeline.lifetimes.goals import select_lifetime_goals
from pipeline.lifetimes.runner import LifetimeRunner
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.language_model import LanguageModel
from pipeline.model.training.trainer import Trainer
lazy from tests.support import create_model_context
lazy from tests.tiny import write_model


def time_lifetime(workload: Workload, episode_count: int, use_peer: bool) -> Measurement:
    context, hf_model = workload.create_context(), workload.load_model()
    mode = workload.config.get_mode("hybrid")
    settings = workload.method.training.model_copy(update={"lr": mode.lr})
    if use_peer:
        backend, trainer = Generate(hf_model, context.tokenizer, 1), PeftTrainer(hf_model, settings)
    else:
        model = LanguageModel(hf_model, context.tokenizer)
        backend, trainer = LLMEngine(model, 1), Trainer(model, settings)
    context.backend = recorder = Recorded(backend)
    runner = LifetimeRunner(context, trainer, mode, workload.method.agent)
    warmup_goal, *goals = select_lifetime_goals(context.env, [], 1 + episode_count)
    runner.run_episode(warmup_goal)  # also fills the context
    seconds = sum(measure_seconds(runner.run_episode, goal) for goal in goals)
    token_count = sum(turn.generated_tokens for episode in runner.episodes[1:] for turn in episode.turns)
    return Measurement(seconds, token_count, recorder.replies)


def time_long_lifetime(episode_count: int) -> tuple[float, float]:
    """Return the seconds per episode at the start and at the end. A tiny model exposes any growing overhead."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as model_directory:
        env = make(catalogue="generated", view="compact")
        context, trainer = create_model_context(env, write_model(Path(model_directory)), max_steps=2)
    mode = Everything(window=384, replay=1, threshold=0)
    runner = LifetimeRunner(context, trainer, mode, AgentSettings(max_reply_tokens=4))
    goals = select_lifetime_goals(context.env, [], episode_count)
    seconds = [measure_seconds(runner.run_episode, goal) for goal in goals]
    return statistics.mean(seconds[10:100]), statistics.mean(seconds[-100:])


def run_benchmark(options: Options) -> Iterator[Row]:
    workload, episode_count = Workload(options).build_inputs(), 3 if options.quick else 20
    ours, peer = (
        measure_as_job(time_lifetime, workload, episode_count, use_peer) for use_peer in (False, True)
    )
    yield build_generation_row("lifetime", 2, workload, ours, peer)

    episode_count = 300 if options.quick else 1000
    (initial_seconds, final_seconds), peak_mb = run_as_job(time_long_lifetime, episode_count)
    yield {
        "name": f"lifetime, speed after {episode_count} episodes",
        "ratio": initial_seconds / final_seconds,
        "target": 0.9,
        "ours": final_seconds,
        "peer": initial_seconds,
        "unit": "s per episode, against the first 100",
        "peak_mb": peak_mb,
    }
