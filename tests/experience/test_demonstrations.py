"""Expert and imported demonstrations."""

import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import count, islice

import pytest

from pipeline.agents.rollout import EnvError
from pipeline.common.errors import InputError
from pipeline.experience.collection import get_demonstration_index
from pipeline.experience.demonstrations import (
    generate_expert_episodes,
    replay_logged_episodes,
    run_expert_episode,
    run_scripted_episode,
)
from pipeline.records import Episode, Turn
from tests.methods.failures import raise_on_action, raise_on_call
from tests.support import generate_demonstrations


@pytest.fixture
def env(mini_shop):
    return mini_shop.spawn()


def list_actions(episode):
    return [turn.action for turn in episode.turns]


def replay(env, logged):
    dropped = Counter()
    return list(replay_logged_episodes(env, logged, 15, 0, dropped)), dropped


def test_demonstrations_exclude_held_out_goals_and_groups_in_every_pass(env):
    held_out = generate_demonstrations(env, 200, "validation") + generate_demonstrations(env, 200, "test")
    episodes = generate_demonstrations(env, 2 * len(env.goals("train")))
    assert not {episode.group for episode in episodes} & {episode.group for episode in held_out}
    assert {episode.goal for episode in episodes} <= set(env.goals("train"))
    assert all(episode.reward == episode.details["best_reward"] for episode in episodes)


def test_expert_episodes_are_distinct_and_end_after_a_pass_without_a_new_one(env, monkeypatch):
    demonstrations = generate_demonstrations(env, 3)
    actions = {episode.goal: list_actions(episode) for episode in demonstrations}
    # The second pass varies the first goal only, and the third pass repeats the second.
    call_indices = count()

    def generate_actions(self, rng):
        call_index = next(call_indices)
        has_prefix = call_index >= 3 and self.goal == demonstrations[0].goal
        return iter(["jump[x]"] * has_prefix + actions[self.goal])

    monkeypatch.setattr(type(env), "goals", lambda self, split: list(actions))
    monkeypatch.setattr(type(env), "generate_expert_actions", generate_actions)
    episodes = list(islice(generate_expert_episodes(env, "train", 15, 0), 10))
    first_actions = actions[demonstrations[0].goal]
    assert [list_actions(episode) for episode in episodes] == [*actions.values(), ["jump[x]", *first_actions]]
    assert next(call_indices) == 9


def test_expert_that_solves_no_goal_raises_input_error(env):
    with pytest.raises(InputError, match="solves no train goal within `max_steps: 1`"):
        next(generate_expert_episodes(env, "train", 1, 0))


@pytest.mark.parametrize(("max_steps", "status"), [(15, "done"), (2, "step_limit")])
def test_scripted_episode_records_full_transitions(env, max_steps, status):
    episode = run_expert_episode(env, env.goals("train")[0], max_steps)
    first_page, _ = env.reset(options={"goal": episode.goal})
    results = [env.step(action) for action in list_actions(episode)]
    assert episode.status == status
    pages = [*(turn.page for turn in episode.turns), episode.final_page]
    assert pages == [first_page, *(result[0] for result in results)]
    transitions = [(turn.reward, turn.terminated, turn.truncated) for turn in episode.turns]
    assert transitions == [result[1:4] for result in results]


def test_scripted_episode_is_retried_once_after_step_raises(env, monkeypatch):
    goal, call_indices = env.goals("train")[0], count()
    expected = run_expert_episode(env, goal, 15)
    raise_on_call(monkeypatch, env, "step", lambda action: next(call_indices) == 1)
    assert run_expert_episode(env, goal, 15) == expected


