"""Environment errors, missing rewards, truncation and distinct goals, in the summaries and on the pages."""

from dataclasses import replace

import pytest

from pipeline.analysis.results import load_results
from pipeline.analysis.summaries import summarize_cells, summarize_lifetimes
from pipeline.records import Episode, Turn
from pipeline.reports.document import TEMPLATES, Table, Text
from pipeline.reports.pages import behavior, early_experience, index, lifetime, scaling
from pipeline.reports.traces import iterate_traces
from tests.analysis.synthetic import MARKUP, add_table, make_episode, write_cell
from tests.reports.site import find_blocks

PAGE_BUILDERS = {
    "index": lambda study: index.build_page(study, {}),
    "scaling": scaling.build_page,
    "early_experience": early_experience.build_page,
    "behavior": behavior.build_page,
}


def list_warnings(page):
    return [text.text for text in find_blocks(page, Text) if text.style == "warning"]


def find_result_table(page):
    return next(table for table in find_blocks(page, Table) if "Score" in table.columns)


def render_trace(tmp_path, episode):
    (trace,) = iterate_traces(load_results([write_cell(tmp_path, "act", [episode])]), [0])
    return str(TEMPLATES.get_template("trace.html").module.render_trace(trace))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One goal of five is solved; the others end in env_error, one of them with reward 0.5."""
    turns = [Turn("page", "go", dropped_page_tokens=count) for count in (7, 0, 2)]
    episodes = [make_episode(0, 1.0, turns)]
    episodes += [make_episode(goal, 0.5 * (goal == 1), status="env_error") for goal in range(1, 5)]
    measures = {"distinct_goals": 6, "truncated_training_observations": 3, "held_out_duplicates": 11}
    root = tmp_path_factory.mktemp("counts")
    return load_results([write_cell(root, "il", episodes, measures=measures, n=8, family="early_experience")])


def test_summary_includes_env_errors_in_means_and_has_counts(study):
    expected = {
        **{"score": 30, "sr": 20, "goals": 5, "env_errors": 4, "errors": 0, "episodes_without_reward": 0},
        **{"n": 8, "distinct_goals": 6, "truncated_observations": 2, "truncated_training_observations": 3},
    }
    assert summarize_cells(study).select(*expected).row(0, named=True) == expected
    assert study.episodes["reason"].to_list() == ["success"] + ["environment error"] * 4


@pytest.mark.parametrize("name", PAGE_BUILDERS)
def test_page_shows_counts_in_warnings_and_result_table(study, name):
    page = PAGE_BUILDERS[name](study)
    assert [warning.partition(". ")[0] for warning in list_warnings(page)] == [
        "Episodes that ended in an environment error: 4 in il (N=8)",
        "Observations truncated to fit `agent.window`: 2 in il (N=8)",
        "Training observations truncated to fit `agent.window`: 3 in il (N=8)",
    ]
    table = find_result_table(page)
    expected = {
        "Distinct training goals": 6,
        "Environment errors": 4,
        "Truncated observations": 2,
        "Truncated in training": 3,
    }
    assert {column: table.rows[0][column] for column in table.columns if column in expected} == expected


def test_failure_table_counts_env_errors(study):
    (table,) = (
        table
        for table in find_blocks(behavior.build_page(study), Table)
        if table.title == "Episodes by ending"
    )
    assert table.rows == [{"Method": "il (N=8)", "Success": 1, "Environment error": 4}]


@pytest.mark.parametrize("name", ["index", "scaling"])
def test_page_shows_environment_measures(study, name):
    rows = [row for table in find_blocks(PAGE_BUILDERS[name](study), Table) for row in table.rows]
    assert [row["Value"] for row in rows if row.get("Measure") == "held_out_duplicates"] == [11]


def test_zero_counts_add_no_warning_or_column(tmp_path):
    page = behavior.build_page(load_results([write_cell(tmp_path, "act", [make_episode(0, 1.0)])]))
    assert list_warnings(page) == []
    assert list(find_result_table(page).columns) == ["Method", "Score", "SR", "Goals", "Episodes"]


def test_episodes_without_reward_are_counted_beside_each_mean(tmp_path):
    episodes = [
        make_episode(0, 1.0),
        make_episode(1, None, status="error"),
        make_episode(2, None, status="unknown"),
    ]
    study = load_results(write_cell(tmp_path, method, episodes) for method in ("act", "react"))
    assert summarize_cells(study).select("score", "errors", "episodes_without_reward").row(0) == (100, 1, 2)
    page = scaling.build_page(study)
    assert list_warnings(page) == [
        "Episodes without a reward, which the mean score leaves out: 2 in act; 2 in react.",
        "Of those, technical failures, which every mean leaves out: 1 in act; 1 in react.",
    ]
    caveats = [row["Caveat"] for table in find_blocks(page, Table) for row in table.rows if "Caveat" in row]
    assert caveats == ["episodes without a reward left out: 4"]


def test_lifetime_and_probe_count_env_errors_separately(tmp_path):
    episodes = [make_episode(goal, 0.0, status="env_error", lifetime_index=goal) for goal in range(3)]
    files = write_cell(tmp_path, "frozen", episodes, family="lifetime")
    study = load_results([add_table(files, "probe", Episode, [make_episode(9, 0.0, status="env_error")])])
    assert summarize_lifetimes(study).select("episodes", "env_errors").row(0) == (3, 3)
    lifetime_warning, probe_warning = list_warnings(lifetime.build_page(study))
    assert ("3 in frozen" in lifetime_warning, "1 in frozen" in probe_warning) == (True, True)


def test_trace_marks_truncation_and_env_error(tmp_path):
    turns = [Turn("long", "go", dropped_page_tokens=7), Turn("short", "go", dropped_page_tokens=0)]
    html = render_trace(tmp_path, make_episode(0, 0.5, turns, "env_error", error="KeyError: door"))
    assert html.count("Truncated") == 1
    assert "did not see 7 of" in html
    assert "Reward 0.5. Environment error" in html
    assert "KeyError: door" in html


@pytest.mark.parametrize(
    ("policy_observation", "expected"),
    [
        (None, "<pre>act</pre>"),
        ("No action.", "<pre><mark>No action.</mark></pre>"),
        ("No action.\nact", "<pre><mark>No action.\n</mark>act</pre>"),
        ("act\nRepeated.", "<pre>act<mark>\nRepeated.</mark></pre>"),
    ],
)
def test_trace_shows_prompt_text_and_marks_feedback(tmp_path, policy_observation, expected):
    html = render_trace(
        tmp_path, make_episode(0, 0.0, [Turn("act", "go", policy_observation=policy_observation)])
    )
    assert expected in html
    assert ("feedback from the pipeline" in html) == (policy_observation is not None)


def test_trace_escapes_feedback_final_page_and_error(tmp_path):
    turn = Turn(MARKUP, "go", policy_observation=f"{MARKUP}\n{MARKUP}")
    html = render_trace(
        tmp_path, replace(make_episode(0, 0.0, [turn], "env_error"), final_page=MARKUP, error=MARKUP)
    )
    assert (html.count("<img"), html.count("&lt;img")) == (0, 4)
