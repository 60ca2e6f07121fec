"""What each mode trains on, and when."""

import re
from dataclasses import replace
from itertools import pairwise

import pytest
import torch
import yaml
from pydantic import TypeAdapter

from pipeline.agents.rollout import EnvError
from pipeline.agents.settings import AgentSettings
from pipeline.lifetimes.base import AnyMode
from pipeline.lifetimes.everything import Everything
from pipeline.lifetimes.runner import LifetimeRunner
from pipeline.model.generation.requests import GenerationError
from pipeline.model.training.checkpoint import CheckpointManager
from tests.methods.failures import raise_on_action, raise_on_call
from tests.support import (
    ROOT,
    ScriptedBackend,
    create_model_context,
    decode_supervised_tokens,
    generate_demonstrations,
    load_default_config,
)

AGENT = AgentSettings(max_reply_tokens=20)


class RecordingRunner(LifetimeRunner):
    """Runs scripted actions, and records each update's examples and the rewards known at that time."""

    def __init__(self, context, trainer, mode):
        super().__init__(context, trainer, mode, AGENT)
        self.batches, self.rewards_at_update = [], []
        context.backend = ScriptedBackend(
            context.tokenizer, lambda request: f"Action: {next(self.actions)}\n"
        )
        step = trainer.step

        def record_step(examples, phase):
            self.batches.append(examples)
            self.rewards_at_update.append([episode.reward for episode in self.episodes])
            return step(examples, phase)

        trainer.step = record_step

    def run_actions(self, goal, actions):
        self.actions = iter(actions)
        self.run_episode(goal)

    def run_episodes(self, *successes):
        """Run one episode per argument: the expert's actions for True, invalid actions for False."""
        demonstrations = generate_demonstrations(self.context.env, len(successes))
        for demonstration, succeeds in zip(demonstrations, successes, strict=True):
            actions = [turn.action for turn in demonstration.turns] if succeeds else ["jump[x]"] * 15
            self.run_actions(demonstration.goal, actions)
        return self

    def decode_batches(self):
        return [decode_supervised_tokens(self.context.tokenizer, batch) for batch in self.batches]


@pytest.fixture
def create_runner(mini_shop, llama_directory):
    def create(name, **overrides):
        entry = {"window": 1200, "context": "lifetime"} | overrides
        mode = load_default_config(modes={name: entry}).modes[name]
        return RecordingRunner(*create_model_context(mini_shop, llama_directory, max_steps=15), mode)

    return create


def format_supervised_text(episode, with_replies):
    return "".join(f" {turn.page}" + (turn.reply if with_replies else "Action:") for turn in episode.turns)


@pytest.mark.parametrize(("name", "expected_change"), [("frozen", False), ("everything", True)])
def test_only_learning_modes_change_the_weights(create_runner, name, expected_change):
    runner = create_runner(name)
    initial_weights = runner.trainer.copy_trainable_weights()
    weights = runner.run_episodes(True, False).trainer.copy_trainable_weights()
    assert any(not torch.equal(initial_weights[key], weights[key]) for key in weights) == expected_change


@pytest.mark.parametrize(
    ("name", "with_replies"), [("everything", [True, True, True]), ("reward_gated", [True, False, True])]
)
def test_update_supervises_only_the_new_tokens_of_the_modes_roles(create_runner, name, with_replies):
    runner = create_runner(name).run_episodes(True, False, True)
    assert runner.decode_batches() == list(
        map(format_supervised_text, runner.episodes, with_replies, strict=True)
    )


def test_hybrid_replays_a_high_reward_episode_at_its_original_positions(create_runner):
    runner = create_runner("hybrid", window=4096).run_episodes(False, True, False)
    first, successful, last = runner.episodes
    assert runner.decode_batches() == [
        format_supervised_text(first, False),
        format_supervised_text(successful, True),
        format_supervised_text(last, False) + format_supervised_text(successful, True),
    ]
    original, replayed = (
        [(example.position_offset + index, example.tokens[index]) for index in example.supervised_indices]
        for example in (runner.batches[1][0], runner.batches[2][-1])
    )
    assert replayed == original


