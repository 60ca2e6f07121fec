"""The prompts that token policies build, and how they parse replies."""

import re

import pytest

from pipeline.agents.base import AvailableActions
from pipeline.agents.renderers import parse_reply
from pipeline.agents.rollout import LOOP_FEEDBACK, NO_ACTION_FEEDBACK, run_episode
from pipeline.agents.settings import AgentSettings
from pipeline.agents.stream_agent import count_truncated_observations
from pipeline.common.errors import InputError
from pipeline.model.generation.requests import CompletionOutput
from pipeline.records import Episode, Turn
from tests.agents.door_env import DoorEnv
from tests.support import build_method, create_model_context, create_scripted_context, generate_demonstrations


def run_first_goal(context, settings):
    goal, policy = context.env.goals("train")[0], context.create_policy(settings)
    return context.run([run_episode(context.env, goal, policy, context.max_steps)])[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Action: click[1]\n", (None, "click[1]")),
        ("Thought: it fits\nAction: click[a b]\nPage:", ("it fits", "click[a b]")),
        ("Thought:\nit fits\n\nAction:\nclick[1] ", ("it fits", "click[1]")),
        ("click[1]", (None, None)),
    ],
)
def test_parse_reply_returns_thought_and_action(text, expected):
    assert parse_reply(text) == expected


def test_unparsable_reply_is_distinguished_from_invalid_action(mini_shop, llama_directory):
    truncated_output = CompletionOutput([5], "Action: search[mu", finish_reason="length")
    replies = ["hello\n", truncated_output, "Action: jump[x]\n", "Action: search[a]\n"]
    context = create_scripted_context(mini_shop, llama_directory, replies, 4)
    episode = run_first_goal(context, AgentSettings())
    assert [turn.valid for turn in episode.turns] == [None, None, False, True]
    assert context.backend.decode_prompts()[1].endswith(f"Page: {NO_ACTION_FEEDBACK}\n")
    assert (episode.status, episode.reward) == ("step_limit", 0)


def test_react_thought_uses_a_step_and_stays_in_context(mini_shop, llama_directory):
    context = create_scripted_context(mini_shop, llama_directory, lambda request: " think[hmm]\n")
    episode = run_first_goal(context, build_method("react").agent)
    assert [turn.event for turn in episode.turns] == ["think"] * 14
    assert context.backend.decode_prompts()[1].endswith("Action: think[hmm]\nObservation: OK.\n\nAction:")
    assert (episode.turns[1].page, episode.turns[1].policy_observation) == (episode.turns[0].page, "OK.")


@pytest.mark.parametrize(
    ("method_name", "marker", "expected"),
    [
        ("act", "think[", False),
        ("react", "think[", True),
        ("chat_act", "Thought:", False),
        ("chat_react", "Thought:", True),
    ],
)
def test_example_has_thoughts_only_for_react_methods(
    mini_shop, llama_directory, method_name, marker, expected
):
    context = create_scripted_context(mini_shop, llama_directory, ["x\n"], 1)
    run_first_goal(context, build_method(method_name).agent)
    assert (marker in context.backend.decode_prompts()[0]) == expected


def test_react_prompt_keeps_example_and_transcript_tail_within_max_characters(mini_shop, llama_directory):
    replies = (f" jump[{'x' * 500}{step}]\n" for step in range(14))
    context = create_scripted_context(mini_shop, llama_directory, replies)
    episode = run_first_goal(context, build_method("act").agent)
    first, *_, last = context.backend.decode_prompts()
    assert len(last) == 6400
    assert last.startswith(first[:300]) and "x12]" in last and "x0]" not in last
    assert {turn.dropped_page_tokens for turn in episode.turns} == {0}


def test_loop_guard_warns_twice_then_ends_episode(mini_shop, llama_directory):
    context = create_scripted_context(mini_shop, llama_directory, lambda request: "Action: jump[x]")
    episode = run_first_goal(context, build_method("chat_act").agent)
    assert episode.status == "loop"
    assert context.backend.decode_prompts()[-1].count(LOOP_FEEDBACK) == 2


def test_chat_history_keeps_thoughts_that_the_template_would_strip(mini_shop, llama_directory):
    reply = "<think>secret</think>Action: jump[x]"
    context = create_scripted_context(mini_shop, llama_directory, [reply] * 3, 3)
    run_first_goal(context, AgentSettings(format="chat"))
    first, _, last = context.backend.decode_prompts()
    messages = [
        {"role": "user", "content": "a"},
        {"role": "assistant", "content": reply},
        {"role": "user", "content": "b"},
    ]
    assert "secret" not in context.tokenizer.hf.apply_chat_template(messages, tokenize=False)
    assert first.endswith("<|im_start|>assistant\n<think>\n</think>\n\n")
    assert last.startswith(f"{first}{reply}<|im_end|>\n<|im_start|>user\n") and last.count("secret") == 2


