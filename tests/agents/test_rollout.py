"""The rollout loop: transitions, token samples and error handling."""

import statistics
from itertools import count
from unittest.mock import Mock

import pytest

from pipeline.agents.rollout import (
    LOOP_FEEDBACK,
    NO_ACTION_FEEDBACK,
    EnvError,
    replay_episode,
    run_episode,
    run_rollout,
    step_env,
    step_env_raw,
)
from pipeline.agents.settings import AgentSettings
from pipeline.common.errors import InputError
from pipeline.records import Turn
from pipeline.stages.runner import format_error_hint
from tests.agents.door_env import DOOR_COUNT, DoorEnv, ScriptedPolicy, run_without_backend
from tests.model.test_engine import compute_reference_logprobs
from tests.support import create_model_context, create_scripted_context, load_reference_model

SOLUTION = ["open"] * DOOR_COUNT


def run_actions(env, actions, settings=None, **options):
    return run_without_backend(
        run_episode(env, "0", ScriptedPolicy(actions, settings), len(actions), **options)
    )


def raise_on_wrong_action(method_name, env):
    if method_name == "step" and env.action != "open":
        raise KeyError(env.action)


def raise_on_calls(failing_method, call_numbers):
    """Return a hook that raises in the given 1-based calls of `failing_method`."""
    counter = count(1)

    def hook(method_name, env):
        if method_name == failing_method and (number := next(counter)) in call_numbers:
            raise OSError(f"call {number}")

    return hook


def test_policy_without_tokenizer_or_weights_runs():
    rollout = run_without_backend(run_rollout(DoorEnv(), "0", ScriptedPolicy(SOLUTION), 15))
    assert (rollout.episode.status, rollout.episode.reward, rollout.episode.success) == ("done", 1.0, True)
    assert rollout.episode.details == {"best_reward": 1.0}
    assert rollout.samples == []


@pytest.mark.parametrize(
    ("actions", "status", "transitions", "final_page"),
    [
        (SOLUTION, "done", [(0.25, False, False)] * 3 + [(0.25, True, False)], "Goal 0: 4 open"),
        (["open", "quit"], "done", [(0.25, False, False), (0.0, False, True)], "Goal 0: 1 open"),
        ([None, "open"], "step_limit", [(None, None, None), (0.25, False, False)], "Goal 0: 1 open"),
    ],
)
def test_turns_record_full_transitions(actions, status, transitions, final_page):
    episode = run_actions(DoorEnv(), actions)
    assert [(turn.reward, turn.terminated, turn.truncated) for turn in episode.turns] == transitions
    assert (episode.status, episode.final_page) == (status, final_page)


@pytest.mark.parametrize(("history", "suffix"), [(None, ""), (2, "\nGoal 0: 0 open")])
def test_feedback_is_stored_in_policy_observation_not_page(history, suffix):
    policy = ScriptedPolicy(
        [None, "knock", "knock", "open", "open"], AgentSettings(loop_guard=1, history=history)
    )
    turns = run_without_backend(run_episode(DoorEnv(), "0", policy, 5)).turns
    assert [turn.page for turn in turns] == ["Goal 0: 0 open"] * 4 + ["Goal 0: 1 open"]
    expected = [None, NO_ACTION_FEEDBACK + suffix, None, f"Goal 0: 0 open\n{LOOP_FEEDBACK}", None]
    assert [turn.policy_observation for turn in turns] == expected
    assert [turn.prompt_text for turn in turns] == policy.observations


def test_only_step_env_raw_returns_terminal_observation():
    env = DoorEnv()
    env.reset(options={"goal": "0"})
    assert step_env(env, Turn("", "open")) == ("Goal 0: 1 open", False)
    assert step_env(env, Turn("", "quit")) == ("", True)
    assert step_env_raw(env, Turn("", "quit")) == "Goal 0: 1 open"


@pytest.mark.parametrize("prompt_format", ["flat", "react"])
def test_rollout_logprobs_match_plain_forward_pass(llama_directory, prompt_format):
    context, _ = create_model_context(DoorEnv(), llama_directory)
    settings = AgentSettings(format=prompt_format, max_reply_tokens=6)
    rollout, episode = context.run(
        run(context.env, "0", context.create_policy(settings), 3, temperature=1.0)
        for run in (run_rollout, run_episode)
    )
    assert rollout.episode == episode
    reference_model = load_reference_model(llama_directory)
    for turn, sample in zip(episode.turns, rollout.samples, strict=True):
        assert context.tokenizer.decode(sample.token_ids) == turn.reply
        expected = compute_reference_logprobs(reference_model, sample.prompt_token_ids, sample.token_ids)
        assert sample.logprobs == pytest.approx(expected, abs=1e-4)


def test_sample_converts_to_example_that_supervises_only_the_reply(llama_directory):
    context = create_scripted_context(DoorEnv(), llama_directory, lambda request: "Action: open\n")
    policy = context.create_policy(AgentSettings(clock=True, history=0))
    (rollout,) = context.run([run_rollout(context.env, "0", policy, 2)])
    example, request = rollout.samples[1].to_example(), context.backend.requests[1]
    reply_ids = context.tokenizer.encode("Action: open\n")
    assert example.tokens == request.prompt_token_ids + reply_ids
    assert example.weights == [0.0] * len(request.prompt_token_ids) + [1.0] * len(reply_ids)
    assert example.position_offset == request.position_offset > 0


