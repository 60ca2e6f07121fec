"""The manifest of a prepared directory: its settings, labels and file fingerprints."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError
from pipeline.common.files import atomic_write

FILE_NAME = "manifest.json"
FORMAT_VERSION = 1  # increment it when the same sources and settings would produce different files
SUBDIRECTORIES = ("catalogue", "index", "goals")
SAMPLE_BYTES = 1 << 16
REBUILD_HINT = "delete the directory and prepare it again"


def require_source_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file; data/README.md lists the files of each catalogue")


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _compute_fingerprint(path: Path) -> str:
    """Hash only the first and last SAMPLE_BYTES, so that opening never reads gigabytes."""
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
        file.seek(max(size - SAMPLE_BYTES, 0))
        return f"{size}:{hashlib.sha256(head + file.read()).hexdigest()[:16]}"


def write_manifest(directory: Path, identity: dict[str, Any], labels: dict[str, Any]) -> None:
    """Call it last: the manifest's presence marks `directory` as complete."""
    paths = sorted(path for subdirectory in SUBDIRECTORIES for path in (directory / subdirectory).iterdir())
    files = {path.relative_to(directory).as_posix(): _compute_fingerprint(path) for path in paths}
    manifest = {"format": FORMAT_VERSION, "settings": identity, "labels": labels, "files": files}
    with atomic_write(directory / FILE_NAME) as partial:
        partial.write_text(json.dumps(manifest, indent=1))


def validate_manifest(directory: Path, identity: dict[str, Any]) -> dict[str, Any]:
    """Return the labels of `directory`, after checking that it is complete and was prepared with `identity`."""
    try:
        manifest = json.loads((directory / FILE_NAME).read_text())
    except (OSError, ValueError) as error:
        raise InputError(f"{directory / FILE_NAME}: missing or damaged; {REBUILD_HINT}") from error
    if manifest["format"] != FORMAT_VERSION:
        raise InputError(
            f"{directory}: in format {manifest['format']}, and this release reads {FORMAT_VERSION}; {REBUILD_HINT}"
        )
    for key, value in identity.items():
        if (prepared_value := manifest["settings"][key]) != value:
            raise InputError(
                f"{directory}: prepared with {key}: {prepared_value}, but opened with {key}: {value}"
            )
    for name, fingerprint in manifest["files"].items():
        path = directory / name
        if not path.is_file() or _compute_fingerprint(path) != fingerprint:
            raise InputError(f"{path}: missing, or does not match {FILE_NAME}; {REBUILD_HINT}")
    return manifest["labels"]