@pytest.mark.parametrize("method_name", ["act", "chat_act"])
def test_prompt_file_replaces_rules_and_example(mini_shop, llama_directory, tmp_path, method_name):
    prompt_file = tmp_path / "my prompt.txt"
    prompt_file.write_bytes("Achète {vite}.\r\nMerci.\r\n".encode("utf-8-sig"))
    context = create_scripted_context(mini_shop, llama_directory, ["x\n"], 1)
    run_first_goal(context, build_method(method_name, agent={"prompt_file": prompt_file}).agent)
    (prompt,) = context.backend.decode_prompts()
    assert "Achète {vite}.\nMerci." in prompt
    assert "\ufeff" not in prompt and context.env_prompt.example.task not in prompt


def test_prompt_restates_task_when_first_observation_leaves_context(mini_shop, llama_directory):
    (demonstration,) = generate_demonstrations(mini_shop, 1)
    replies = [f"Action: {turn.action}\n" for turn in demonstration.turns]
    context = create_scripted_context(mini_shop, llama_directory, replies)
    policy = context.create_policy(AgentSettings(history=0))
    context.run([run_episode(context.env, demonstration.goal, policy, 15)])
    prompts = context.backend.decode_prompts()
    assert [prompt.count(demonstration.task) for prompt in prompts] == [1] * len(replies)
    assert all(prompt.count("Page:") == 1 for prompt in prompts)


@pytest.mark.parametrize(("prompt_format", "key"), [("flat", "window"), ("react", "max_characters")])
def test_too_small_limit_raises_input_error_with_the_minimum(mini_shop, llama_directory, prompt_format, key):
    def run_with_limit(limit):
        context = create_scripted_context(mini_shop, llama_directory, ["x\n"], 1)
        return run_first_goal(context, AgentSettings(format=prompt_format, **{key: limit}))

    with pytest.raises(InputError, match=f"agent.{key}=32 is too small") as error:
        run_with_limit(32)
    minimum = int(re.search(r">= (\d+)", str(error.value))[1])
    assert len(run_with_limit(minimum).turns) == 1
    with pytest.raises(InputError, match="too small"):
        run_with_limit(minimum - 1)


@pytest.mark.parametrize("prompt_format", ["flat", "chat"])
def test_dropped_page_tokens_counts_tokens_cut_by_window(llama_directory, prompt_format):
    context = create_scripted_context(DoorEnv(), llama_directory, lambda request: "Action: open\n")

    def run_turn(window):
        policy = context.create_policy(AgentSettings(format=prompt_format, window=window))
        policy.begin_episode("Goal")
        return context.run([policy.act("Goal" + " door" * 300, None, 0.0, 0)])[0]

    complete_turn, truncated_turn = run_turn(4096), run_turn(256)
    assert complete_turn.dropped_page_tokens == 0
    assert (
        truncated_turn.dropped_page_tokens == complete_turn.prompt_tokens - truncated_turn.prompt_tokens > 0
    )


def test_dropped_page_tokens_counts_tokens_cut_by_max_characters(llama_directory):
    context = create_scripted_context(DoorEnv(), llama_directory, lambda request: " open\n")
    policy = context.create_policy(AgentSettings(format="react", max_characters=200))
    policy.begin_episode("Goal")
    (turn,) = context.run([policy.act("é" * 500, None, 0.0, 0)])
    dropped_text = "é" * (500 - context.backend.decode_prompts()[0].count("é"))
    assert turn.dropped_page_tokens == len(context.tokenizer.encode(dropped_text)) > 0


def test_count_truncated_observations_counts_turns_longer_than_window(llama_directory):
    context = create_scripted_context(DoorEnv(), llama_directory, [])
    short_turn, long_turn = Turn("door " * 10, "open"), Turn("door " * 300, "open")
    episodes = [
        Episode("0", "Goal", [short_turn] * 20 + [long_turn], "done", 1.0),
        Episode("1", "Goal", [long_turn, short_turn, long_turn], "done", 1.0),
    ]
    assert (
        count_truncated_observations(lambda: context.stream_agent(AgentSettings(window=256)), episodes) == 3
    )
    assert count_truncated_observations(lambda: context.stream_agent(AgentSettings()), episodes) == 0


def test_walk_feeds_policy_observation_instead_of_page(llama_directory):
    agent = create_scripted_context(DoorEnv(), llama_directory, []).stream_agent(AgentSettings())
    turns = [Turn("Goal", "open"), Turn("hidden", "open", policy_observation="feedback")]
    stream = agent.encode_episode(Episode("0", "Goal", turns, "done", 1.0))
    assert agent.tokenizer.decode(stream.build_prompt().tokens).endswith("Page: feedback\nAction: open\n")


@pytest.mark.parametrize("prompt_format", ["flat", "chat", "react"])
def test_constrained_decoding_yields_only_admissible_actions(mini_shop, llama_directory, prompt_format):
    context, _ = create_model_context(mini_shop, llama_directory)
    context.env.reset(options={"goal": context.env.goals("train")[0]})
    context.env.step(f"search[{context.env.task}]")
    admissible_actions = context.env.list_admissible_actions()
    policy = context.create_policy(AgentSettings(format=prompt_format))

    def sample_action(seed):
        policy.begin_episode("task")
        return context.run([policy.act("page", AvailableActions(admissible_actions, []), 1.0, seed)])[
            0
        ].action

    # A random model may also start a thought that it never ends, which gives no action.
    actions = {sample_action(seed) for seed in range(8)} - {None}
    assert actions and actions <= set(admissible_actions)
