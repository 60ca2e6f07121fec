"""The compact view's marks on the results that match a query best."""

from dataclasses import replace

import pytest

from pipeline.envs.webshop import SETTINGS
from pipeline.envs.webshop.marks import find_best_matches
from pipeline.envs.webshop.product import Product
from pipeline.envs.webshop.site import Listing
from pipeline.methods.baseline import Baseline
from tests.webshop.catalogues import run_actions, run_expert

KITES = (
    Product("A", "Kite", [1], 1, {"color": ["red", "dark blue"]}),
    Product("B", "Kite", [1], 1, {"color": ["dark red"]}, description="Of nylon."),
    Product("C", "Nylon Kites", [1], 1, attributes=["hidden"], category="hidden"),
)


@pytest.mark.parametrize(
    ("query", "indices"),
    [("nylon kite, dark red", [1]), ("kite, dark red", [1]), ("nylon", [1, 2]), ("kite, hidden", [0, 1, 2])],
)
def test_results_with_fewest_missing_terms_are_marked(query, indices):
    assert find_best_matches(Listing(query, 1, 3, KITES)) == indices


def test_marks_bracket_result_number_and_set_view_label(open_sample_env):
    env = open_sample_env("compact", marks=True)
    lines = run_actions(env, "search[door mat, wool rug, café]").splitlines()
    assert [line for line in lines if "[" in line] == ["[1] wool rug $12-16"] and len(lines) == 10
    assert run_actions(env, "search[zzz]") == "No results."
    assert env.get_labels()["view"] == "compact_marked"


def test_marks_are_independent_of_goal(open_generated_env):
    env = open_generated_env("compact", marks=True)
    query = run_expert(env, env.goals("test")[0])[0][0]
    pages = set()
    for goal in env.goals("test")[:10]:
        env.reset(options={"goal": goal})
        env._goal = replace(env._goal, text="")
        pages.add(env.step(query)[0])
    assert len(pages) == 1 and "[" in pages.pop()


def test_careful_expert_and_informed_baseline_open_marked_results(open_real_env):
    env, marked_open_count = open_real_env("compact", marks=True, expert="careful"), 0
    goals = env.goals("train")[:200]
    for goal in goals:
        (_, page, _), (action, *_), *_ = run_expert(env, goal)
        marked_open_count += action.removeprefix("click") in page
    assert marked_open_count > 175
    assert (
        sum(Baseline(kind="baseline", informed=True).run_script(env, goal, 15).success for goal in goals)
        > 160
    )


def test_marks_require_compact_view():
    with pytest.raises(ValueError, match="marks needs view: compact"):
        SETTINGS(marks=True)
