import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import polars as pl
import pytest

from pipeline.analysis.results import load_results
from pipeline.common.errors import InputError
from pipeline.records import ResultFiles, Turn
from pipeline.reports import charts, document
from pipeline.reports.pages import react
from tests.analysis.synthetic import FORMULA, MARKUP, make_episode, write_cell
from tests.reports.site import build_imported_report, build_site, find_blocks

REAL_LOGS = Path(__file__).parents[3] / "shared" / "data" / "webshop"


def test_every_link_resolves_to_a_file(site):
    for page in site.glob("*.html"):
        links = re.findall(r'<a href="([^"#]+)"', page.read_text())
        assert links
        assert [link for link in links if not (site / link).is_file()] == []


def test_generated_data_is_labelled_on_every_page(site):
    assert [page.name for page in site.glob("*.html") if "Generated data." not in page.read_text()] == []


def test_downloads_contain_every_episode_and_escape_formulas(site):
    data = site / "exports" / "data"
    episodes, turns = (
        pl.read_parquet(data / "episodes.parquet", glob=False),
        pl.read_parquet(data / "turns.parquet", glob=False),
    )
    assert (len(episodes), episodes["turns"].sum()) == (19 * 40, len(turns))
    assert FORMULA in turns["reply"]
    with (data / "turns.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == len(turns)
    assert {row["reply"] for row in rows if FORMULA in row["reply"]} == {f"'{FORMULA}"}
    summary = json.loads((data / "summary.json").read_text())
    assert summary["cells"] == pl.read_parquet(site / "summary.parquet", glob=False).to_dicts()


def test_latex_escapes_special_characters():
    table = document.Table(
        "A\ntitle", [{"Method": r"[a_b] & \input{x} 5%", "SR": None}, {"Method": "c", "SR": 12.34}]
    )
    assert document.format_latex(table).splitlines()[1:7] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Method & SR \\",
        r"\midrule",
        r"{[}a\_b{]} \& \textbackslash{}input\{x\} 5\% & -- \\",
        r"c & 12.3 \\",
    ]


def test_method_color_is_equal_across_charts(site):
    def get_fill_colors(name):
        (path,) = site.glob(f"exports/{name}")
        marks = [
            mark
            for mark in ElementTree.parse(path).iter()
            if mark.get("aria-roledescription") in ("point", "circle")
        ]
        return {
            mark.get("fill") for mark in marks if re.search(r"name: il( \(N|;|$)", mark.get("aria-label"))
        }

    chart_patterns = [
        "scaling_curve/*score-against-n.svg",
        "early_experience/*the-share.svg",
        "index/*compact*largest-n.svg",
    ]
    assert [get_fill_colors(name) for name in chart_patterns] == [{charts.COLORS["il"]}] * 3


def test_chart_escapes_markup():
    svg = charts.plot_curves([charts.Series(MARKUP, charts.BLUE, [{"x": 1, "y": 2}])], "x", "y")
    assert {element.tag.split("}")[1] for element in ElementTree.fromstring(svg).iter()} <= {
        "svg",
        "g",
        "rect",
        "path",
        "line",
        "text",
    }


def test_pages_name_targets_of_missing_studies(tmp_path):
    build_site(tmp_path, [write_cell(tmp_path, "act", [make_episode(0, 0.0)], generated=False)])
    expected_targets = {
        "index": "lifetime_all",
        "react_replication": "prompted_all",
        "early_experience": "early_experience_all",
    }
    for name, target in expected_targets.items():
        page = (tmp_path / f"{name}.html").read_text()
        assert f"<code>snakemake {target}</code>" in page
        assert "Generated data" not in page
        assert "lifetime.html" not in page


def test_pages_render_empty_and_unscored_cells(tmp_path):
    error_episodes = [make_episode(0, None, [], "error")]
    other_env_episodes = [make_episode(0, 1.0, [Turn("a room", "go north", page_kind="room", valid=True)])]
    lifetime_labels = {"family": "lifetime", "memory": True}
    cells = [
        write_cell(tmp_path, "act", error_episodes),
        write_cell(tmp_path, "react", []),
        write_cell(tmp_path, "grpo", error_episodes, n=4, family="rl", control="act", memory=True),
        write_cell(tmp_path, "act", other_env_episodes, env="house", env_kind="house"),
    ]
    lifetimes = [
        write_cell(tmp_path, "frozen", error_episodes, **lifetime_labels),
        write_cell(tmp_path, "hybrid", other_env_episodes, control="frozen", **lifetime_labels),
    ]
    build_site(tmp_path, cells, lifetimes)
    assert pl.read_parquet(tmp_path / "summary.parquet")["score"].to_list() == [100, None, None, None]
    assert "not compared: no shared goals" in (tmp_path / "lifetime.html").read_text()


def test_variant_without_thoughts_is_not_listed_as_reasoning(tmp_path):
    thoughts = {"et": "It fits.", "et_silent": None}
    cells = [
        write_cell(tmp_path, name, [make_episode(0, 1.0, [Turn("page", "go", thought)])], kind="et", n=4)
        for name, thought in thoughts.items()
    ]
    table = find_blocks(react.build_page(load_results(cells)), document.Table)[0]
    assert [row["Reasoning"] for row in table.rows] == ["trained", "none, trained"]
    assert [row["Published SR: the brief"] is None for row in table.rows] == [False, True]


def test_foreign_table_error_names_the_file(tmp_path):
    pl.DataFrame({"a": [1]}).write_parquet(tmp_path / "episodes.parquet")
    with pytest.raises(InputError, match=r"episodes\.parquet: not a table"):
        load_results([ResultFiles(tmp_path / "episodes.parquet")])


@pytest.mark.skipif(not REAL_LOGS.exists(), reason="needs the real WebShop logs")
def test_real_log_directory_is_reported_per_source(tmp_path):
    (tmp_path / "logs").mkdir()
    for name in ("react_notebook_output.log", "agenttraj_500.json"):
        (tmp_path / "logs" / name).symlink_to(REAL_LOGS / name)
    build_imported_report(tmp_path, tmp_path / "logs")
    assert pl.read_parquet(tmp_path / "episodes.parquet")["reward"].is_null().sum() == 500
    chats, notebook = json.loads((tmp_path / "exports/data/summary.json").read_text())["cells"]
    assert (notebook["goals"], round(notebook["score"], 1), round(notebook["sr"], 1)) == (500, 63.8, 35.8)
    assert (chats["score"], chats["sr"], chats["eval_tokens"]) == (None, None, None)
    assert "<td>63.8 [" in (tmp_path / "behavior.html").read_text()
