"""Moves results of format 1, which predate the store, out of the way of new ones."""

from pathlib import Path

from pipeline.stages.store import ResultStore

ARCHIVE_NAME = "format1"
PAGES = [
    "index",
    "scaling_curve",
    "lifetime",
    "react_replication",
    "early_experience",
    "behavior",
    "episodes",
]
NAMES = {"models", "imported", "exports", "published", "summary.parquet", "lifetime_summary.parquet"}
NAMES |= {f"{page}.html" for page in PAGES}


def _is_workflow_output(path: Path) -> bool:
    is_env_directory = (path / "data").is_dir() or any(path.glob("expert/*.parquet"))
    return path.name in NAMES or (is_env_directory and path.name != ARCHIVE_NAME)


def archive_format1_results(store: ResultStore) -> Path | None:
    """Run once per results directory, before its first job. Returns the archive if anything was moved."""
    done_marker = store.directory / "format2"
    if done_marker.exists():
        return None
    archive = store.results_directory / ARCHIVE_NAME
    paths = [path for path in store.results_directory.iterdir() if _is_workflow_output(path)]
    for path in paths:
        archive.mkdir(exist_ok=True)
        destination = archive / path.name
        while destination.exists():  # a directory whose store was deleted is archived again
            destination = destination.with_name(f"{destination.name}~")
        path.rename(destination)
    done_marker.touch()
    return archive if paths else None
