"""Tables that released versions wrote. Every later release must open them; never regenerate the files."""

import json
from dataclasses import asdict
from pathlib import Path

import datasets
import pyarrow.parquet as pq
import pytest

from pipeline import tables
from pipeline.analysis.results import load_results
from pipeline.migrations import migrate_episode_table
from pipeline.records import Branch, CellKey, Episode, Memory, MethodSpec, Note, Provenance, Update
from pipeline.reports.downloads import write_downloads
from pipeline.reports.site import write_lifetime_report, write_summary
from tests.analysis.synthetic import write_study

FORMAT_1 = Path(__file__).parent / "stored/format1"
NO_ACTION_FEEDBACK = "That reply had no action. Write 'Action:' and then one action."
INDEX_FIELDS = ("demonstration_index", "lifetime_index", "iteration", "source_index")
RECORD_TYPES = {"branch": Branch, "note": Note, "update": Update, "memory": Memory, "empty_memory": Memory}
TABLE_NAMES = sorted(path.stem for path in FORMAT_1.glob("*.parquet"))


def read_table(name):
    return tables.read(FORMAT_1 / f"{name}.parquet", RECORD_TYPES.get(name, Episode))


def convert_to_format_1(record, stored_row):
    """Return the fields of `record` that `stored_row` has, with their format 1 meaning."""
    row = asdict(record)
    if isinstance(record, Episode):
        row["round"] = next((row[name] for name in INDEX_FIELDS if row[name] is not None), 0)
        row["turns"] = [
            {name: getattr(turn, "prompt_text" if name == "page" else name) for name in stored_turn}
            for turn, stored_turn in zip(record.turns, stored_row["turns"], strict=True)
        ]
    return {name: row[name] for name in stored_row}


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_format_1_table_is_read_without_loss(name):
    stored_rows = pq.read_table(FORMAT_1 / f"{name}.parquet").to_pylist(maps_as_pydicts="strict")
    assert bool(stored_rows) == (name != "empty_memory")
    for record, stored_row in zip(read_table(name), stored_rows, strict=True):
        if name == "imported":
            del stored_row["source"]
        assert convert_to_format_1(record, stored_row) == stored_row


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_read_arrow_returns_format_1_table_in_current_schema(name):
    record_type = RECORD_TYPES.get(name, Episode)
    table = tables.read_arrow(FORMAT_1 / f"{name}.parquet", record_type)
    if name == "imported":
        assert table["source"].to_pylist() == ["a.json", "a.json", "b.json", "b.json"]
        table = table.drop_columns("source")
    assert table.equals(tables.to_arrow(record_type, read_table(name)))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("demonstrations", {"demonstration_index": [0, 1]}),
        ("validation_demonstrations", {"demonstration_index": [-2, -1]}),
        ("lifetime", {"lifetime_index": [0, 1, 2]}),
        ("grpo_validation", {"iteration": [0, 1, 2]}),
        ("grpo_evaluation", {}),
        ("probe", {}),
        ("imported", {}),
    ],
)
def test_round_is_migrated_to_the_field_for_its_meaning(name, expected):
    episodes = read_table(name)
    columns = {field: [getattr(episode, field) for episode in episodes] for field in INDEX_FIELDS}
    assert {field: values for field, values in columns.items() if set(values) != {None}} == expected


def test_feedback_is_moved_from_page_to_policy_observation():
    no_action, limited_history, loop, thought, env_thought, _ = read_table("feedback")

    def list_observations(episode):
        return [(turn.page, turn.policy_observation) for turn in episode.turns]

    task = no_action.task
    assert list_observations(no_action) == [
        (task, None),
        (task, NO_ACTION_FEEDBACK),
        (task, NO_ACTION_FEEDBACK),
        ("No results.", None),
    ]
    assert list_observations(limited_history) == [(task, None), (task, f"{NO_ACTION_FEEDBACK}\n{task}")]
    assert list_observations(loop)[2:4] == [
        ("Invalid action.", None),
        ("Invalid action.", "Invalid action.\nYou have done that here before. Try something else."),
    ]
    search_page = thought.turns[0].page
    assert list_observations(thought)[:3] == [(search_page, None), (search_page, "OK."), (search_page, "OK.")]
    assert list_observations(env_thought) == [(search_page, None), ("OK.", None)]


def test_pages_of_imported_episodes_are_unchanged():
    rows = pq.read_table(FORMAT_1 / "feedback.parquet").to_pylist()
    migrated_rows = migrate_episode_table(rows, {"family": "imported"})
    assert [row["turns"] for row in migrated_rows] == [row["turns"] for row in rows]


def test_values_that_format_1_did_not_record_are_none():
    failed = read_table("feedback")[-1]
    assert (failed.status, failed.reward, failed.error, failed.final_page) == ("error", None, "timeout", None)
    assert [(turn.reward, turn.terminated, turn.truncated) for turn in failed.turns] == [(None, None, None)]


@pytest.mark.parametrize("name", TABLE_NAMES)
def test_format_1_provenance_is_read_without_loss(name):
    path = FORMAT_1 / f"{name}.parquet"
    stored, provenance = json.loads(pq.read_schema(path).metadata[b"pipeline"]), tables.read_provenance(path)
    assert provenance.labels == {key: value for key, value in stored["labels"].items() if value is not None}
    for field in ("settings", "cost", "measures", "code_version"):
        assert getattr(provenance, field) == stored[field]


def test_format_1_labels_become_typed_fields():
    provenance = tables.read_provenance(FORMAT_1 / "lifetime.parquet")
    assert provenance.key == CellKey("mini", "tiny", "frozen", 2, 0)
    assert provenance.method == MethodSpec("lifetime", "lifetime", start="il", memory=False)
    task = provenance.task
    assert (task.split, task.view, task.variant["products"]) == ("train", "compact", 60)


@pytest.fixture
def load_with_datasets(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def load(path, **options):
        cache_directory = str(tmp_path / "cache")
        return list(
            datasets.load_dataset("parquet", data_files=str(path), cache_dir=cache_directory, **options)[
                "train"
            ]
        )

    return load


@pytest.mark.parametrize("name", [*RECORD_TYPES, "demonstrations", "imported"])
def test_datasets_loads_record_table(name, tmp_path, load_with_datasets):
    source, path = FORMAT_1 / f"{name}.parquet", tmp_path / "table.parquet"
    record_type = RECORD_TYPES.get(name, Episode)
    table = tables.read_arrow(source, record_type)
    tables.write_arrow(path, table, tables.read_provenance(source))
    # `datasets` accepts a split without rows only when streaming.
    assert load_with_datasets(path, streaming=not table.num_rows) == table.to_pylist()
    assert tables.read(path, record_type) == read_table(name)


def test_datasets_loads_report_tables(tmp_path, load_with_datasets):
    study, output_directory = write_study(tmp_path / "results", goal_count=6), tmp_path / "report"
    write_summary(study["cells"], output_directory / "summary.parquet", Provenance())
    write_lifetime_report(study["lifetimes"], output_directory, Provenance())
    write_downloads(load_results(study["cells"]), output_directory, Provenance())
    paths = sorted(output_directory.rglob("*.parquet"))
    assert len(paths) > 2
    for path in paths:
        assert len(load_with_datasets(path)) == pq.read_metadata(path).num_rows > 0
