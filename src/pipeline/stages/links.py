"""Makes store entries appear at their documented paths under results/.

Files are hard links, so that `cp -r`, `rsync -a` and `tar` of a cell give real files.
"""

import argparse
import filecmp
import json
import os
import shutil
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property
from itertools import filterfalse
from pathlib import Path

from filelock import FileLock

from pipeline.common.files import atomic_write, write_text_atomically
from pipeline.stages.store import ResultStore

DISPLACED_NAME = "displaced"
PUBLISHED_NAME = "published"


class ResultLinks:
    """Invariant: no linked file was derived from another version of a linked file."""

    def __init__(self, store: ResultStore) -> None:
        self.store = store
        self._index_path = store.directory / "links.json"
        self._read_manifest = cache(store.read_manifest)

    @cached_property
    def index(self) -> dict[str, str]:
        """The entry id behind each path under results/."""
        return json.loads(self._index_path.read_bytes()) if self._index_path.exists() else {}

    def list_closure(self, entry_ids: Iterable[str]) -> set[str]:
        """Return these entries and all that they were derived from."""
        closure: set[str] = set()
        pending = list(entry_ids)
        while pending:
            if (entry_id := pending.pop()) not in closure:
                closure.add(entry_id)
                pending += manifest.upstream if (manifest := self._read_manifest(entry_id)) else []
        return closure

    def _list_files(self, entry_id: str) -> list[str]:
        return list(manifest.file_sizes) if (manifest := self._read_manifest(entry_id)) else []

    def _is_file_linked(self, name: str, entry_id: str) -> bool:
        try:
            return self.index.get(name) == entry_id and os.path.samefile(
                f"{self.store.results_directory}/{name}", f"{self.store.directory}/{entry_id}/{name}"
            )
        except OSError:
            return False

    def is_linked(self, entry_id: str) -> bool:
        return all(self._is_file_linked(name, entry_id) for name in self._list_files(entry_id))

    def link_entries(self, entry_ids: Iterable[str]) -> None:
        """Link the entries and their inputs. Unlink what they replace, and all that was derived from that."""
        with self._lock_index():
            closure = self.list_closure(entry_ids)
            expected = {name: entry_id for entry_id in closure for name in self._list_files(entry_id)}
            replaced = {self.index[name] for name in expected if name in self.index} - closure
            outdated = {
                entry_id
                for entry_id in set(self.index.values()) - closure
                if replaced & self.list_closure([entry_id])
            }
            outdated_names = [
                name
                for name, entry_id in self.index.items()
                if entry_id in outdated or (entry_id in closure and name not in expected)
            ]
            for name in outdated_names:
                self._unlink_file(name)
            self._link_files(expected)
            self._remove_empty_directories(outdated_names)

    def link_if_new(self, entry_id: str) -> None:
        """Show a job's outputs at once, unless that would mix them with results of other settings."""
        with self._lock_index():
            names = self._list_files(entry_id)
            is_new = not any((self.store.results_directory / name).exists() for name in names)
            if is_new and self.list_closure([entry_id]) - {entry_id} <= set(self.index.values()):
                self._link_files(dict.fromkeys(names, entry_id))

    def _lock_index(self) -> FileLock:
        self.__dict__.pop("index", None)  # read again under the lock
        return FileLock(self.store.directory / "links.lock")

    def _link_files(self, expected: dict[str, str]) -> None:
        missing = {
            name: entry_id for name, entry_id in expected.items() if not self._is_file_linked(name, entry_id)
        }
        for name in missing:
            self._unlink_file(name)
        # Saved between the two loops, so that after a crash every existing file is still in the index.
        self.index.update(missing)
        write_text_atomically(self._index_path, json.dumps(self.index))
        for name, entry_id in missing.items():
            source, path = self.store.directory / entry_id / name, self.store.results_directory / name
            with atomic_write(path) as partial:
                partial.unlink(missing_ok=True)
                try:
                    partial.hardlink_to(source)
                except OSError:  # the file system has no hard links
                    shutil.copyfile(source, partial)
                partial.touch()  # an earlier result is a change too, to rules of a parent workflow

    def _unlink_file(self, name: str) -> None:
        """A file that has no copy in the store is the user's, and is moved to results/displaced/."""
        path, entry_id = self.store.results_directory / name, self.index.pop(name, None)
        if path.is_file():
            entry = self.store.directory / (entry_id or "")
            copies = [entry / name, *entry.parent.glob(f"{entry.name}.replaced-*/{name}")] if entry_id else []
            if any(copy.exists() and (path.samefile(copy) or filecmp.cmp(path, copy)) for copy in copies):
                path.unlink()
            else:
                destination = self.store.results_directory / DISPLACED_NAME / str(time.time_ns()) / name
                destination.parent.mkdir(parents=True)
                path.rename(destination)

    def list_unpublished_files(self, entry_id: str, output_directory: Path) -> dict[Path, Path]:
        """Return source by destination, for the entry's files that `output_directory` lacks."""
        sources = (self.store.directory / entry_id / name for name in self._list_files(entry_id))
        files = {output_directory / source.name: source for source in sources}
        return {
            path: source
            for path, source in files.items()
            if not (path.exists() and filecmp.cmp(path, source))
        }

    def _remove_empty_directories(self, names: Iterable[str]) -> None:
        for directory in sorted(
            {parent for name in names for parent in Path(name).parents[:-1]}, reverse=True
        ):
            with suppress(OSError):
                (self.store.results_directory / directory).rmdir()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("request", type=Path, help="a JSON file in the store, written by the planner")
    request_path = parser.parse_args().request
    request = json.loads(request_path.read_bytes())
    links = ResultLinks(ResultStore.from_path(request_path))
    for entry_id in filterfalse(links.store.is_complete, links.list_closure(request["entry_ids"])):
        sys.exit(f"{links.store.directory / entry_id}: missing or damaged; run again to rebuild it")
    links.link_entries(request["entry_ids"])
    if output_directory := request["publish_directory"]:
        for path, source in links.list_unpublished_files(
            request["entry_ids"][0], Path(output_directory)
        ).items():
            with atomic_write(path) as partial:
                shutil.copyfile(source, partial)


if __name__ == "__main__":
    main()
