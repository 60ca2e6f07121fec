"""Contextual Experience Replay: distillation, retrieval and reranking."""

from itertools import count

import pytest

from pipeline.agents.rollout import EnvError
from pipeline.agents.settings import AgentSettings
from pipeline.experience.collection import Experience
from pipeline.lifetimes.nothing import Frozen
from pipeline.lifetimes.runner import LifetimeRunner
from pipeline.methods.memory import MemoryBuffer, MemorySettings, format_transcript
from pipeline.records import Episode, Memory, Turn
from tests.methods.failures import raise_on_action, raise_on_call
from tests.support import build_method, create_model_context, create_scripted_context, generate_demonstrations


def build_skills(*titles):
    return [Memory(0, "skill", title, f"about {title}", "kept") for title in titles]


def test_rejected_distillations_are_counted_and_never_retrieved(mini_shop, llama_directory):
    replies = [" Search | type it\n", " search | again\n", " no bar here\n"]
    context = create_scripted_context(mini_shop, llama_directory, replies)
    buffer = MemoryBuffer(context, MemorySettings(retrieval="bm25"), [])
    buffer.learn_offline(generate_demonstrations(mini_shop, 1))
    assert buffer.count_filter_results() == {
        "distillations_kept": 1,
        "distillations_repeat": 1,
        "distillations_malformed": 1,
    }
    assert context.backend.decode_prompts()[1].endswith("Known: Search\nEntry:")
    assert buffer.retrieve_memories(mini_shop.goals("test")[:1]) == [
        "Pages that you know:\n- Search: type it"
    ]


def test_transcript_has_the_observations_that_the_policy_received(mini_shop, llama_directory):
    context = create_scripted_context(mini_shop, llama_directory, [])
    turns = [Turn("Shop", None), Turn("Shop", "buy", policy_observation="No action.")]
    episode = Episode("g", "a mug", turns, "done", 1.0, final_page="Your score: 1")
    expected = "Task: a mug\nPage: Shop\nAction: (none)\nPage: No action.\nAction: buy"
    assert format_transcript(context, episode, 50) == expected


@pytest.mark.parametrize(("reply", "expected_titles"), [(" 3, 1, 3, 9, 2\n", ["c3", "a1"]), (" none\n", [])])
def test_model_retrieval_selects_entries_by_number(mini_shop, llama_directory, reply, expected_titles):
    context = create_scripted_context(mini_shop, llama_directory, [reply])
    buffer = MemoryBuffer(context, MemorySettings(count=2), build_skills("a1", "b2", "c3"))
    (text,) = buffer.retrieve_memories(mini_shop.goals("test")[:1])
    assert text.splitlines()[1:] == [f"- {title}: about {title}" for title in expected_titles]
    assert context.counts["retrievals_empty"] == (not expected_titles)


def test_bm25_retrieval_selects_the_entry_that_matches_the_task(mini_shop, llama_directory):
    context = create_scripted_context(mini_shop, llama_directory, [])
    (episode,) = generate_demonstrations(mini_shop, 1)
    entries = build_skills("zebra", episode.task, "quasar")
    buffer = MemoryBuffer(context, MemorySettings(count=1, retrieval="bm25"), entries)
    (text,) = buffer.retrieve_memories([episode.goal])
    assert episode.task in text and "zebra" not in text


@pytest.mark.parametrize(
    ("settings", "expected_entries", "uses_expert"),
    [
        ({"kinds": ["skill"]}, [(0, "skill"), (1, "skill")], True),
        ({"successful_only": True}, [(1, "dynamics"), (1, "skill")], True),
        ({"kinds": ["dynamics"], "source": "exploration"}, [(0, "dynamics"), (1, "dynamics")], False),
    ],
)
def test_ablations_select_what_is_distilled(
    mini_shop, llama_directory, settings, expected_entries, uses_expert
):
    context = create_scripted_context(mini_shop, llama_directory, lambda request: "x\n")
    episodes = generate_demonstrations(mini_shop, 2)
    episodes[0].success, episodes[1].success = False, True
    buffer = MemoryBuffer(context, MemorySettings(**settings), [])
    buffer.learn_offline(episodes)
    assert [(entry.episode, entry.kind) for entry in buffer.entries] == expected_entries
    assert (f"Action: {episodes[1].turns[0].action}\n" in context.backend.decode_prompts()[-1]) == uses_expert


def test_reranking_returns_the_selected_attempt_and_counts_the_others(mini_shop, llama_directory):
    replies = [*(f"Action: search[try{index}]" for index in range(3)), " 2"]
    context = create_scripted_context(mini_shop, llama_directory, replies, 1)
    method, experience = build_method("cer_offline", samples=3), Experience(buffer=build_skills("tip"))
    (episode,) = method.evaluate(context, experience, mini_shop.goals("test")[:1])
    assert episode.turns[0].action == "search[try1]"
    assert context.counts["env_steps"] == 2
    assert "- tip: about tip" in context.backend.decode_prompts()[0]


@pytest.mark.parametrize(("selection", "expected_status"), [(" 1", "env_error"), (" 2", "step_limit")])
def test_reranking_includes_env_error_attempts(
    mini_shop, llama_directory, monkeypatch, selection, expected_status
):
    replies = ["Action: crash[1]", "Action: crash[1]", "Action: search[a]", selection]
    context = create_scripted_context(mini_shop, llama_directory, replies, 1)
    raise_on_action(monkeypatch, mini_shop)
    method = build_method("cer_offline", samples=2)
    (episode,) = method.evaluate(context, Experience(), mini_shop.goals("test")[:1])
    assert (episode.status, episode.reward) == (expected_status, 0)


@pytest.mark.parametrize("is_online", [False, True])
def test_reset_error_during_retrieval_fails_the_job(mini_shop, llama_directory, monkeypatch, is_online):
    context, trainer = create_model_context(mini_shop, llama_directory, max_steps=1)
    goal, call_indices = mini_shop.goals("test")[0], count()
    raise_on_call(monkeypatch, mini_shop, "reset", lambda options: next(call_indices) == 0)
    with pytest.raises(EnvError, match=f"reset of goal '{goal}'"):
        if is_online:
            LifetimeRunner(context, trainer, Frozen(memory=MemorySettings()), AgentSettings()).run_episode(
                goal
            )
        else:
            build_method("cer_offline").evaluate(context, Experience(), [goal])


def test_online_memory_reaches_only_later_episodes(mini_shop, llama_directory):
    replies = ["Action: a[1]\n", " First | one\n", "Action: a[2]\n", " Second | two\n"]
    context = create_scripted_context(mini_shop, llama_directory, replies, 1)
    mode = Frozen(memory=MemorySettings(kinds=["skill"], retrieval="bm25", entries_per_episode=1))
    runner = LifetimeRunner(context, None, mode, AgentSettings())
    for goal in mini_shop.goals("train")[:2]:
        runner.run_episode(goal)
    assert ["- First: one" in prompt for prompt in context.backend.decode_prompts()[::2]] == [False, True]
    assert [entry.episode for entry in runner.buffer.entries] == [0, 1]
