"""Turns a job's arguments into its spec and its fingerprint.

fingerprint = hash(rule, version, name, settings, upstream fingerprints, hashes of the user's files)
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from pipeline.common.hashes import FileHasher
from pipeline.common.plugins import is_plugin_reference, list_plugin_files
from pipeline.common.settings import Settings
from pipeline.records import CellKey
from pipeline.stages.spec import JobSpec
from pipeline.stages.store import ResultStore
from pipeline.stages.versions import KINDS, STAGES

FINGERPRINT_LENGTH = 20
KIND_PACKAGES = ("pipeline.envs.", "pipeline.methods.", "pipeline.lifetimes.")


@dataclass(eq=False)
class PlannedJob:
    spec: JobSpec
    upstream: list[PlannedJob]

    def get_output(self, name: str) -> JobOutput:
        return JobOutput(self, self.spec.outputs[name])


@dataclass(frozen=True)
class JobOutput:
    """An argument that is another job's output file."""

    job: PlannedJob
    path: str


@dataclass(frozen=True)
class SettingsSubset:
    """An argument that is a settings object without the fields that the job ignores."""

    settings: Settings
    excluded: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Unhashed:
    """An argument that is left out of the fingerprint, such as the location of files that count by content."""

    value: Any


@dataclass
class SourceFiles:
    """What a job depends on besides its arguments."""

    paths: list[Path] = field(default_factory=list)
    versions: dict[str, Any] = field(default_factory=dict)
    expected_hashes: dict[Path, str] = field(default_factory=dict)  # of files that are yet to be downloaded


def get_kind_version(module_name: str) -> int | None:
    """An environment's version is in its package, so that adding one needs no edit elsewhere."""
    if module_name.startswith("pipeline.envs."):
        return getattr(sys.modules[module_name], "VERSION", None)
    return KINDS.get(module_name)


def list_code_sources(settings: Settings, reference: str) -> SourceFiles:
    """A built-in method, mode or environment counts by its version, and any other by its source files."""
    sources = SourceFiles(list_plugin_files(reference) if is_plugin_reference(reference) else [])
    for module_name in (base.__module__ for base in type(settings).__mro__):
        if not module_name.startswith(KIND_PACKAGES) or module_name.endswith(".base"):
            continue
        kind = ".".join(module_name.split(".")[:3])
        if version := get_kind_version(kind):
            sources.versions[kind] = version
        else:
            path = Path(sys.modules[kind].__file__ or "")
            sources.paths += sorted(path.parent.rglob("*.py")) if path.name == "__init__.py" else [path]
    return sources


def _name_files(paths: list[Path]) -> list[tuple[str, Path]]:
    """Name files by their paths below their common directory, so that moving it changes no fingerprint."""
    absolute_paths = list(map(os.path.abspath, paths))
    root = os.path.commonpath(map(os.path.dirname, absolute_paths)) if paths else ""
    return [(name.removeprefix(root), path) for name, path in zip(absolute_paths, paths, strict=True)]


class JobBuilder:
    def __init__(self, store: ResultStore, hasher: FileHasher, checkpoint_seconds: float) -> None:
        self.store = store
        self.hasher = hasher
        self.checkpoint_seconds = checkpoint_seconds
        self.jobs: dict[str, PlannedJob] = {}  # by entry id

    def build_job(
        self,
        rule: str,
        name: str,
        arguments: dict[str, Any],
        outputs: dict[str, str],
        *,
        key: CellKey = CellKey(),  # noqa: B008  # immutable
        sources: SourceFiles | None = None,
        process_count: int = 1,
    ) -> PlannedJob:
        sources = sources or SourceFiles()
        encoder = _ArgumentEncoder(self, sources.expected_hashes)
        identity = {
            "stage": [rule, STAGES[rule][1], sources.versions],
            "name": name,
            "arguments": encoder.describe_value(arguments),
            "files": [[name, encoder.hash_file(path)] for name, path in _name_files(sources.paths)],
        }
        fingerprint = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
        spec = JobSpec(rule, name, fingerprint[:FINGERPRINT_LENGTH], asdict(key), outputs=outputs)
        if spec.entry_id not in self.jobs:
            spec.arguments = encoder.serialize_value(arguments)
            spec.settings = encoder.settings
            spec.upstream = [job.spec.entry_id for job in encoder.upstream]
            spec.input_hashes = encoder.input_hashes
            for job in encoder.upstream:
                if job.spec.rule in ("fetch_model", "prepare_env"):  # later jobs read their files too
                    spec.input_hashes |= job.spec.input_hashes
            spec.process_count, spec.checkpoint_seconds = process_count, self.checkpoint_seconds
            self.jobs[spec.entry_id] = PlannedJob(spec, list(encoder.upstream))
        return self.jobs[spec.entry_id]


class _ArgumentEncoder:
    def __init__(self, builder: JobBuilder, expected_hashes: dict[Path, str]) -> None:
        self.builder = builder
        self.expected_hashes = expected_hashes
        self.upstream: dict[PlannedJob, None] = {}
        self.input_hashes: dict[str, str] = {}
        self.settings: dict[str, Any] = {}

    def hash_file(self, path: Path) -> str:
        digest = self.expected_hashes.get(path) or self.builder.hasher.hash_file(path)
        self.input_hashes[str(path)] = digest
        return digest

    def describe_value(self, value: Any) -> Any:
        """Return the part of `value` that affects results, as JSON data."""
        match value:
            case JobOutput(job, path):
                self.upstream[job] = None
                return f"{job.spec.entry_id}/{path}"
            case SettingsSubset(settings, excluded):
                return self._describe_fields(settings, excluded)
            case BaseModel():
                return self._describe_fields(value, frozenset())
            case Path():
                return self.hash_file(value) if value.is_file() else str(value)
            case dict():
                return {str(name): self.describe_value(item) for name, item in value.items()}
            case list() | tuple():
                return [self.describe_value(item) for item in value]
            case set() | frozenset():
                return sorted(map(str, value))
            case Unhashed():
                return None
        return value if value is None or isinstance(value, str | int | float) else str(value)

    def _describe_fields(self, settings: BaseModel, excluded: frozenset[str]) -> dict[str, Any]:
        """Unset fields are left out, so that a release can add an optional setting without retraining."""
        ignored = excluded | (settings.speed_only if isinstance(settings, Settings) else frozenset())
        return {
            name: self.describe_value(value)
            for name, value in settings
            if name not in ignored and value is not None
        }

    def serialize_value(self, value: Any, name: str = "") -> Any:
        """Return `value` as the JSON data from which the stage's arguments are validated."""
        match value:
            case JobOutput(job, path):
                return f"{self.builder.store.directory}/{job.spec.entry_id}/{path}"
            case Settings():
                return self.serialize_value(SettingsSubset(value), name)
            case SettingsSubset(settings, excluded):
                self.settings[name] = settings.model_dump(mode="json", exclude=set(excluded))
                return self.settings[name]
            case Unhashed(inner):
                return self.serialize_value(inner, name)
            case dict():
                return {item_name: self.serialize_value(item, item_name) for item_name, item in value.items()}
            case list() | tuple():
                return [self.serialize_value(item, name) for item in value]
        return str(value) if isinstance(value, Path) else value


def list_upstream_closure(jobs: Iterable[PlannedJob]) -> list[PlannedJob]:
    """Return these jobs and all that they depend on."""
    closure = list(dict.fromkeys(jobs))
    visited = set(closure)
    for job in closure:  # grows while it is iterated
        for upstream_job in job.upstream:
            if upstream_job not in visited:
                visited.add(upstream_job)
                closure.append(upstream_job)
    return closure
