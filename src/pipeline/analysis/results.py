"""Loads stored cells as two flat tables: episodes and turns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from pipeline import tables
from pipeline.analysis import metrics
from pipeline.analysis.conditions import Cell, Condition
from pipeline.analysis.hooks import DEFAULT_HOOKS, ReportHooks, select_hooks
from pipeline.importers.imported_table import split_imported_table
from pipeline.records import Episode, ResultFiles

FAMILY_ORDER = [
    "prompted",
    "experience_tuning",
    "early_experience",
    "rl",
    "cer",
    "lifetime",
    "scripted",
    "expert",
]


@dataclass(frozen=True, eq=False)
class StudyResults:
    cells: list[Cell]
    episodes: pl.DataFrame  # `episode` is the row index
    turns: pl.DataFrame

    @cached_property
    def conditions(self) -> list[Condition]:
        groups: dict[tuple[Any, ...], list[Cell]] = {}
        for cell in self.cells:
            key, method, task = cell.provenance.key, cell.provenance.method, cell.provenance.task
            settings = task.split, task.view, task.data_checksum, task.restricted
            groups.setdefault((replace(key, seed=None), method.family, *settings), []).append(cell)
        # Computed before status "error" is filtered out, so that such an episode shifts no other.
        position = pl.col("lifetime_index") - pl.min("lifetime_index").over("cell")
        attempts = self.episodes.with_columns(position=position).with_columns(
            lifetime_length=pl.max("position").over("cell") + 1
        )
        partitions = attempts.partition_by("cell", as_dict=True)
        return [
            Condition(cells, pl.concat(partitions.get((cell.name,), attempts.clear()) for cell in cells))
            for cells in groups.values()
        ]

    @cached_property
    def hooks(self) -> dict[str, ReportHooks]:
        return {cell.name: cell.hooks for cell in self.cells}

    @property
    def evaluations(self) -> list[Condition]:
        """The conditions that are neither lifetimes nor an expert's upper bound."""
        return [
            condition
            for condition in self.conditions
            if condition.method.family not in ("lifetime", "expert")
        ]

    @property
    def lifetimes(self) -> list[Condition]:
        return [condition for condition in self.conditions if condition.is_lifetime]

    @cached_property
    def probes(self) -> StudyResults:
        return self._load_secondary_episodes(lambda files: files.probe)

    @cached_property
    def checkpoints(self) -> StudyResults:
        return self._load_secondary_episodes(lambda files: files.checkpoints)

    def _load_secondary_episodes(self, get_path: Callable[[ResultFiles], Path | None]) -> StudyResults:
        """The cells keep their names and provenance, but take the split of the table at `get_path`."""
        cell_tables = []
        for cell in self.cells:
            if path := get_path(cell.files):
                task = replace(cell.provenance.task, split=tables.read_provenance(path).task.split)
                secondary_cell = Cell(ResultFiles(path), replace(cell.provenance, task=task))
                cell_tables.append((secondary_cell, tables.read_arrow(path, Episode)))
        return _build_study(cell_tables)

    def select_matching(self, conditions: Iterable[Condition]) -> list[Condition]:
        """Return this study's conditions for the cells of `conditions`, as from `probes` or `checkpoints`."""
        names = {cell.name for condition in conditions for cell in condition.cells}
        return [condition for condition in self.conditions if condition.cells[0].name in names]

    def get_expert_upper_bound(self, panel: Sequence[Condition]) -> list[Condition]:
        """Return the expert on the goals of `panel`, or nothing if `panel` contains an expert."""
        if any(condition.is_expert for condition in panel):
            return []

        def get_setting(condition: Condition) -> tuple[str | None, ...]:
            return condition.key.env, condition.task.view, condition.task.split, condition.task.data_checksum

        goals = pl.concat(condition.attempts["goal"] for condition in panel).unique().to_list()
        return [
            condition.filter_episodes(pl.col("goal").is_in(goals))
            for condition in self.conditions
            if condition.method.family == "expert" and get_setting(condition) == get_setting(panel[0])
        ]


def load_results(results: Iterable[ResultFiles]) -> StudyResults:
    """Read only the files that `results` names, in either format."""
    cell_tables = [pair for files in dict.fromkeys(results) for pair in _read_cells(files)]
    return _build_study(sorted(cell_tables, key=lambda pair: _get_sort_key(pair[0])))


def _read_cells(files: ResultFiles) -> Iterator[tuple[Cell, pa.Table]]:
    provenance, table = tables.read_provenance(files.episodes), tables.read_arrow(files.episodes, Episode)
    for source_provenance, source_table in split_imported_table(provenance, table):
        yield Cell(files, source_provenance), source_table


def _get_sort_key(cell: Cell) -> tuple[Any, ...]:
    key, family = cell.provenance.key, cell.provenance.method.family or ""
    family_rank = FAMILY_ORDER.index(family) if family in FAMILY_ORDER else len(FAMILY_ORDER)
    panel = key.env or "", key.model or "", cell.provenance.task.split or ""
    return family == "expert", *panel, family_rank, key.method or "", key.n or 0, key.seed or 0


def _expand_details(table: pa.Table, required_keys: Iterable[str]) -> pa.Table:
    """Replace the key/value list `details` by a column `detail_<key>` for each key."""
    pairs = table["details"].combine_chunks()
    details = pa.MapArray.from_arrays(pairs.offsets, pairs.values.field("key"), pairs.values.field("value"))
    for key in dict.fromkeys([*required_keys, "best_reward", *details.keys.unique().to_pylist()]):
        table = table.append_column(f"detail_{key}", pc.map_lookup(details, key, "first"))
    return table.drop_columns("details")


def _build_study(cell_tables: Iterable[tuple[Cell, pa.Table]]) -> StudyResults:
    empty = tables.to_arrow(Episode, [])
    cells, episode_tables, cell_names = [], [empty], []
    for cell, table in cell_tables:
        episode_tables.append(table.select(empty.column_names).cast(empty.schema))
        page_kinds = pc.struct_field(pc.list_flatten(table["turns"]), "page_kind").drop_null().unique()
        cells.append(replace(cell, hooks=select_hooks(cell.provenance, set(page_kinds.to_pylist()))))
        cell_names += [cell.name] * len(table)

    detail_keys = (key for cell in cells for key in cell.hooks.details)
    episodes = (
        pl.DataFrame(_expand_details(pa.concat_tables(episode_tables), detail_keys))
        .insert_column(0, pl.Series("cell", cell_names, pl.String))
        .with_row_index("episode")
    )
    turns = (
        episodes.select("episode", "cell", "goal", "turns")
        .filter(pl.col("turns").list.len() > 0)
        .with_columns(step=pl.int_ranges(pl.col("turns").list.len()))
        .explode("turns", "step")
        .select("episode", "cell", "goal", "step", pl.col("turns").struct.unnest())
    )
    frames = []
    for hooks in dict.fromkeys(cell.hooks for cell in cells) or [DEFAULT_HOOKS]:
        uses_hooks = pl.col("cell").is_in([cell.name for cell in cells if cell.hooks is hooks])
        frames.append(
            metrics.compute_metrics(
                episodes.drop("turns").filter(uses_hooks), turns.filter(uses_hooks), hooks
            )
        )
    return StudyResults(
        cells, pl.concat(frames, how="diagonal_relaxed").sort("episode"), metrics.add_phase_column(turns)
    )
