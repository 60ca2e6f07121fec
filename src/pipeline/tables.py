"""Records to Parquet and back, with a format version and provenance."""

import dataclasses
import json
import typing
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from pipeline.common.errors import InputError
from pipeline.common.files import atomic_write
from pipeline.migrations import migrate_episode_table
from pipeline.records import FORMAT_VERSION, Episode, Provenance

METADATA_KEY = b"pipeline"
SCALAR_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


def _get_arrow_type(hint: Any) -> pa.DataType:
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        return pa.string()
    if origin is typing.Union:
        return _get_arrow_type(arguments[0])
    if origin is list:
        return pa.list_(_get_arrow_type(arguments[0]))
    if origin is dict:  # `datasets` cannot load Arrow's map type
        key_type, value_type = map(_get_arrow_type, arguments)
        return pa.list_(pa.struct({"key": key_type, "value": value_type}))
    if dataclasses.is_dataclass(hint):
        return pa.struct({name: _get_arrow_type(part) for name, part in typing.get_type_hints(hint).items()})
    return SCALAR_TYPES[hint]


def _list_dict_columns(record: type) -> list[str]:
    return [name for name, hint in typing.get_type_hints(record).items() if typing.get_origin(hint) is dict]


def _create_adapter(record: Any) -> TypeAdapter[Any]:
    return TypeAdapter(list[record])


_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(_create_adapter)


def to_arrow[R](record: type[R], rows: Sequence[R]) -> pa.Table:
    values = _get_adapter(record).dump_python(list(rows))
    for column in _list_dict_columns(record):
        for row in values:
            row[column] = list(row[column].items())
    return pa.Table.from_pylist(values, pa.schema(_get_arrow_type(record)))


def write_arrow(path: Path, table: pa.Table, provenance: Provenance) -> None:
    metadata = json.dumps({"format_version": FORMAT_VERSION, **dataclasses.asdict(provenance)})
    schema = table.schema.with_metadata({METADATA_KEY: metadata})
    with atomic_write(path) as partial, pq.ParquetWriter(partial, schema, compression="zstd") as writer:
        if table.num_rows:  # `datasets` fails on an empty row group
            writer.write_table(table)


def write[R](path: Path, record: type[R], rows: Sequence[R], provenance: Provenance) -> None:
    write_arrow(path, to_arrow(record, rows), provenance)


def _read_metadata(path: Path) -> tuple[int, dict[str, Any]]:
    try:
        metadata = json.loads((pq.read_schema(path).metadata or {})[METADATA_KEY])
    except (pa.ArrowInvalid, KeyError) as error:
        raise InputError(f"{path}: not a table that this pipeline wrote") from error
    if (version := metadata.pop("format_version")) > FORMAT_VERSION:
        raise InputError(f"{path}: format {version} is newer than this release's {FORMAT_VERSION}; upgrade")
    return version, metadata


def read_provenance(path: Path) -> Provenance:
    version, metadata = _read_metadata(path)
    if version == 1:
        return Provenance.from_labels(**metadata)
    return _get_adapter(Provenance).validate_python([metadata])[0]


def read[R](path: Path, record: type[R]) -> list[R]:
    """Read a table of any released format."""
    version, metadata = _read_metadata(path)
    rows = pq.ParquetFile(path).read().to_pylist(maps_as_pydicts="strict")
    if version > 1:
        for column in _list_dict_columns(record):
            for row in rows:
                row[column] = {pair["key"]: pair["value"] for pair in row[column]}
    elif record is Episode:
        rows = migrate_episode_table(rows, metadata["labels"])
    return _get_adapter(record).validate_python(rows)


def read_arrow(path: Path, record: type) -> pa.Table:
    """Read a table in the current format's schema, with any additional columns that it has."""
    table = pq.ParquetFile(path).read()
    if _read_metadata(path)[0] == FORMAT_VERSION:
        return table
    migrated = to_arrow(record, read(path, record))
    for name in sorted({*table.column_names} - {*migrated.column_names, "round"}):
        migrated = migrated.append_column(name, table[name])
    return migrated
