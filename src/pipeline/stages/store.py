"""The result store: one immutable directory per job, named by its fingerprint.

An entry mirrors the layout of results/, and `links.py` makes its files appear there.
"""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from pipeline.common.errors import InputError
from pipeline.common.files import write_text_atomically
from pipeline.stages.spec import JobSpec
from pipeline.stages.versions import STAGES

STORE_NAME = ".store"
MANIFEST_NAME = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    name: str
    upstream: list[str]
    file_sizes: dict[str, int]  # by path relative to the entry


class ResultStore:
    def __init__(self, results_directory: Path) -> None:
        self.results_directory = results_directory
        self.directory = results_directory / STORE_NAME

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the store that contains `path`."""
        return cls(next(parent.parent for parent in path.parents if parent.name == STORE_NAME))

    def get_spec_path(self, entry_id: str) -> Path:
        return self.directory / "specs" / f"{entry_id}.json"

    def write_spec(self, spec: JobSpec) -> None:
        """Jobs read their spec, not the config, so editing the config does not affect a run in progress."""
        path, text = self.get_spec_path(spec.entry_id), spec.to_json()
        if not path.exists() or path.read_text(encoding="utf-8") != text:  # a no-op run needs no disk space
            write_text_atomically(path, text)

    def get_work_directory(self, entry_id: str) -> Path:
        """Holds an unfinished job's checkpoint and outputs."""
        return self.directory / "unfinished" / entry_id

    def read_manifest(self, entry_id: str) -> Manifest | None:
        try:
            return Manifest(**json.loads((self.directory / entry_id / MANIFEST_NAME).read_bytes()))
        except FileNotFoundError, json.JSONDecodeError:
            return None

    def is_complete(self, entry_id: str) -> bool:
        """The sizes reveal an interrupted copy, or a file overwritten in place through its hard link."""
        if (manifest := self.read_manifest(entry_id)) is None:
            return False
        entry = f"{self.directory}/{entry_id}"
        try:
            return all(
                os.stat(f"{entry}/{name}").st_size == size for name, size in manifest.file_sizes.items()
            )
        except FileNotFoundError:
            return False

    def list_entry_ids(self) -> list[str]:
        return sorted(f"{rule}/{entry.name}" for rule in STAGES for entry in self.directory.glob(f"{rule}/*"))

    def commit(self, spec: JobSpec, output_directory: Path) -> None:
        """Turn a job's finished outputs into its entry, by rename."""
        files = sorted(path for path in output_directory.rglob("*") if path.is_file())
        sizes = {path.relative_to(output_directory).as_posix(): path.stat().st_size for path in files}
        manifest_path = output_directory / MANIFEST_NAME
        manifest_path.write_text(json.dumps(asdict(Manifest(spec.name, spec.upstream, sizes))))
        for path in (*files, manifest_path):
            shutil.copymode(manifest_path, path)  # safetensors ignores the umask
            with path.open("rb") as file:
                os.fsync(file.fileno())  # otherwise a power failure could leave a complete entry of zeros
        entry = self.directory / spec.entry_id
        if (entry / MANIFEST_NAME).exists():  # forced or damaged: keep it for `clean`
            entry.rename(f"{entry}.replaced-{time.time_ns()}")
        shutil.rmtree(entry, ignore_errors=True)  # Snakemake creates the marker's parent directories
        entry.parent.mkdir(parents=True, exist_ok=True)
        output_directory.rename(entry)

    @contextmanager
    def lock_run(self) -> Iterator[None]:
        """Exclude other runs and `clean`. The kernel releases the lock when its process is killed."""
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.directory / "run.lock", blocking=False).acquire()
        except Timeout:
            raise InputError(
                f"{self.results_directory}: another run is using this directory; wait for it to end"
            ) from None
        with lock:
            yield

    def lock_job(self, entry_id: str) -> FileLock:
        """A job can outlive a killed run, as on Slurm. The next run's job then waits for it."""
        return FileLock(self.get_spec_path(entry_id).with_suffix(".lock"))
