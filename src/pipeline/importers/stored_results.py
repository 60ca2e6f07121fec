"""Recognises this pipeline's own tables and results directories, of either format."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline import tables

SOURCE_COLUMN = "source"  # an imported table's additional column


def read_pipeline_schema(path: Path) -> pa.Schema | None:
    """Return the schema of a table that this pipeline wrote, and None for any other file."""
    if path.suffix.lower() != ".parquet":
        return None
    try:
        schema = pq.read_schema(path)
    except pa.ArrowException, OSError:  # reported with its cause when the file is read as a log
        return None
    return schema if tables.METADATA_KEY in (schema.metadata or {}) else None


def is_episode_schema(schema: pa.Schema) -> bool:
    """False also for the flat export `episodes.parquet`, in which `turns` is a count."""
    return "turns" in schema.names and pa.types.is_list(schema.field("turns").type)


def _is_at_result_path(path: Path) -> bool:
    key = tables.read_provenance(path).key
    return f"/{key.env}/{key.model or 'expert'}/" in path.absolute().as_posix()


def select_episode_files(paths: list[Path]) -> list[Path]:
    """Return only the episode tables if `paths` are the files of a results directory, and otherwise all.

    An episode table that was copied into a directory of logs does not make it a results directory.
    """
    schemas = {path: schema for path in paths if (schema := read_pipeline_schema(path)) is not None}
    if all(is_episode_schema(schema) and not _is_at_result_path(path) for path, schema in schemas.items()):
        return paths
    # Skip imported tables: otherwise `episodes=results` would import its own output on each run.
    return [
        path
        for path, schema in schemas.items()
        if is_episode_schema(schema) and SOURCE_COLUMN not in schema.names
    ]
