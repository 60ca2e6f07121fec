"""`experience-tuning clean`: lists the stored results that no documented path shows, and deletes them."""

import argparse
import shutil
from pathlib import Path

from tqdm import tqdm

from pipeline.common.errors import InputError
from pipeline.stages.links import ResultLinks
from pipeline.stages.spec import JobSpec
from pipeline.stages.store import ResultStore


def list_superseded_directories(store: ResultStore) -> dict[Path, str]:
    """Return a description by directory: entries that nothing linked depends on, then unfinished jobs."""
    links = ResultLinks(store)
    current_entry_ids = links.list_closure(links.index.values())
    descriptions = {
        store.directory / entry_id: f"{entry_id.partition('/')[0]} {manifest.name}"
        for entry_id in store.list_entry_ids()
        if entry_id not in current_entry_ids
        and (manifest := store.read_manifest(entry_id))
        and manifest.file_sizes
    }
    for directory in sorted(store.get_work_directory("").glob("*/*")):
        spec = JobSpec.read(store.get_spec_path(f"{directory.parent.name}/{directory.name}"))
        descriptions[directory] = f"{spec.rule} {spec.name} (unfinished)"
    return descriptions


def _format_size(byte_count: int) -> str:
    return tqdm.format_sizeof(byte_count, "B")


def run_clean(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "experience-tuning clean", description="List superseded results with their size."
    )
    parser.add_argument("--delete", action="store_true", help="delete them; this cannot be undone")
    parser.add_argument("-d", "--directory", type=Path, default=Path(), help="the working directory")
    options = parser.parse_args(arguments)
    store = ResultStore(options.directory / "results")
    if not store.directory.is_dir():
        raise InputError(f"{store.directory}: no such directory; run this where the workflow ran")
    if options.delete:
        with store.lock_run():
            _print_superseded(store, delete=True)
    else:
        _print_superseded(store, delete=False)


def _print_superseded(store: ResultStore, delete: bool) -> None:
    descriptions, total_size = list_superseded_directories(store), 0
    for directory, description in descriptions.items():
        size = sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())
        total_size += size
        print(f"{_format_size(size):>8}  {description}  [{directory.name}]")
        if delete:
            shutil.rmtree(directory)
    if not descriptions:
        print("No superseded results.")
    elif delete:
        print(f"Deleted {len(descriptions)} superseded results, {_format_size(total_size)}.")
    else:
        print(f"{len(descriptions)} superseded results, {_format_size(total_size)}. `--delete` removes them.")
