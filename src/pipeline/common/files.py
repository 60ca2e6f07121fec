"""Atomic file writes, and paths in stored metadata."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Safe for concurrent writers: each process has its own temporary file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_text(text, encoding="utf-8")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def strip_absolute_paths(value: Any) -> Any:
    """Replace each absolute path in a JSON value by its last component: results get shared between machines."""
    if isinstance(value, dict):
        return {key: strip_absolute_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strip_absolute_paths(item) for item in value]
    return os.path.basename(value) if isinstance(value, str) and os.path.isabs(value) else value
