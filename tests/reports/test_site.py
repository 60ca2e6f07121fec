"""Which files the report jobs read and write."""

import datasets
import polars as pl
import pytest

from pipeline.analysis.results import load_results
from pipeline.analysis.summaries import summarize_lifetimes
from pipeline.records import Episode, Memory, Provenance, ResultFiles, Turn, Update
from pipeline.reports.site import (
    write_lifetime_report,
    write_published_files,
    write_scaling_page,
    write_study_report,
    write_summary,
)
from tests.analysis.synthetic import add_table, make_episode, write_cell
from tests.reports.site import build_site


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)

    def load_copy(path):
        # `datasets` reads its argument as a glob pattern, and the site's directory name has brackets.
        copy = path.copy(tmp_path / path.name)
        return datasets.Dataset.from_parquet(str(copy), cache_dir=str(tmp_path / "cache"))

    return load_copy


def test_every_parquet_file_loads_in_datasets(site, load_dataset):
    paths = [*site.glob("*.parquet"), *site.glob("exports/**/*.parquet")]
    assert len(paths) == 4
    for path in paths:
        assert load_dataset(path).to_list() == pl.read_parquet(path, glob=False).to_dicts()


def test_exports_have_index_and_transition_columns(tmp_path):
    transition = {"reward": 0.25, "terminated": True, "truncated": False}
    transition |= {"policy_observation": "feedback", "dropped_page_tokens": 3}
    indices = {"demonstration_index": 1, "lifetime_index": 2, "iteration": 3, "source_index": 4}
    episode = make_episode(0, 0.5, [Turn("page", "go", **transition)], final_page="end", **indices)
    build_site(tmp_path, [write_cell(tmp_path, "act", [episode])])
    for name, expected in {
        "episodes": indices | {"final_page": "end"},
        "turns": indices | transition,
    }.items():
        assert pl.read_parquet(tmp_path / f"exports/data/{name}.parquet").select(*expected).to_dicts() == [
            expected
        ]


def test_only_declared_tables_are_read(tmp_path):
    episodes = [make_episode(0, 1.0, lifetime_index=0)]
    declared = write_cell(tmp_path, "frozen", episodes, family="lifetime")
    for field in ("probe", "checkpoints"):
        declared = add_table(declared, field, Episode, episodes)
    declared = add_table(declared, "training", Update, [Update(1, "lifetime", 1.0, 9, 9, 1.0)])
    declared = add_table(declared, "buffer", Memory, [Memory(0, "skill", "a", "b", "kept")])

    def describe_inputs(files):
        study = load_results([files])
        (cell,) = study.cells
        probe_score = summarize_lifetimes(study)["probe"].item()
        return probe_score, len(study.checkpoints.episodes), len(cell.updates), len(cell.memory_entries)

    assert describe_inputs(declared) == (100, 1, 1, 1)
    assert describe_inputs(ResultFiles(declared.episodes)) == (None, 0, 0, 0)


def test_report_jobs_write_disjoint_paths(tmp_path):
    cells = [write_cell(tmp_path, "act", [make_episode(0, 1.0)])]
    lifetimes = [write_cell(tmp_path, "frozen", [make_episode(0, 1.0, lifetime_index=0)], family="lifetime")]
    root = tmp_path / "jobs"
    write_summary(cells, root / "summary" / "summary.parquet", Provenance())
    write_scaling_page(cells, [], root / "scaling" / "scaling_curve.html")
    write_lifetime_report(lifetimes, root / "lifetime", Provenance())
    write_study_report(cells, lifetimes, [], [], root / "study", Provenance())
    write_published_files(cells, lifetimes, [], ["act"], root / "published")
    paths = [path.relative_to(job) for job in root.iterdir() for path in job.rglob("*") if path.is_file()]
    assert len(paths) == len(set(paths))
    assert {path.name for path in paths if len(path.parts) == 1} == {
        *("summary.parquet", "scaling_curve.html", "lifetime.html", "lifetime_summary.parquet", "index.html"),
        *("react_replication.html", "early_experience.html", "behavior.html", "episodes.html"),
        *("summary.csv", "comparisons.csv", "scaling_curve.svg", "lifetime.csv", "lifetime.svg"),
    }
