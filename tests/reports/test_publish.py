"""A study whose cells differ in split, view and number of goals, as `publish` and the pages show it."""

import random
from xml.etree import ElementTree

import polars as pl
import pytest

from pipeline.analysis.comparisons import describe_findings
from pipeline.analysis.conditions import group_by_panel
from pipeline.analysis.results import load_results
from pipeline.records import Episode
from pipeline.reports.site import write_published_files
from tests.analysis.synthetic import add_table, make_episode, simulate_shopper, write_cell
from tests.reports.site import build_site

SCALING_METHODS = ["et", "obs_act", "et_text", "baseline", "expert"]
FILES = ["summary.csv", "comparisons.csv", "scaling_curve.svg", "lifetime.csv", "lifetime.svg"]


def write_reference(root):
    rng = random.Random(0)

    def write_evaluation(method, skill, goals=30, **labels):
        return write_cell(
            root, method, [simulate_shopper(goal, skill, rng) for goal in range(goals)], **labels
        )

    trained, scripted = {"family": "experience_tuning", "kind": "et"}, {"family": "scripted"}
    cells = [
        write_evaluation("baseline", 0.3, 60, **scripted),
        write_evaluation("expert", 2, 60, **scripted),
        write_evaluation("best", 0.9, 60, n=512, control="baseline", **trained),
        write_evaluation("baseline_ood", 0.3, 60, split="ood", kind="baseline", **scripted),
        write_evaluation(
            "best_ood", 0.8, 60, n=512, split="ood", start="best", control="baseline_ood", **trained
        ),
        *(write_evaluation("et", 0.3 + n / 200, n=n, control="obs_act", **trained) for n in (8, 64)),
        *(write_evaluation("obs_act", 0.2, n=n, family="experience_tuning") for n in (8, 64)),
        *(write_evaluation("et_text", 0.3, n=n, env="shop_text", view="text", **trained) for n in (8, 64)),
    ]
    lifetimes = []
    for mode, gain, extra_steps, orders in [
        ("frozen", 0, 0, 3),
        ("hybrid", 0.1, 0, 3),
        ("branching", 0.25, 900, 1),
    ]:
        for seed in range(orders):
            order = random.Random(seed).sample(range(30), 30)
            episodes = [
                make_episode(goal, goal / 50 + gain, lifetime_index=index) for index, goal in enumerate(order)
            ]
            labels = {"family": "lifetime", "split": "train", "control": "frozen" if gain else None}
            files = write_cell(
                root, mode, episodes, {"train_env_steps": 500 + extra_steps}, seed=seed, **labels
            )
            lifetimes.append(add_table(files, "probe", Episode, [make_episode(99, gain)], split="test"))
    return cells, lifetimes


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_reference(tmp_path_factory.mktemp("reference"))


@pytest.fixture(scope="module")
def published(study, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("published")
    write_published_files(*study, [], SCALING_METHODS, output_directory)
    return output_directory


def test_summary_keeps_split_view_and_goal_count_per_cell(published):
    summary = pl.read_csv(published / "summary.csv").filter(pl.col("n") != 8)
    rows = {method: values for method, *values in summary.select("method", "split", "view", "goals").rows()}
    assert rows["best_ood"] == ["ood", "compact", 60]
    assert rows["et_text"] == ["test", "text", 30]
    assert rows["baseline"] == ["test", "compact", 60]


def test_comparisons_pair_each_n_within_its_panel(published):
    table = pl.read_csv(published / "comparisons.csv")
    assert set(
        table.filter(scope="evaluation").select("method", "n", "against", "against_n", "goals").rows()
    ) == {
        ("best", 512, "baseline", 0, 60),
        ("best_ood", 512, "baseline_ood", 0, 60),
        *(("et", n, "obs_act", n, 30) for n in (8, 64)),
        *(("obs_act", n, "baseline", 0, 30) for n in (8, 64)),
        *((method, 64, method, 8, 30) for method in ("et", "obs_act", "et_text")),
    }
    assert table.filter(method="best")["score_difference_low"].item() > 0
    assert table.filter(method="branching").select("scope", "split", "extra_env_steps").rows() == [
        ("lifetime", "train", 900),
        ("probe", "test", None),
    ]


def test_gains_are_rewards_on_shared_goal_orders(published):
    assert (published / "lifetime.csv").read_text().splitlines() == [
        "mode,gain,gain_low,gain_high,orders,episodes",
        "branching,0.2500,0.2500,0.2500,1,30",
        "hybrid,0.1000,0.1000,0.1000,3,30",
    ]


def test_charts_label_panels_goal_counts_and_extra_steps(published):
    scaling_texts, lifetime_texts = (
        set(ElementTree.parse(published / name).getroot().itertext()) for name in FILES[2::2]
    )
    assert {"baseline", "expert", "et", "et_text"} <= scaling_texts
    assert "best" not in scaling_texts
    assert sum(text.endswith(", 30 goals") for text in scaling_texts) == 2
    assert {
        "branching vs frozen (+900 env steps)",
        "branching (order 0)",
        "hybrid vs frozen",
    } <= lifetime_texts


def test_top_score_uses_shared_goals_and_excludes_expert(tmp_path):
    cells = [
        write_cell(tmp_path, "few", [make_episode(goal, 0.6) for goal in range(12)]),
        write_cell(tmp_path, "many", [make_episode(goal, 0.7 * (goal < 12)) for goal in range(24)]),
        write_cell(tmp_path, "expert", [make_episode(goal, 1.0) for goal in range(24)], family="scripted"),
    ]
    assert (
        "many has the top score on the 12 goals that all share, 70.0"
        in describe_findings(load_results(cells).evaluations)[0]
    )


def test_pages_have_one_section_per_panel(study, tmp_path):
    page = (build_site(tmp_path, study[0]) / "scaling_curve.html").read_text()
    names = list(group_by_panel(load_results(study[0]).evaluations))
    assert [page.count(f"<h2>{name}</h2>") for name in names] == [1, 1, 1]
    assert page.count('<td class="text">best_ood</td>') == 1
    assert "Score against N, on the 30 goals that all share" in page
