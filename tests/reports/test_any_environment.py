"""Reports are independent of any benchmark: specific metrics come from its package's hooks."""

import json
import random
import re
from pathlib import Path

import polars as pl
import pytest

from pipeline.analysis.results import load_results
from pipeline.records import Turn
from pipeline.reports import document
from pipeline.reports.pages import behavior
from pipeline.reports.traces import iterate_traces
from tests.analysis.synthetic import make_episode, simulate_shopper, write_cell
from tests.importers.samples import AGENTTRAJ
from tests.reports.site import build_imported_report, build_site, find_blocks

ROOT = Path(__file__).parents[2]
BENCHMARKS = (
    "webshop|alfworld|textworld|scienceworld|searchqa|musique|hotpot|bfcl|browsergym|miniwob|webarena"
)
SHOPPING = r"shop(?:s|ping)?|products?|buy(?:s|ing)?|bought|purchases?|prices?|asins?"
BENCHMARK_TERMS = re.compile(rf"{BENCHMARKS}|(?<![a-z])(?:{SHOPPING})(?![a-z])", re.I)


def find_benchmark_term(line, path):
    # In model/, "product" means a matrix product.
    return BENCHMARK_TERMS.search(
        re.sub("(?i)product", "", line) if path.is_relative_to(ROOT / "src/pipeline/model") else line
    )


def test_source_outside_envs_has_no_benchmark_terms():
    files = [ROOT / "Snakefile", *ROOT.glob("workflow/**/*"), *ROOT.glob("src/pipeline/**/*")]
    violations = [
        f"{path.relative_to(ROOT)}:{number}: {match[0]}"
        for path in files
        if path.is_file() and path.suffix != ".pyc" and not path.is_relative_to(ROOT / "src/pipeline/envs")
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if (match := find_benchmark_term(line, path))
    ]
    assert not violations, "\n".join(violations)


def write_household_cell(root, method, **labels):
    """Every `clean` goal is solved, and no `heat` goal. Its page kind is also one of WebShop's."""
    turns = [Turn("a room", "search[mug]", page_kind="search", valid=True, event="search")]
    episodes = [
        make_episode(
            goal, reward, turns, template=kind, lifetime_index=goal, details={"best_reward": 1, "subgoals": 2}
        )
        for goal, (kind, reward) in enumerate([("clean", 1.0)] * 3 + [("heat", 0.25)] * 2)
    ]
    return write_cell(root, method, episodes, env="house", env_kind="house", view=None, **labels)


def test_pages_render_without_hooks(tmp_path):
    cells = [write_household_cell(tmp_path, "act"), write_household_cell(tmp_path, "react")]
    cells += [write_household_cell(tmp_path, name, n=4, family="early_experience") for name in ("il", "iwm")]
    lifetime_labels = {"family": "lifetime", "control": "frozen", "memory": True}
    build_site(
        tmp_path,
        cells,
        [write_household_cell(tmp_path, name, **lifetime_labels) for name in ("frozen", "hybrid")],
    )
    pages = {path.name: path.read_text() for path in tmp_path.glob("*.html")}
    assert len(pages) == 7
    for name, text in pages.items():
        prose = re.sub(r"<script.*?</script>", "", text, flags=re.S)
        assert (name, BENCHMARK_TERMS.findall(prose), "Published" in prose) == (name, [], False)
    assert "Invalid actions" in pages["behavior.html"]
    assert "Searches" not in pages["behavior.html"]


def test_success_and_score_by_task_type(tmp_path):
    page = behavior.build_page(load_results([write_household_cell(tmp_path, "act")]))
    (group,) = (group for group in find_blocks(page, document.Group) if group.title == "By task type")
    assert [
        (row["Task type"], row["Score"].mean, row["SR"].mean, row["Goals"]) for row in group.blocks[0].rows
    ] == [
        ("clean", 100, 100, 3),
        ("heat", 25, 0, 2),
    ]


def test_mixed_study_applies_hooks_per_environment(tmp_path):
    study = load_results(
        [
            write_household_cell(tmp_path, "act"),
            write_cell(tmp_path, "act", [simulate_shopper(0, 2, random.Random(0))]),
        ]
    )
    assert study.episodes["searches"].to_list() == [None] * 5 + [1]
    assert study.episodes["reason"][4] == "ended unsolved"
    household, purchase = (trace["explanation"] for trace in iterate_traces(study, [4, 5]))
    assert "subgoals = 2" in household
    assert "2 of 2 attributes" in purchase


@pytest.mark.parametrize(("with_shop", "searches"), [(True, [None, None, 1, 1]), (False, None)])
def test_imported_log_selects_hooks_by_page_kinds(tmp_path, with_shop, searches):
    (logs := tmp_path / "logs").mkdir()
    chat = [{"role": "user", "content": "A room."}, {"role": "assistant", "content": "go north"}]
    (logs / "house.json").write_text(json.dumps([{"messages": chat, "reward": 0}] * 2))
    if with_shop:
        (logs / "shop.json").write_text(json.dumps([AGENTTRAJ] * 2))
    episodes = pl.read_parquet(build_imported_report(tmp_path, logs) / "exports/data/episodes.parquet")
    assert episodes.to_dict(as_series=False).get("searches") == searches
