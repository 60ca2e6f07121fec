import polars as pl
import pytest

from pipeline.analysis import behavior
from pipeline.analysis.results import load_results
from pipeline.records import Turn
from pipeline.reports.traces import iterate_traces
from tests.analysis.synthetic import make_episode, make_purchase_details, make_turn, write_cell

MIXED_TURNS = [
    make_turn("search", "search[Red  Mug]", "search", "Red  Mug", tokens=10),
    make_turn("results", None, tokens=40),
    make_turn("results", "click[next >]", "paginate", tokens=2),
    make_turn("results", "click[a]", "open", "A", 12),
    make_turn("product", "click[red]", "option", "color"),
    make_turn("product", "click[blue]", "option_change", "color"),
    make_turn("product", "think[hm]", "think"),
    make_turn("product", "click[nothing]"),
    make_turn("product", "click[back to search]", "back"),
    make_turn("search", "search[red mug ]", "search", "red mug ", tokens=20),
    make_turn("results", "click[a]", "open", "A", 2),
    make_turn("product", "click[features]", "read"),
    make_turn("detail", "click[< prev]", "back"),
    make_turn("product", "click[buy now]", "buy"),
]


@pytest.fixture
def load_episodes(tmp_path):
    return lambda *episodes: load_results([write_cell(tmp_path, "act", episodes)])


def test_every_metric_matches_expected_count(load_episodes):
    expected = {
        **{"turns": 14, "actions": 12, "valid_actions": 11, "invalid_actions": 1, "protocol_errors": 1},
        **{"think_steps": 1, "tokens": 122, "tokens_per_turn": 122 / 14, "first_turn_tokens": 10},
        **{"input_tokens": 1400, "searches": 2, "unique_queries": 1, "opens": 2, "unique_products": 1},
        **{"revisits": 1, "option_selections": 2, "option_changes": 1, "paginations": 1, "backtracks": 2},
        **{"reads": 1, "first_open_rank": 12, "query_repeats": 2, "action_repeats": 2, "score": 50, "sr": 0},
    }
    assert (
        load_episodes(make_episode(1, 0.5, MIXED_TURNS)).episodes.select(*expected).row(0, named=True)
        == expected
    )


def test_per_episode_and_pooled_token_means_differ(load_episodes):
    short, long = [make_turn("search", "a", tokens=10)], [make_turn("search", "a", tokens=2)] * 3
    episodes = load_episodes(make_episode(1, 0, short), make_episode(2, 0, long)).episodes
    assert (episodes["tokens_per_turn"].mean(), behavior.compute_pooled_tokens_per_turn(episodes)) == (6, 4)


def test_repair_phase_does_not_cross_episode_boundary(load_episodes):
    study = load_episodes(
        make_episode(1, 0, [make_turn("search", None, tokens=30)]), make_episode(2, 0, MIXED_TURNS)
    )
    phases = behavior.compute_tokens_by_phase(study.conditions[0], study.turns)
    assert phases.select("phase", "turns", "mean").rows() == [
        ("search", 3, 20),
        ("results", 3, 50 / 3),
        ("product", 7, 5),
        ("detail", 1, 5),
        ("protocol repair", 1, 2),
    ]


def test_distributions_by_outcome(load_episodes):
    study = load_episodes(
        *(make_episode(n, float(n == 11), [make_turn("search", "a")] * n) for n in range(1, 12))
    )
    distribution = (
        behavior.compute_distributions(study.conditions[0], pl.col("outcome"))
        .filter(metric="turns")
        .drop("metric")
    )
    assert distribution.rows() == [("failure", 10, 5.5, 5.5, pytest.approx(9.1)), ("success", 1, 11, 11, 11)]


def test_error_status_is_excluded_from_means(load_episodes):
    study = load_episodes(make_episode(1, 1.0), make_episode(2, None, [], "error", error="out of memory"))
    assert (study.conditions[0].estimate_mean("score").mean, len(study.conditions[0].episodes)) == (100, 1)
    assert "out of memory" in next(iterate_traces(study, [1]))["explanation"]


def test_unrecorded_values_are_null(load_episodes):
    row = load_episodes(make_episode(1, None, [Turn("a room", "go north")], "unknown")).episodes.row(
        0, named=True
    )
    unrecorded_columns = [
        "score",
        "sr",
        "tokens",
        "input_tokens",
        "valid_actions",
        "invalid_actions",
        "searches",
        "opens",
    ]
    assert [row[name] for name in unrecorded_columns] == [None] * len(unrecorded_columns)
    assert (row["turns"], row["outcome"]) == (1, "not recorded")


def test_option_changes_are_null_without_option_names(load_episodes):
    study = load_episodes(
        make_episode(1, 1.0, [make_turn("product", "click[red]", "option")]), make_episode(2, 1.0)
    )
    assert study.episodes.select("option_selections", "option_changes").rows() == [(1, None), (0, None)]


@pytest.mark.parametrize(
    ("reason", "details"),
    [
        ("goal unreachable", make_purchase_details(option_hits=0, best_reward=0.75)),
        ("wrong product", make_purchase_details(attribute_hits=1, price_ok=0)),
        ("wrong product", make_purchase_details(type=0.5)),
        ("over budget", make_purchase_details(price_ok=0)),
        ("missed option", make_purchase_details(option_hits=0, best_reward=0.9)),
        ("missed option", make_purchase_details(option_hits=0, attribute_hits=1, target_bought=1)),
        ("cause not recorded", {}),
    ],
)
def test_purchase_failure_reason(load_episodes, reason, details):
    assert load_episodes(make_episode(1, 0.75, details=details)).episodes["reason"].item() == reason


def test_loop_and_think_trap_classification(load_episodes):
    def make_repeating_episode(*actions, status="step_limit"):
        return make_episode(1, 0.0, [make_turn("results", action) for action in actions], status)

    study = load_episodes(
        make_repeating_episode("search[a b]", "search[A  b]", "search[a b]", "search[a b]"),
        make_repeating_episode(*["click[x]"] * 3),
        make_repeating_episode("search[a]", "search[b]", "search[c]"),
        make_repeating_episode(*["search[a]"] * 3, status="done"),
    )
    assert study.episodes.select("reason", "think_trap").rows() == [
        ("loop", True),
        ("loop", False),
        ("out of steps", False),
        ("cause not recorded", False),
    ]


def test_trace_has_its_turns_and_reward_explanation(load_episodes):
    study = load_episodes(
        make_episode(1, 0, MIXED_TURNS),
        make_episode(2, 0, []),
        make_episode(3, 0.75, details=make_purchase_details(option_hits=0)),
    )
    last, empty, first = iterate_traces(study, [2, 1, 0])
    assert [len(trace["steps"]) for trace in (last, empty, first)] == [1, 0, 14]
    assert "1 * (2 of 2 attributes + 0 of 1 options + 1 for the price) / 4" in last["explanation"]
