"""Reports on this pipeline's own results, of either format, given as `episodes=PATH`."""

import json
from pathlib import Path

import polars as pl
import pytest

from pipeline import tables
from pipeline.analysis.results import load_results
from pipeline.common.errors import InputError
from pipeline.importers import list_source_files, read_sources, write_imported_table
from pipeline.records import Provenance, ResultFiles, Update
from tests.analysis.synthetic import make_episode, write_cell
from tests.importers.samples import AGENTTRAJ
from tests.reports.site import build_imported_report

FORMAT1_TABLE = next(Path(__file__).parents[1].glob("**/format1/episode.parquet"))
FORMAT1_PATH, FORMAT2_PATH = (
    "mini/tiny/et/N2/seed0/episodes.parquet",
    "shop/tiny/act/N0/seed0/episodes.parquet",
)
OTHER_FILES = [
    "models/tiny.json",
    "mini/data/manifest.json",
    "mini/tiny/et/N2/seed0/messages.jsonl",
    "mini/tiny/et/N2/seed0/adapter/adapter_config.json",
    "exports/data/summary.json",
]


@pytest.fixture
def results(tmp_path):
    root = tmp_path / "format1"
    for name in OTHER_FILES:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text('{"key": 1}')
    FORMAT1_TABLE.copy(root / FORMAT1_PATH)
    write_cell(root, "act", [make_episode(0, 0.5)], view="text")
    tables.write((root / FORMAT1_PATH).with_name("training.parquet"), Update, [], Provenance())
    export = pl.DataFrame({"goal": ["a"], "turns": [3], "status": ["done"]})
    tables.write_arrow(root / "exports/data/episodes.parquet", export.to_arrow(), Provenance())
    write_imported_table(root / FORMAT2_PATH, root / "imported/episodes.parquet", Provenance())
    return root


def test_results_directory_has_one_source_per_episode_table(results, tmp_path):
    assert list_source_files(results) == [results / FORMAT1_PATH, results / FORMAT2_PATH]
    report = build_imported_report(tmp_path / "report", results)
    cells = json.loads((report / "exports/data/summary.json").read_text())["cells"]
    assert [
        (cell["method"], cell["score"], cell["view"], cell["truncated_observations"]) for cell in cells
    ] == [
        (FORMAT1_PATH, 25, "compact", None),
        (FORMAT2_PATH, 50, "text", None),
    ]
    page = (report / "behavior.html").read_text()
    assert page.count("<h2>imported / ") == 2
    assert "Generated data." in page


def test_cell_directory_and_single_table_are_sources(results):
    path = results / FORMAT1_PATH
    assert list(read_sources(path.parent)) == ["episodes.parquet"]
    assert {name: len(source.episodes) for name, source in read_sources(path).items()} == {str(path): 3}


def test_table_without_episodes_is_rejected_by_name(results):
    with pytest.raises(InputError, match=r"training\.parquet: not an episode table"):
        read_sources((results / FORMAT1_PATH).with_name("training.parquet"))


def test_episode_table_among_logs_does_not_hide_them(tmp_path):
    FORMAT1_TABLE.copy(tmp_path / "ours.parquet")
    (tmp_path / "chats.json").write_text(json.dumps([AGENTTRAJ] * 2))
    assert list(read_sources(tmp_path)) == ["chats.json", "ours.parquet"]


def test_reimport_keeps_sources_separate(results, tmp_path):
    write_imported_table(results, path := tmp_path / "episodes.parquet", Provenance())
    assert {name: len(source.episodes) for name, source in read_sources(path).items()} == {
        f"{path}:{FORMAT1_PATH}": 3,
        f"{path}:{FORMAT2_PATH}": 1,
    }


def test_format1_table_loads_as_a_cell():
    study = load_results([ResultFiles(FORMAT1_TABLE)])
    assert [cell.name for cell in study.cells] == ["mini/tiny/et/N2/seed0"]
    assert study.episodes.select("score", "detail_attributes").rows() == [(100, 2), (0, None), (0, None)]