@pytest.mark.parametrize("outcome_raises", [False, True])
def test_second_step_error_ends_as_env_error_with_reward_so_far(env, monkeypatch, outcome_raises):
    events = []
    outcome = type(env).outcome

    def get_partial_outcome(self):
        if outcome_raises and events[-1] == "crash[1]":
            raise RuntimeError("the simulator is gone")
        return replace(outcome(self), reward=0.25 if "search[a]" in events[-2:] else 0.0)

    raise_on_call(monkeypatch, env, "reset", lambda options: events.append("reset"))
    raise_on_call(monkeypatch, env, "step", lambda action: events.append(action) or "crash" in action)
    monkeypatch.setattr(type(env), "outcome", get_partial_outcome)
    replies = [(None, "search[a]"), (None, "crash[1]"), (None, "search[b]")]
    episode = run_scripted_episode(env, env.goals("train")[0], replies.copy, 15)
    assert (episode.status, episode.reward, episode.success) == ("env_error", 0.25, False)
    assert list_actions(episode) == ["search[a]", "crash[1]"]
    assert "RuntimeError: step failed" in episode.error
    assert events.count("crash[1]") == 2


def test_reset_error_raises_env_error_with_the_goal(env, monkeypatch):
    goal = env.goals("train")[0]
    raise_on_call(monkeypatch, env, "reset", lambda options: True)
    with pytest.raises(EnvError, match=f"reset of goal '{goal}'"):
        run_expert_episode(env, goal, 15)


def test_imported_held_out_and_unknown_goals_are_dropped_and_counted(env):
    train = generate_demonstrations(env, 3)
    held_out = generate_demonstrations(env, 2, "test") + generate_demonstrations(env, 1, "validation")
    unknown = Episode("g", "a mug", [Turn("Find a mug", "search[mug]")], "done", 1.0)
    episodes, dropped = replay(env, [*train, *held_out, unknown])
    assert {episode.goal: episode.turns for episode in episodes} == {
        episode.goal: episode.turns for episode in train
    }
    assert dropped == {"held_out": 3, "unknown_goal": 1}


def test_logged_goal_id_is_used_only_if_its_task_matches(env, monkeypatch):
    first, second = generate_demonstrations(env, 2)
    monkeypatch.setattr(type(env), "goal_for", lambda self, task: None)
    episodes, dropped = replay(env, [first, replace(second, goal=first.goal)])
    assert [episode.goal for episode in episodes] == [first.goal]
    assert dropped == {"unknown_goal": 1}


def test_imported_duplicates_are_dropped_and_counted(env):
    (episode,) = generate_demonstrations(env, 1)
    with_thoughts = replace(episode, turns=[replace(turn, thought="hm") for turn in episode.turns])
    longer = replace(episode, turns=[Turn("", "jump[x]"), *episode.turns])
    episodes, dropped = replay(env, [episode, episode, with_thoughts, longer])
    assert sorted(map(list_actions, episodes)) == sorted([list_actions(episode), list_actions(longer)])
    assert dropped == {"duplicate": 2}


def test_imported_failing_and_unfinished_episodes_are_dropped_and_counted(env, monkeypatch):
    (episode,) = generate_demonstrations(env, 1)
    raise_on_action(monkeypatch, env)
    logged = [replace(episode, turns=[Turn("", "crash[1]")]), replace(episode, turns=episode.turns[:1])]
    assert replay(env, logged) == ([], {"env_error": 1, "unfinished": 1})


def test_demonstration_index_is_required():
    episode = Episode("g", "task", [], "done", 1.0)
    assert get_demonstration_index(replace(episode, demonstration_index=0)) == 0
    with pytest.raises(ValueError, match="no demonstration_index"):
        get_demonstration_index(episode)


def test_planning_imports_no_slow_library():
    script = """
import sys
import pipeline.experience.demonstrations
from pipeline.lifetimes.base import MODE_LOADER
from pipeline.methods.base import METHOD_LOADER
for loader in (METHOD_LOADER, MODE_LOADER):
    for kind in loader.list_builtin_kinds():
        loader.load_class(kind)
print(sorted({"torch", "transformers", "bm25s"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
