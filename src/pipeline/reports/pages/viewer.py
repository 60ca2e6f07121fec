"""episodes.html: filter all episodes, read a trace, and compare two on one goal."""

import base64
import gzip
import json
from collections.abc import Iterator
from itertools import batched

import polars as pl

from pipeline.analysis.results import StudyResults
from pipeline.reports.document import TEMPLATES, Page
from pipeline.reports.traces import iterate_traces

CHUNK_SIZE = 100  # episodes that the browser decompresses to show one


def build_page(study: StudyResults) -> Page:
    cell_indices = {cell.name: index for index, cell in enumerate(study.cells)}
    # A goal is identified by its id, its instruction and the data that it comes from.
    data_ids = {
        cell.name: f"{cell.provenance.key.env} {cell.provenance.task.data_checksum}" for cell in study.cells
    }
    goal_key = pl.struct("goal", "task", data=pl.col("cell").replace_strict(data_ids, return_dtype=pl.String))
    # A goal's episodes share most of their pages, so sorting by goal improves compression.
    episodes = (
        study.episodes.with_columns(goal_index=pl.min("episode").over(goal_key).rank("dense") - 1)
        .with_columns(pl.col("cell").replace_strict(cell_indices, return_dtype=pl.Int64))
        .sort("goal_index", "episode")
    )
    index = {
        "chunk": CHUNK_SIZE,
        "cells": [{"name": cell.name, "view": cell.provenance.task.view} for cell in study.cells],
        "goals": episodes.unique("goal_index", maintain_order=True).select("goal", "task").rows(),
        "episodes": episodes.select("cell", "goal_index", "reason", "outcome", "reward", "turns").rows(),
    }
    context = {"index": index, "chunks": _encode_chunks(study, episodes["episode"].to_list())}
    return Page("Episodes", "Choose an episode to read its trace.", study.cells, [], "viewer.html", context)


def _encode_chunks(study: StudyResults, episode_ids: list[int]) -> Iterator[str]:
    render_trace = vars(TEMPLATES.get_template("trace.html").module)["render_trace"]
    for chunk in batched(episode_ids, CHUNK_SIZE, strict=False):
        html = [render_trace(trace) for trace in iterate_traces(study, chunk)]
        yield base64.b64encode(gzip.compress(json.dumps(html).encode(), 4, mtime=0)).decode()
