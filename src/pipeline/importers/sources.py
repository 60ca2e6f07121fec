"""Dispatches a file, a directory or a dataset to the reader of its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

lazy import datasets

from pipeline import tables
from pipeline.common.errors import InputError
from pipeline.common.rows import Row, locate_rows, parse_json_rows, read_parquet_rows
from pipeline.common.texts import read_text
from pipeline.importers import conversations
from pipeline.importers.hooks import load_log_hooks, query_hooks
from pipeline.importers.stored_results import (
    SOURCE_COLUMN,
    is_episode_schema,
    read_pipeline_schema,
    select_episode_files,
)
from pipeline.records import Episode, TaskSpec

SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet", ".log", ".txt")
DATASET_MARKERS = ("state.json", "dataset_dict.json")  # written by `save_to_disk`


@dataclass(slots=True)
class Source:
    episodes: list[Episode] = field(default_factory=list)
    task: TaskSpec = field(default_factory=TaskSpec)  # only this pipeline's tables record one


def read_episodes(source: Path | str) -> list[Episode]:
    """Read every episode of a file, a directory, a saved dataset, `hf:NAME` or `hf:NAME:FILE`, in order."""
    episodes = [episode for contents in read_sources(source).values() for episode in contents.episodes]
    for index, episode in enumerate(episodes):
        episode.source_index = index
    return episodes


def read_sources(source: Path | str) -> dict[str, Source]:
    """Return the episodes by file name. Logs of one episode each are pooled under their directory's name."""
    if str(source).startswith("hf:"):
        return {str(source): Source(_read_dataset(str(source)))}
    root = Path(source)
    if not root.exists():
        raise InputError(f"{root}: no such file or directory")
    if _is_dataset(root):
        return {root.resolve().name: Source(_read_dataset(str(root)))}
    sources: dict[str, Source] = {}
    for path in list_source_files(root):
        if (schema := read_pipeline_schema(path)) is not None:
            if not is_episode_schema(schema):
                raise InputError(f"{path}: not an episode table: it has no column `turns` that holds lists")
            sources |= _read_episode_table(
                path, (path if path == root else path.relative_to(root)).as_posix()
            )
            continue
        episodes = _read_log_file(path)
        source_path = path.parent if len(episodes) == 1 and path != root else path
        name = root.absolute().name if source_path == root else source_path.relative_to(root).as_posix()
        sources.setdefault(name, Source()).episodes.extend(episodes)
    if not sources:
        raise InputError(
            f"{root}: the directory has no episode table and no log that ends in {', '.join(SUFFIXES)}"
        )
    return sources


def list_source_files(root: Path) -> list[Path]:
    """Return the files that `read_sources(root)` reads."""
    if not root.is_dir():
        return [root] if root.exists() else []
    suffixes = (*SUFFIXES, ".arrow") if _is_dataset(root) else SUFFIXES
    paths = [
        path
        for path in sorted(root.rglob("*"))
        if path.suffix.lower() in suffixes
        and not any(part.startswith(".") for part in path.relative_to(root).parts)
        and path.is_file()
    ]
    return select_episode_files(paths)


def _is_dataset(path: Path) -> bool:
    return any((path / marker).is_file() for marker in DATASET_MARKERS)


def _read_episode_table(path: Path, name: str) -> dict[str, Source]:
    """An earlier import keeps its sources apart; any other table is one source called `name`."""
    episodes, provenance = tables.read(path, Episode), tables.read_provenance(path)
    if provenance.method.family != "imported":
        return {name: Source(episodes, provenance.task)}
    sources: dict[str, Source] = {}
    for episode, source_name in zip(episodes, tables.read_arrow(path, Episode)[SOURCE_COLUMN], strict=True):
        sources.setdefault(f"{name}:{source_name}", Source()).episodes.append(episode)
    return sources


def _read_dataset(source: str) -> list[Episode]:
    try:
        if source.startswith("hf:"):
            name, _, file = source.removeprefix("hf:").partition(":")
            dataset = datasets.load_dataset(name, data_files=file or None)
        else:
            dataset = datasets.load_from_disk(source)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"{source}: cannot load the dataset: {error}") from error
    if isinstance(dataset, dict):
        if "train" not in dataset and len(dataset) != 1:
            raise InputError(
                f"{source}: no 'train' among the splits {', '.join(dataset)}; name one split's file"
            )
        dataset = dataset["train" if "train" in dataset else next(iter(dataset))]
    return _parse_rows(source, locate_rows(source, dataset))


def _read_log_file(path: Path) -> list[Episode]:
    if path.suffix.lower() == ".parquet":
        return _parse_rows(str(path), read_parquet_rows(path))
    text = read_text(path)
    if "\0" in text:  # UTF-16 without a byte-order mark can decode as UTF-8
        raise InputError(f"{path}: not UTF-8; save the file as UTF-8")
    if (episodes := query_hooks(lambda hooks: hooks.read_text(text, path))) is not None:
        return episodes
    if text.strip() and text.lstrip()[0] not in "[{":
        formats = ["JSON", *(hooks.text_format for hooks in load_log_hooks() if hooks.text_format)]
        raise InputError(f"{path}, line 1: neither {' nor '.join(formats)}")
    return _parse_rows(str(path), parse_json_rows(text, path))


def _parse_rows(source: str, row_iterator: Iterable[Row]) -> list[Episode]:
    if not (rows := list(row_iterator)):
        raise InputError(f"{source}: holds no episodes")
    stem = Path(source).stem
    if (episodes := query_hooks(lambda hooks: hooks.read_rows(rows, stem))) is not None:
        return episodes
    return [
        conversations.parse_chat(row, location, f"{stem}_{index}")
        for index, (location, row) in enumerate(rows)
    ]
