"""Periodic checkpoints, from which an interrupted job resumes.

A resumed job runs its code again from the start. Each loop therefore saves to its own section of the
job's one checkpoint file, and a section is identified by its name and its call index.
"""

import errno
import logging
import time
import zipfile
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from pipeline.common.errors import InputError
from pipeline.common.files import atomic_write
from pipeline.model.training.checkpoint_migration import FORMAT_1_GLOBALS, migrate_checkpoint
from pipeline.model.training.serialization import deserialize_state, serialize_state
from pipeline.records import FORMAT_VERSION

logger = logging.getLogger("pipeline")

type State = dict[str, Any]


def _read_checkpoint(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive:  # torch.load does not verify checksums
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"wrong CRC-32 for {member}")
    with torch.serialization.safe_globals(FORMAT_1_GLOBALS):
        contents = torch.load(path, map_location="cpu", weights_only=True)
    return migrate_checkpoint(contents) if contents["format_version"] == 1 else contents


class CheckpointManager:
    """Owns a job's checkpoint file. A file with another `fingerprint` is ignored, and later overwritten.

    `load`, `maybe_save_checkpoint` and `save_checkpoint` serve the job's main loop. A loop that can run
    several times in a job uses `open_section`. Only the main process writes.
    """

    def __init__(
        self, path: Path, fingerprint: str, interval_seconds: float, is_main_process: bool = True
    ) -> None:
        self.path = path
        self.fingerprint = fingerprint
        self.interval_seconds = interval_seconds
        self.is_main_process = is_main_process
        self.call_counts: Counter[str] = Counter()  # of `open_section`, by section name
        self._start_time = self._last_write_time = time.monotonic()
        self.has_unsaved_state = False
        self._main_section = CheckpointSection(self, "main")

    @property
    def seconds(self) -> float:
        """The job's elapsed time, including that of the runs that it resumes."""
        return time.monotonic() - self._start_time

    @property
    def is_save_due(self) -> bool:
        return self.is_main_process and time.monotonic() - self._last_write_time >= self.interval_seconds

    def load(self) -> State | None:
        return self._main_section.load()

    def maybe_save_checkpoint(self, get_state: Callable[[], State]) -> None:
        self._main_section.maybe_save_checkpoint(get_state)

    def save_checkpoint(self, state: State) -> None:
        self._main_section.save_checkpoint(state)

    def open_section(self, kind: str, input_hash: str = "") -> "CheckpointSection":
        """Return the section for the next call of a loop of this `kind` on these inputs."""
        name = f"{kind}/{input_hash}"
        key = f"{name}/{self.call_counts[name]}"
        self.call_counts[name] += 1
        if kind in self.sections:  # migrated from format 1, which recorded only the kind
            self.sections[key] = self.sections.pop(kind)
        return CheckpointSection(self, key)

    @cached_property
    def sections(self) -> dict[str, Any]:
        """The serialized sections by key, read from the file on first use."""
        try:
            contents = _read_checkpoint(self.path)
        except FileNotFoundError:
            return {}
        except Exception as error:  # zipfile and pickle raise many types for corrupt data
            # A corrupt offset gives EINVAL. Other system errors say nothing about the file's contents.
            is_system_error = isinstance(error, OSError) and error.errno not in (None, errno.EINVAL)
            if is_system_error or isinstance(error, MemoryError) or "allocate memory" in str(error):
                raise
            self._move_damaged_file(error)
            return {}
        if contents["fingerprint"] != self.fingerprint:
            return {}
        if (version := contents["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{self.path}: checkpoint format {version} is newer than this release's {FORMAT_VERSION}; "
                "upgrade, or delete the file to restart the job"
            )
        self._start_time -= contents["seconds"]
        return contents["sections"]

    def _move_damaged_file(self, error: Exception) -> None:
        if self.is_main_process:
            destination = self.path.replace(self.path.with_name(f"{self.path.name}.damaged"))
            logger.warning(
                "checkpoint %s is damaged (%s); renamed it to %s, restarting the job",
                self.path,
                type(error).__name__,
                destination.name,
            )

    def flush(self) -> None:
        """Write all sections if any has changed. On failure, the previous file is intact."""
        if not self.has_unsaved_state:
            return
        contents = {
            "format_version": FORMAT_VERSION,
            "fingerprint": self.fingerprint,
            "sections": self.sections,
            "seconds": self.seconds,
        }
        with atomic_write(self.path) as partial_path, partial_path.open("wb") as file:
            torch.save(contents, file)
        self._last_write_time = time.monotonic()
        self.has_unsaved_state = False


class CheckpointSection:
    """The state of one call of one loop. States may hold records, `Example`s, tensors and containers."""

    def __init__(self, manager: CheckpointManager, key: str) -> None:
        self._manager = manager
        self._key = key
        self._initial_call_counts: Counter[str] | None = None

    def load(self) -> State | None:
        """Return the last saved state, or None. Call it immediately before the loop."""
        manager = self._manager
        self._initial_call_counts = manager.call_counts.copy()
        if (section := manager.sections.get(self._key)) is None:
            return None
        # Nested loops of the skipped iterations keep their call indices.
        manager.call_counts |= Counter(section["call_counts"])
        return deserialize_state(section["state"])

    def maybe_save_checkpoint(self, get_state: Callable[[], State]) -> None:
        """Save if `interval_seconds` have passed since the last write."""
        if self._manager.is_save_due:
            self.save_checkpoint(get_state())

    def save_checkpoint(self, state: State) -> None:
        self.set_state(state)
        self._manager.flush()

    def set_state(self, state: State) -> None:
        """Copy `state` into the section. It is written with the job's next checkpoint."""
        if not self._manager.is_main_process:
            return
        sections, call_counts = self._manager.sections, self._manager.call_counts
        sections[self._key] = {"state": serialize_state(state), "call_counts": dict(call_counts)}
        self._manager.has_unsaved_state = True
        if self._initial_call_counts is not None:
            # A resumed job skips the nested loops that ran before this state.
            for name, call_count in call_counts.items():
                for index in range(self._initial_call_counts[name], call_count):
                    sections.pop(f"{name}/{index}", None)