def test_reward_is_recorded_before_the_update(create_runner):
    runner = create_runner("everything").run_episodes(True, False)
    first, second = (episode.reward for episode in runner.episodes)
    assert runner.rewards_at_update == [[first], [first, second]]


@pytest.mark.parametrize(("context", "has_earlier_episode"), [("lifetime", True), ("episode", False)])
def test_context_setting_controls_earlier_episodes_in_the_prompt(create_runner, context, has_earlier_episode):
    runner = create_runner("frozen", context=context, window=4096).run_episodes(True, True)
    prompt = runner.context.backend.decode_prompts()[-1]
    assert (runner.episodes[0].task in prompt) == has_earlier_episode == ("<|endoftext|>" in prompt)
    assert f"{runner.context.env.rules}\nPage: {runner.episodes[1].task}" in prompt


def test_clock_increases_positions_across_episodes_without_changing_tokens(create_runner):
    with_clock, without_clock = (
        create_runner(name).run_episodes(*[True] * 6).context.backend.requests
        for name in ("hybrid", "hybrid_no_clock")
    )
    end_positions = [request.position_offset + len(request.prompt_token_ids) for request in with_clock]
    assert all(earlier < later for earlier, later in pairwise(end_positions)) and end_positions[-1] > 2000
    assert [replace(request, position_offset=0) for request in with_clock] == without_clock


def test_token_count_per_update_does_not_grow_with_the_lifetime(create_runner):
    runner = create_runner("hybrid").run_episodes(*[True] * 24)
    token_counts = [update.tokens for update in runner.trainer.updates]
    assert max(len(request.prompt_token_ids) for request in runner.context.backend.requests) <= 1200
    assert sum(token_counts[14:]) < 1.25 * sum(token_counts[4:14])


def test_probe_episodes_are_independent_and_keep_the_weights(mini_shop, any_model_directory):
    context, trainer = create_model_context(mini_shop, any_model_directory, max_steps=2)
    runner = LifetimeRunner(context, trainer, Everything(episodes=2), AGENT)
    runner.run([])
    weights, goals = trainer.copy_trainable_weights(), mini_shop.goals("test")[:2]
    assert runner.run_probe(goals)[1] == runner.run_probe(goals[1:])[0]
    torch.testing.assert_close(trainer.copy_trainable_weights(), weights, rtol=0, atol=0)


def test_zero_page_weight_below_threshold_has_no_loss(create_runner):
    runner = create_runner("reward_gated", page_weight=0).run_episodes(True, False)
    assert runner.decode_batches()[0] == "".join(turn.reply for turn in runner.episodes[0].turns)
    assert [update.loss is None for update in runner.trainer.updates] == [False, True]


def test_revised_records_original_reward_trains_on_revision_and_counts_steps(create_runner, mini_shop):
    runner, demonstrations = create_runner("revised"), generate_demonstrations(mini_shop, 8)
    demonstration = next(episode for episode in demonstrations if episode.turns[-2].event == "option")
    runner.run_actions(
        demonstration.goal, [turn.action for turn in demonstration.turns if turn.event != "option"]
    )
    assert runner.episodes[0].reward < 1 == runner.trainer.updates[0].reward
    supervised_text = runner.decode_batches()[0]
    assert demonstration.turns[-2].action in supervised_text and "Page:" not in supervised_text
    assert runner.context.counts["env_steps"] > len(demonstration.turns)


def test_env_error_episode_is_consolidated_without_its_first_attempt(create_runner, mini_shop, monkeypatch):
    runner = create_runner("everything")
    raise_on_action(monkeypatch, mini_shop)
    runner.run_actions(mini_shop.goals("train")[0], ["crash[1]", "jump[x]", "crash[2]"])
    (episode,) = runner.episodes
    assert (episode.status, episode.reward, len(episode.turns)) == ("env_error", 0, 2)
    assert runner.decode_batches() == [format_supervised_text(episode, True)]


