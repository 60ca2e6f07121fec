import pytest

from pipeline.analysis.results import load_results
from pipeline.analysis.summaries import summarize_cells, summarize_lifetimes
from pipeline.records import Episode
from tests.analysis.synthetic import add_table, make_episode, write_cell


def test_summary_has_one_row_per_cell_with_cost(tmp_path):
    first = [make_episode(0, 1.0), make_episode(1, 0.5), make_episode(2, None, status="error")]
    cells = [
        write_cell(tmp_path, "et", first, {"train_tokens": 700}, n=8),
        write_cell(
            tmp_path, "et", [make_episode(0, 0.0), make_episode(1, 0.0)], n=8, seed=1, restricted=True
        ),
    ]
    summary = summarize_cells(load_results(cells))
    leading_columns = (
        "env model method n distinct_goals seed goals score score_low score_high sr sr_low sr_high"
    )
    assert summary.columns[:14] == [*leading_columns.split(), "collect_tokens"]
    assert summary.select("seed", "goals", "errors", "score", "sr", "train_tokens", "restricted").rows() == [
        (0, 2, 1, 75, 50, 700, False),
        (1, 2, 0, 0, 0, 0, True),
    ]


def write_lifetime(root, mode, seed, order, bonus=0.0):
    """Higher goals are easier, so the score rises with an ascending order even without learning."""
    episodes = [
        make_episode(goal, goal / 20 + bonus, lifetime_index=index) for index, goal in enumerate(order)
    ]
    control = None if mode == "frozen" else "frozen"
    files = write_cell(
        root, mode, episodes, {"updates": 12 + seed}, family="lifetime", seed=seed, control=control
    )
    return add_table(files, "probe", Episode, [make_episode(goal, 2 * bonus) for goal in (50, 51)])


def test_goal_order_trend_gives_zero_gain(tmp_path):
    study = load_results(write_lifetime(tmp_path, mode, 0, range(12)) for mode in ("frozen", "hybrid"))
    frozen, hybrid = summarize_lifetimes(study).to_dicts()
    assert (hybrid["first_third"], hybrid["last_third"], hybrid["climb"]) == pytest.approx((7.5, 47.5, 40))
    assert (hybrid["gain"], frozen["gain"]) == (0, None)


def test_gain_uses_only_orders_shared_with_control(tmp_path):
    lifetimes = [
        write_lifetime(tmp_path, "frozen", 0, range(12)),
        write_lifetime(tmp_path, "hybrid", 0, range(12), bonus=0.1),
        write_lifetime(tmp_path, "hybrid", 1, range(11, -1, -1), bonus=0.4),
    ]
    hybrid = summarize_lifetimes(load_results(lifetimes)).row(1, named=True)
    expected = {
        "gain": 10,
        "gain_low": 10,
        "probe_gain": 20,
        "orders": 2,
        "paired_orders": 1,
        "updates": 12.5,
    }
    assert {name: hybrid[name] for name in expected} == pytest.approx(expected)
    assert (hybrid["episodes"], hybrid["caveat"]) == (24, "")


def test_different_goal_order_adds_caveat(tmp_path):
    lifetimes = [
        write_lifetime(tmp_path, "frozen", 0, range(12)),
        write_lifetime(tmp_path, "hybrid", 0, range(11, -1, -1)),
    ]
    assert summarize_lifetimes(load_results(lifetimes))["caveat"][1] == "different goal orders"


def test_error_status_does_not_shift_thirds(tmp_path):
    episodes = [
        make_episode(0, None, status="error", lifetime_index=0),
        *(make_episode(n, n / 10, lifetime_index=n) for n in range(1, 6)),
    ]
    row = summarize_lifetimes(
        load_results([write_cell(tmp_path, "frozen", episodes, family="lifetime")])
    ).row(0, named=True)
    assert (row["first_third"], row["last_third"], row["errors"]) == pytest.approx((10, 45, 1))
