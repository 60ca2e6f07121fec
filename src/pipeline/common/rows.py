"""The records of users' JSON, JSON Lines and Parquet files, each with its source location for error messages."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from pipeline.common.errors import InputError
from pipeline.common.texts import read_text

type Row = tuple[str, Any]  # source location, value


def locate_rows(source: Path | str, rows: Iterable[Any]) -> Iterator[Row]:
    return ((f"{source}, record {number}", row) for number, row in enumerate(rows, 1))


def parse_json_rows(text: str, path: Path, first_line: int = 1) -> Iterator[Row]:
    """Yield the items of a JSON list, or consecutive values as in JSON Lines."""
    decoder, start, line = json.JSONDecoder(), 0, first_line
    while start < len(text):
        end = start + 1
        if not text[start].isspace():
            try:
                value, end = decoder.raw_decode(text, start)
            except json.JSONDecodeError as error:
                source_location = f"{path}, line {first_line + error.lineno - 1}, column {error.colno}"
                raise InputError(f"{source_location}: not valid JSON: {error.msg}") from error
            yield from (
                locate_rows(path, value) if isinstance(value, list) else [(f"{path}, line {line}", value)]
            )
        line += text.count("\n", start, end)
        start = end


def _read_json_lines(path: Path) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig") as lines:
        try:
            for number, line in enumerate(lines, 1):
                yield from parse_json_rows(line.rstrip(), path, number)
        except UnicodeDecodeError as error:
            raise InputError(f"{path}: not UTF-8; save the file as UTF-8") from error


def read_parquet_rows(path: Path) -> Iterator[Row]:
    try:
        batches = pq.ParquetFile(path).iter_batches(1024)
        yield from locate_rows(path, (row for batch in batches for row in batch.to_pylist()))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: cannot be read as Parquet: {error}") from error


READERS = {
    ".json": lambda path: parse_json_rows(read_text(path), path),
    ".jsonl": _read_json_lines,
    ".parquet": read_parquet_rows,
}


def read_rows(path: Path) -> Iterator[Row]:
    """JSON Lines and Parquet are streamed: a corpus may be larger than memory."""
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise InputError(f"{path}: the name must end in one of {', '.join(READERS)}")
    rows = reader(path)
    if (first_row := next(rows, None)) is None:
        raise InputError(f"{path}: holds no records")
    yield first_row
    yield from rows


def validate_row[M: BaseModel](model: type[M], row: Any, source_location: str) -> M:
    if not isinstance(row, dict):
        raise InputError(f"{source_location}: expected an object with named fields, found {row!r:.40}")
    try:
        # Parquet and datasets give every row every column, with nulls where it has none.
        return model.model_validate({key: value for key, value in row.items() if value is not None})
    except ValidationError as error:
        first_error = error.errors()[0]
        field = ".".join(map(str, first_error["loc"]))
        value_found = first_error["input"]
        description = (
            ", ".join(map(repr, value_found)) if first_error["type"] == "missing" else f"{value_found!r:.40}"
        )
        raise InputError(
            f"{source_location}, field '{field}': {first_error['msg']} (found {description})"
        ) from error