@pytest.mark.parametrize(("run", "expected"), [(run_episode, False), (run_rollout, True)])
def test_only_run_rollout_requests_logprobs(llama_directory, run, expected):
    context = create_scripted_context(DoorEnv(), llama_directory, ["Action: open\n"])
    context.run([run(context.env, "0", context.create_policy(AgentSettings()), 1)])
    assert [request.logprobs for request in context.backend.requests] == [expected]


def test_transient_step_error_is_retried():
    assert run_actions(DoorEnv(raise_on_calls("step", {3})), SOLUTION) == run_actions(DoorEnv(), SOLUTION)


def test_second_step_error_ends_episode_as_env_error_with_reward_so_far():
    calls = []

    def hook(method_name, env):
        calls.append(method_name)
        raise_on_wrong_action(method_name, env)

    episode = run_actions(DoorEnv(hook), ["open", "open", "kick", "open"])
    assert (episode.status, episode.reward, episode.success) == ("env_error", 0.5, False)
    assert (episode.group, episode.template, episode.final_page) == ("group", "doors", None)
    assert "KeyError: 'kick'" in episode.error
    assert [(turn.action, turn.valid) for turn in episode.turns] == [("open", True)] * 2 + [("kick", None)]
    assert (calls.count("reset"), calls.count("close")) == (2, 2)
    assert len(list(replay_episode(DoorEnv(hook), episode))) == 3


def test_env_error_uses_outcome_that_the_failed_step_left():
    def hook(method_name, env):
        if method_name == "step":
            env.open_count = DOOR_COUNT
            raise OSError

    episode = run_actions(DoorEnv(hook), ["open"])
    assert (episode.status, episode.reward, episode.success) == ("env_error", 1.0, False)


def test_env_error_uses_last_known_outcome_if_outcome_and_close_raise():
    def hook(method_name, env):
        if env.action == "kick":
            raise OSError(f"{method_name} failed")

    episode = run_actions(DoorEnv(hook), ["open", "kick"])
    assert (episode.status, episode.reward) == ("env_error", 0.25)
    assert "step failed" in episode.error


def test_error_in_list_admissible_actions_is_handled_like_step_error():
    episode = run_actions(
        DoorEnv(raise_on_calls("list_admissible_actions", {2, 5})), SOLUTION, restricted=True
    )
    assert (episode.status, episode.reward) == ("env_error", 0.5)


def test_success_rate_includes_episodes_that_end_in_env_error():
    env = DoorEnv(raise_on_wrong_action)
    episodes = [run_actions(env, SOLUTION if index % 5 == 0 else ["kick"]) for index in range(20)]
    assert statistics.mean(episode.success for episode in episodes) == 0.2
    assert statistics.mean(episode.reward for episode in episodes) == 0.2


@pytest.mark.parametrize("failing_step", [2, DOOR_COUNT + 4])
def test_failed_attempt_leaves_no_trace_in_stream_or_samples(llama_directory, failing_step):
    def run_lifetime(env):
        context = create_scripted_context(env, llama_directory, lambda request: "Action: open\n")
        # The window is small enough that the failed attempt advances the start of the context.
        agent = context.stream_agent(AgentSettings(window=128, max_reply_tokens=16, clock=True))
        stream = agent.stream
        rollouts = context.run(run_rollout(env, goal, agent, 15, memory=f"Memory {goal}") for goal in "012")
        return rollouts, stream.state_dict()

    assert run_lifetime(DoorEnv(raise_on_calls("step", {failing_step}))) == run_lifetime(DoorEnv())


@pytest.mark.parametrize(("method_name", "call_number"), [("spawn", 1), ("reset", 1), ("reset", 2)])
def test_reset_error_propagates_with_resume_hint(method_name, call_number):
    raise_on_reset = raise_on_calls(method_name, {call_number})

    def hook(*arguments):
        raise_on_reset(*arguments)
        raise_on_wrong_action(*arguments)

    with pytest.raises(EnvError, match=f"goal '0'.*OSError: call {call_number}") as error:
        run_actions(DoorEnv(hook), ["kick"])
    assert "run again to resume" in format_error_hint(error.value)


def test_input_error_from_step_propagates():
    def hook(method_name, env):
        if method_name == "step":
            raise InputError("reward is NaN")

    with pytest.raises(InputError, match="reward is NaN"):
        run_actions(DoorEnv(hook), SOLUTION)


@pytest.mark.parametrize("run", [run_episode, run_rollout])
def test_backend_error_propagates_and_closes_env(llama_directory, monkeypatch, run):
    calls = []
    env = DoorEnv(lambda method_name, env: calls.append(method_name))
    context, _ = create_model_context(env, llama_directory)
    monkeypatch.setattr(context.backend.model, "compute_hidden_states", Mock(side_effect=MemoryError))
    jobs = [run(env, "0", context.create_policy(AgentSettings()), 15)]  # referenced, so not closed by the GC
    with pytest.raises(MemoryError):
        context.run(jobs)
    assert (calls.count("reset"), calls.count("close")) == (1, 1)
