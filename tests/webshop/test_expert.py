import random
import re
from itertools import pairwise

import pytest

from pipeline.envs.webshop.expert import build_queries
from tests.webshop.catalogues import VIEWS, run_actions, run_expert


def extract_words(text):
    return set(re.findall(r"\w+", text.lower()))


@pytest.mark.parametrize("view", VIEWS)
def test_expert_uses_only_visible_results_and_reaches_best_reward(open_real_env, view):
    env, solved_count, detour_count = open_real_env(view), 0, 0
    goals = env.goals("train")[:300]
    for seed, goal in enumerate(goals):
        steps = run_expert(env, goal, seed)
        assert len(steps) <= 15
        for (_, page, _), (_, _, info) in pairwise(steps):
            assert info["valid"]
            assert info["event"] != "open" or view == "compact" or info["subject"] in page
        searches = [info["subject"] for _, _, info in steps if info["event"] == "search"]
        assert extract_words(" ".join(searches)) <= extract_words(env.task)
        detour_count += len(searches) > 1 or any(
            info["event"] in ("back", "paginate") for _, _, info in steps
        )
        solved_count += env.outcome().reward >= env.outcome().best_reward
    assert solved_count >= (0.85 if view == "react" else 0.97) * len(goals)
    assert 0.05 * len(goals) < detour_count < 0.35 * len(goals)


def test_generated_goals_are_solvable_but_not_always_by_first_result(open_generated_env):
    env, first_result_count = open_generated_env("compact"), 0
    goals = env.goals("test")[:200]
    for goal in goals:
        steps = run_expert(env, goal)
        assert env.outcome().success
        first_result_count += [info["rank"] for _, _, info in steps if info["rank"]] == [1]
    assert 0.4 * len(goals) < first_result_count < 0.8 * len(goals)


def test_expert_recovers_from_wrong_actions(open_sample_env):
    env = open_sample_env("compact")
    for wrong_actions in (
        ["search[mat]", "click[1]", "click[features]"],
        ["search[rug]", "click[1]", "click[red]"],
    ):
        run_actions(env, *wrong_actions)
        for action in env.generate_expert_actions(random.Random(0)):
            env.step(action)
        assert env.outcome().details["exact"]


def test_queries_omit_filler_words_and_option_names():
    task = (
        "Find me soft, warm men's socks with wool for hiking with color: dark red, and size: 9.5, "
        "and price lower than 20.00 dollars"
    )
    first_queries = {build_queries(task, random.Random(seed))[0] for seed in range(30)}
    assert first_queries == {
        "soft warm men's socks wool hiking dark red 9.5",
        "warm men's socks wool hiking dark red 9.5",
    }


def test_careful_expert_opens_results_in_rank_order(open_real_env):
    env, back_count, invalid_count = open_real_env("compact", expert="careful"), 0, 0
    for seed, goal in enumerate(env.goals("train")[:400]):
        steps = run_expert(env, goal, seed)
        assert len(steps) <= 15 and steps[-1][2]["event"] == "buy"
        assert extract_words(steps[0][0]) - {"search"} <= extract_words(env.task)
        events = [info["event"] for _, _, info in steps]
        assert all(next_event == "back" for event, next_event in pairwise(events) if event is None)
        if events.count("search") == 1 and env.outcome().success:
            ranks = [info["rank"] for _, _, info in steps if info["rank"]]
            assert ranks[1:] == sorted(set(ranks[1:]))  # the first may be a random distractor
        back_count, invalid_count = back_count + events.count("back"), invalid_count + events.count(None)
    assert 20 < invalid_count < back_count / 2


def test_careful_expert_query_repeats_option_values(open_sample_env):
    env = open_sample_env("compact", expert="careful")
    run_actions(env)
    assert (
        next(env.generate_expert_actions(random.Random(0)))
        == "search[a wool rug, café, 5 | 6, café, 5 | 6, café, 5 | 6]"
    )
