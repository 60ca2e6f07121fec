"""Puts a model on this file system, so that compute nodes need no network, and records its revision."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

lazy from httpx import HTTPError
lazy from huggingface_hub import snapshot_download

from pipeline.common.errors import InputError
from pipeline.common.files import write_text_atomically
from pipeline.common.hashes import FileHasher
from pipeline.stages.job import StageJob

FILE_PATTERNS = ["*.json", "*.safetensors", "*.jinja", "*.txt", "*.model"]


def list_model_files(model_directory: Path) -> list[Path]:
    """Empty if `model_directory` is a hub name."""
    return sorted(path for pattern in FILE_PATTERNS for path in model_directory.glob(pattern))


def _download_snapshot(path: str, revision: str | None, local_files_only: bool = False) -> Path:
    try:
        return Path(
            snapshot_download(
                path,
                revision=revision,
                allow_patterns=FILE_PATTERNS,
                ignore_patterns="*/*",
                local_files_only=local_files_only,
            )
        )
    except (OSError, ValueError, HTTPError) as error:
        raise InputError(
            f"model '{path}' is not a directory, and the hub did not supply it: {error}"
        ) from error


@dataclass(frozen=True)
class ModelRecord:
    revision: str  # the hub's commit, or the checksum of a local directory
    file_names: list[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(**json.loads(path.read_bytes()))

    def locate_model(self, path: str) -> Path:
        """Return the model's directory. Files that have left the hub's cache are downloaded again."""
        if (model_directory := Path(path).expanduser()).is_dir():
            return model_directory
        with suppress(InputError):
            model_directory = _download_snapshot(path, self.revision, local_files_only=True)
            if all((model_directory / name).exists() for name in self.file_names):
                return model_directory
        return _download_snapshot(path, self.revision)


def main(job: StageJob, path: str, revision: str | None, record_path: Path) -> None:
    if (model_directory := Path(path).expanduser()).is_dir():
        digests = "".join(map(FileHasher().hash_file, list_model_files(model_directory)))
        revision = f"sha256:{hashlib.sha256(bytes.fromhex(digests)).hexdigest()}"
    else:
        model_directory = _download_snapshot(path, revision)
        revision = model_directory.name
    if not (model_directory / "config.json").is_file():
        raise InputError(
            f"models.{job.key.model}.path: {path} has no config.json, so it is no transformers model"
        )
    record = ModelRecord(revision, [file.name for file in list_model_files(model_directory)])
    write_text_atomically(record_path, json.dumps(asdict(record)))
