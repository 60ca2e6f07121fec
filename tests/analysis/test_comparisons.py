import pytest

from pipeline.analysis import behavior, memory
from pipeline.analysis.comparisons import (
    Comparison,
    describe_findings,
    describe_mismatches,
    list_primary_comparisons,
)
from pipeline.analysis.results import load_results
from tests.analysis.synthetic import make_episode, make_turn, write_cell


def make_episodes(*rewards, **fields):
    return [make_episode(goal, reward, **fields) for goal, reward in enumerate(rewards)]


@pytest.fixture
def compare(tmp_path):
    def compare_episodes(base, treated, **labels):
        study = load_results([write_cell(tmp_path, "a", base), write_cell(tmp_path, "b", treated, **labels)])
        by_method = {condition.key.method: condition for condition in study.conditions}
        return Comparison(by_method["b"], by_method["a"])

    return compare_episodes


def test_pairing_removes_goal_difficulty_variance(compare):
    base = [goal / 40 for goal in range(30)]
    comparison = compare(make_episodes(*base), make_episodes(*(reward + 0.05 for reward in base))[::-1])
    assert comparison.treated.estimate_mean("score").low < comparison.base.estimate_mean("score").high
    assert (
        comparison.describe_finding()
        == "b scores 5.0 points higher than a (95% interval +5.0 to +5.0, 30 goals)."
    )


def test_interval_containing_zero_reports_no_clear_difference(compare):
    comparison = compare(make_episodes(*[0, 1] * 10), make_episodes(*[1, 0] * 9, 1, 1))
    assert comparison.describe_finding().startswith("No clear difference between b and a: +5.0 points")


def test_too_few_groups_report_no_clear_difference(compare):
    base, treated = (
        [make_episode(goal, reward, group=f"p{goal % 3}") for goal in range(60)] for reward in (0, 1)
    )
    assert "No clear difference" in compare(base, treated).describe_finding()
    assert "too few independent goals" in compare(base, treated).describe_finding()


def test_repeats_are_averaged_per_goal_before_pairing(compare):
    treated = [*[make_episode(0, 1.0)] * 9, make_episode(1, 0.0)]
    assert compare(make_episodes(0, 0), treated).estimate_difference().mean == 50


def test_missing_values_are_dropped_per_metric(compare):
    open_turns = [make_turn("results", "click[a]", "open", "A", 3)]
    comparison = compare(
        make_episodes(1, 0, turns=open_turns), [make_episode(0, 1.0, open_turns), make_episode(1, 1.0)]
    )
    assert [comparison.estimate_difference(metric).goal_count for metric in ("score", "first_open_rank")] == [
        2,
        1,
    ]
    assert comparison.estimate_difference("turns", both_solved=True).goal_count == 1


@pytest.mark.parametrize(
    ("labels", "caveat", "goal_count"),
    [
        ({}, "", 2),
        ({"view": "text"}, "not compared: different views: text and compact", 0),
        ({"split": "ood"}, "not compared: different splits: ood and test", 0),
        ({"model": "other"}, "not compared: different models", 0),
        ({"restricted": True}, "different decoding restrictions", 2),
        ({"data_checksum": "other"}, "not compared: different data", 0),
        ({"env": "other"}, "not compared: different environments", 0),
    ],
)
def test_setting_mismatch_adds_caveat_or_blocks_comparison(compare, labels, caveat, goal_count):
    comparison = compare(make_episodes(0, 0), make_episodes(1, 1), **labels)
    assert (comparison.caveat, comparison.estimate_difference().goal_count) == (caveat, goal_count)
    assert caveat in comparison.describe_finding()
    assert bool(describe_mismatches([comparison.treated, comparison.base])) == bool(caveat)
    assert any(behavior.select_example_pairs(comparison).values()) == bool(goal_count)


def test_pairing_requires_equal_goal_id_and_instruction(compare):
    treated = make_episodes(1, 1, 1)
    treated[0].task += ", and price lower than 40.00 dollars"
    assert compare(make_episodes(0, 0), treated).caveat == "only 1 shared goals, of 3 and 2"


def test_reference_selection_order(tmp_path):
    early = {"family": "early_experience"}
    cells = [
        ("act", {}),
        ("chat_act", {}),
        ("il", {"n": 8, "history": 2, **early}),
        ("il", {"n": 32, "history": 2, **early}),
        ("il_full", {"n": 8, "kind": "il", **early}),
        ("iwm", {"n": 8, "history": 2, **early}),
        ("iwm_full", {"n": 8, "kind": "iwm", **early}),
        ("grpo", {"n": 8, "start": "iwm", "family": "rl"}),
        ("cer", {"control": "chat_act", "family": "cer"}),
    ]
    study = load_results(write_cell(tmp_path, method, make_episodes(1), **labels) for method, labels in cells)
    assert [comparison.name for comparison in list_primary_comparisons(study.evaluations)] == [
        "chat_act against act",
        "il (N=32) against act",
        "il_full (N=8) against act",
        "iwm (N=8) against il (N=8)",
        "iwm_full (N=8) against il_full (N=8)",
        "grpo (N=8) against iwm (N=8)",
        "cer against chat_act",
    ]


def test_top_score_uses_largest_n(tmp_path):
    cells = [("act", 0, 0.5), ("et", 8, 1.0), ("et", 32, 0.25)]
    study = load_results(
        write_cell(tmp_path, method, make_episodes(*[reward] * 12), n=n) for method, n, reward in cells
    )
    top_finding, scaling_finding = describe_findings(study.evaluations)
    assert "act has the top score, 50.0" in top_finding
    assert scaling_finding.startswith("et (N=32) scores 75.0 points lower than et (N=8)")


def test_example_selection_rules_break_ties_by_goal_id(compare):
    def make_run(*rows):
        return [
            make_episode(f"g_{n}", reward, [make_turn("search", "a", tokens=tokens)] * steps)
            for n, reward, steps, tokens in rows
        ]

    base = make_run(
        (10, 1, 5, 1), (9, 1, 6, 1), (1, 1, 2, 1), (2, 0, 1, 9), (3, 0, 9, 2), (4, 1, 9, 1), (5, 1, 1, 1)
    )
    treated = make_run(
        (10, 1, 2, 1), (9, 1, 3, 1), (1, 1, 4, 1), (2, 1, 1, 1), (3, 1, 1, 15), (4, 0, 3, 1), (5, 0, 4, 1)
    )
    pairs = behavior.select_example_pairs(compare(base, treated)).values()
    assert [[(base + treated)[index].goal for index in pair] for pair in pairs] == [
        ["g_9", "g_9"],
        ["g_2", "g_2"],
        ["g_5", "g_5"],
    ]


def test_stability_plasticity_and_overhead(compare):
    def make_run(solved, steps):
        turns = [make_turn("search", "a")] * steps
        return [
            make_episode(goal, float(goal in solved), turns, template="aabcdefg"[goal]) for goal in range(8)
        ]

    effects = memory.compute_memory_effects(compare(make_run({0, 2, 3, 4}, 4), make_run({1, 2, 3, 5, 6}, 5)))
    success_rates = {"cross_template_sr": 500 / 7, "cross_template_sr_base": 400 / 7}
    assert effects == pytest.approx({"stability": 75, "plasticity": 150, "overhead": 25, **success_rates})
    assert memory.compute_memory_effects(compare(make_run(set(), 4), make_run({1}, 4)))["stability"] is None
