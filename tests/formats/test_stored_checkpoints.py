"""Checkpoints and adapters that released versions wrote. Never regenerate the files."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from pipeline.agents.context import RolloutContext
from pipeline.agents.settings import AgentSettings
from pipeline.experience.collection import Experience
from pipeline.lifetimes.everything import Everything
from pipeline.lifetimes.runner import LifetimeRunner
from pipeline.methods.memory import MemorySettings
from pipeline.model.generation.engine import LLMEngine
from pipeline.model.language_model import LanguageModel, add_adapter, load_adapter, load_hf_model
from pipeline.model.settings import ModelSettings, TrainingSettings
from pipeline.model.tokenization.stream import TokenStream
from pipeline.model.tokenization.tokenizer import Tokenizer
from pipeline.model.training.checkpoint import CheckpointManager
from pipeline.model.training.trainer import Trainer
from tests.support import build_experience, build_method, generate_demonstrations

FORMAT_1 = Path(__file__).parent / "stored/format1"
AGENT = {"max_reply_tokens": 4}


@pytest.fixture
def base_model(llama_directory):
    return load_hf_model(ModelSettings(path="", dtype="float32"), llama_directory)


@pytest.fixture
def open_checkpoint(tmp_path):
    """Open a copy, because resuming overwrites the file."""
    return lambda name: CheckpointManager(
        Path(shutil.copy(FORMAT_1 / f"{name}.checkpoint", tmp_path)), "stored", 0
    )


@pytest.fixture
def create_job(mini_shop, llama_directory, base_model, open_checkpoint):
    """Return the context and trainer of the job that wrote a checkpoint, at its second save."""

    def create(name):
        model = LanguageModel(
            add_adapter(base_model, TrainingSettings(rank=1), 0), Tokenizer(llama_directory)
        )
        context = RolloutContext(
            mini_shop.spawn(),
            2,
            model.tokenizer,
            backend=LLMEngine(model, 4),
            checkpoint=open_checkpoint(name),
        )
        return context, Trainer(model, TrainingSettings())

    return create


def assert_resumed(context, trainer, stored_state, update_count):
    """The stored updates, timings included, are kept, and the file has been rewritten without classes."""
    assert trainer.updates[:2] == stored_state["trainer"]["updates"]
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {update_count}
    assert torch.load(context.checkpoint.path, weights_only=True)["format_version"] == 2


def test_format_1_training_checkpoint_resumes(create_job, open_checkpoint):
    stored_state = open_checkpoint("training").open_section("fit").load()
    assert stored_state["best_weights"].keys() == stored_state["trainer"]["weights"].keys()
    context, trainer = create_job("training")
    method = build_method("et", training={"batch_size": 1, "max_epochs": 3, "patience": 3})
    method.train(context, trainer, build_experience(context.env, 2))
    for stored_update, update in zip(stored_state["trainer"]["updates"], trainer.updates, strict=False):
        stored_update.kept = update.kept  # a later update may be the new best
    assert_resumed(context, trainer, stored_state, 6)


def test_format_1_grpo_checkpoint_resumes(create_job, open_checkpoint):
    stored_state = open_checkpoint("grpo").load()
    context, trainer = create_job("grpo")
    method = build_method(
        "grpo", iterations=3, goals=1, group_size=3, check_goals=1, agent=AGENT | {"example": False}
    )
    episodes = method.train(context, trainer, Experience())
    assert [episode.iteration for episode in episodes] == [0, 2, 3]
    assert context.counts["groups"] == 3
    assert context.backend.token_count > stored_state["context"]["token_count"] > 0
    assert_resumed(context, trainer, stored_state, 2)  # the last group has no variance


def test_format_1_generation_checkpoint_resumes(create_job):
    context, _ = create_job("generation")
    goals, started_goals = context.env.goals("test")[:5], []
    method = build_method("et", agent=AGENT)

    def create_episode(goal):
        started_goals.append(goal)
        return method.episode(context, goal)

    episodes = context.run_checkpointed_batches("evaluating", create_episode, goals)
    assert [episode.goal for episode in episodes] == goals
    assert started_goals == goals[4:]


def test_format_1_lifetime_checkpoint_with_online_weights_resumes(create_job, open_checkpoint):
    stored_state = open_checkpoint("lifetime_inertia").load()
    assert stored_state["online_weights"].keys() == stored_state["trainer"]["weights"].keys()
    context, trainer = create_job("lifetime_inertia")
    mode = Everything(episodes=3, replay=1, threshold=0, inertia=0.5, memory=MemorySettings(max_tokens=2))
    runner = LifetimeRunner(context, trainer, mode, AgentSettings(**AGENT))
    runner.run(generate_demonstrations(context.env, 1))
    assert [episode.lifetime_index for episode in runner.episodes] == [0, 1, 2]
    assert (
        runner.buffer.entries[: len(stored_state["memory_entries"])] == stored_state["memory_entries"] != []
    )
    assert len(runner.agent.stream.steps) == 6 and len(runner.replay_buffer) == 3
    assert_resumed(context, trainer, stored_state, 3)


def test_format_1_lifetime_checkpoint_without_online_weights_opens(open_checkpoint):
    state = open_checkpoint("lifetime").load()
    assert state["online_weights"] == {}
    assert len(state["episodes"]) == len(state["replay_buffer"]) == len(state["trainer"]["updates"]) == 2

    stream = TokenStream([], window=4096, reserve=4, clock=True)
    stream.load_state_dict(state["stream"])
    first_turn_count, second_turn_count = (len(episode.turns) for episode in state["episodes"])
    assert len(stream.steps) == first_turn_count + second_turn_count
    (example,) = stream.build_examples(since=first_turn_count, alone=True)
    (stored_example,) = state["replay_buffer"][1]
    assert example.tokens == stored_example.tokens
    assert example.position_offset == stored_example.position_offset > 0


def test_format_1_adapter_loads(base_model, llama_directory):
    model = LanguageModel(load_adapter(base_model, FORMAT_1 / "adapter"), Tokenizer(llama_directory))
    weights = Trainer(model, TrainingSettings()).copy_trainable_weights()
    actual = {name.replace(".default", ""): weight for name, weight in weights.items()}
    expected = load_file(FORMAT_1 / "adapter/adapter_model.safetensors")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