@pytest.mark.parametrize(("name", "failing_call"), [("everything", 1), ("revised", 2)])
def test_reset_error_fails_the_job(create_runner, mini_shop, monkeypatch, name, failing_call):
    runner, calls = create_runner(name), []
    raise_on_call(
        monkeypatch, mini_shop, "reset", lambda options: calls.append(options) or len(calls) == failing_call
    )
    with pytest.raises(EnvError, match="reset of goal"):
        runner.run_actions(mini_shop.goals("train")[0], ["jump[x]"] * 15)
    assert not runner.trainer.updates


def test_env_error_during_revision_skips_update_and_keeps_reward(create_runner, mini_shop, monkeypatch):
    runner = create_runner("revised")
    raise_on_call(monkeypatch, mini_shop, "list_admissible_actions", lambda: True)
    assert runner.run_episodes(True).episodes[0].success and not runner.trainer.updates
    assert runner.context.counts["revisions_env_error"] == 1


def test_backend_error_saves_finished_episodes_and_resumes_identically(mini_shop, llama_directory, tmp_path):
    def run_lifetime(checkpoint_name, replies):
        checkpoint = CheckpointManager(tmp_path / checkpoint_name, "fingerprint", 3600)
        context, trainer = create_model_context(mini_shop, llama_directory, None, checkpoint, max_steps=2)
        context.backend = ScriptedBackend(context.tokenizer, lambda request: replies.pop(0))
        runner = LifetimeRunner(context, trainer, Everything(episodes=3, window=700), AGENT)
        runner.run([])
        return runner

    replies = [f"Action: search[query {index}]\n" for index in range(6)]
    expected = run_lifetime("uninterrupted", replies.copy())
    with pytest.raises(GenerationError):
        run_lifetime("interrupted", [*replies[:5], GenerationError("connection lost")])
    resumed = run_lifetime("interrupted", replies[4:])
    assert resumed.episodes == expected.episodes
    assert resumed.context.backend.requests == expected.context.backend.requests[4:]
    torch.testing.assert_close(
        resumed.trainer.copy_trainable_weights(), expected.trainer.copy_trainable_weights(), rtol=0, atol=0
    )


def test_replay_apart_gives_each_replayed_episode_an_update(create_runner):
    joint, separate = (
        create_runner("hybrid", replay_apart=value).run_episodes(True, True).batches
        for value in (False, True)
    )
    assert separate[1] + separate[2] == joint[1] and (len(joint), len(separate)) == (2, 3)


def test_inertia_acts_with_ema_weights_and_trains_online_weights(create_runner):
    initial, first, second = (
        create_runner("everything").run_episodes(*[True] * episode_count).trainer.copy_trainable_weights()
        for episode_count in range(3)
    )
    runner = create_runner("everything", inertia=0.75).run_episodes(True, True)
    expected = {key: 0.25 * second[key] + 0.75 * (0.25 * first[key] + 0.75 * initial[key]) for key in initial}
    torch.testing.assert_close(runner.trainer.copy_trainable_weights(), expected, atol=1e-7, rtol=1e-5)
    torch.testing.assert_close(runner.online_weights, second, atol=0, rtol=0)


def test_documented_plugin_mode_trains_on_successful_replies(
    mini_shop, llama_directory, tmp_path, monkeypatch
):
    section = (ROOT / "docs/lifetimes.md").read_text().partition("## Adding a mode")[2]
    source, config = (re.search(f"```{name}\n(.*?)```", section, re.DOTALL)[1] for name in ("python", "yaml"))
    (tmp_path / "successes.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    mode = TypeAdapter(AnyMode).validate_python(yaml.safe_load(config)["modes"]["successes"])
    runner = RecordingRunner(*create_model_context(mini_shop, llama_directory, max_steps=15), mode)
    runner.run_episodes(True, False, True)
    first, _, last = ("".join(turn.reply for turn in episode.turns) for episode in runner.episodes)
    assert runner.decode_batches() == [first, last + first]
