"""The table of imported episodes, in which a column names each row's source."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.importers.sources import read_sources
from pipeline.importers.stored_results import SOURCE_COLUMN
from pipeline.records import CellKey, Episode, MethodSpec, Provenance, TaskSpec

TASKS_SETTING = "source_tasks"  # in `Provenance.settings`: the TaskSpec by source name


def write_imported_table(source: Path | str | None, path: Path, provenance: Provenance) -> None:
    if not source:
        raise InputError("episodes is not set: name a file or a directory with --config episodes=PATH")
    sources = read_sources(source)
    episodes = [
        replace(episode, source_index=index)
        for contents in sources.values()
        for index, episode in enumerate(contents.episodes)
    ]
    names = pa.array((name for name, contents in sources.items() for _ in contents.episodes), pa.string())
    tasks = {name: asdict(contents.task) for name, contents in sources.items()}
    provenance = replace(
        provenance,
        key=CellKey(env="imported"),
        method=MethodSpec(family="imported"),
        settings=provenance.settings | {TASKS_SETTING: tasks},
    )
    tables.write_arrow(
        path, tables.to_arrow(Episode, episodes).append_column(SOURCE_COLUMN, names), provenance
    )


def split_imported_table(provenance: Provenance, table: pa.Table) -> Iterator[tuple[Provenance, pa.Table]]:
    """Yield each source's rows, with its name as `key.method`. Yield any other episode table unchanged."""
    if SOURCE_COLUMN not in table.column_names:
        yield provenance, table
        return
    for name in table[SOURCE_COLUMN].unique().to_pylist():
        key = replace(provenance.key, method=name)
        task = TaskSpec(**provenance.settings.get(TASKS_SETTING, {}).get(name, {}))
        yield replace(provenance, key=key, task=task), table.filter(pc.field(SOURCE_COLUMN) == name)
