"""The episode and turn tables as Parquet and CSV, and the summary as JSON."""

import json
from pathlib import Path

import polars as pl

from pipeline import tables
from pipeline.analysis.comparisons import INTERVAL_NOTE, list_primary_comparisons
from pipeline.analysis.results import StudyResults
from pipeline.analysis.summaries import summarize_cells, summarize_lifetimes
from pipeline.records import Provenance
from pipeline.reports.document import EXPORTS_DIRECTORY, Links

DATA_DIRECTORY = f"{EXPORTS_DIRECTORY}/data"
DESCRIPTIONS = {
    "episodes.parquet": "a row per episode, with every metric",
    "episodes.csv": "the same, for a spreadsheet",
    "turns.parquet": "a row per turn; `episode` joins it to the episodes",
    "turns.csv": "the same, for a spreadsheet",
    "summary.json": "cells, lifetimes and paired differences",
}
LINKS = Links({f"{DATA_DIRECTORY}/{name}": (name, description) for name, description in DESCRIPTIONS.items()})
INDEX_COLUMNS = ["demonstration_index", "lifetime_index", "iteration", "source_index"]


def write_downloads(study: StudyResults, output_directory: Path, provenance: Provenance) -> None:
    """Write the files in DESCRIPTIONS to `output_directory / DATA_DIRECTORY`."""
    directory = output_directory / DATA_DIRECTORY
    schema = {**dict.fromkeys(["cell", "env", "model", "method"], pl.String), "n": pl.Int64, "seed": pl.Int64}
    keys = pl.DataFrame([cell.provenance.labels | {"cell": cell.name} for cell in study.cells], schema)
    frames = {
        "episodes": keys.join(study.episodes, on="cell", maintain_order="right"),
        "turns": study.turns.join(
            study.episodes.select("episode", *INDEX_COLUMNS), on="episode", maintain_order="left"
        ),
    }
    # A leading apostrophe stops a spreadsheet from evaluating text as a formula.
    escape_formulas = pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")
    for name, frame in frames.items():
        tables.write_arrow(directory / f"{name}.parquet", frame.to_arrow(), provenance)
        frame.with_columns(escape_formulas).write_csv(directory / f"{name}.csv", include_bom=True)

    comparisons = [
        {
            "panel": comparison.treated.panel,
            "treated": comparison.treated.name,
            "base": comparison.base.name,
            "goals": len(comparison.pairs),
            "caveat": comparison.caveat,
            "differences": {
                metric: comparison.estimate_difference(metric).to_columns("mean")
                for metric in comparison.titles
            },
        }
        for conditions in (study.evaluations, study.lifetimes)
        for comparison in list_primary_comparisons(conditions)
    ]
    summary = {
        "cells": summarize_cells(study).to_dicts(),
        "lifetimes": summarize_lifetimes(study).to_dicts(),
        "comparisons": comparisons,
        "intervals": INTERVAL_NOTE,
    }
    (directory / "summary.json").write_text(json.dumps(summary, indent=1, allow_nan=False), encoding="utf-8")
