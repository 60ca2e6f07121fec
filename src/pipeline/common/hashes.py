"""SHA-256 of input files, cached so that a large catalogue or model is read once."""

import hashlib
import json
import time
from contextlib import suppress
from pathlib import Path

from pipeline.common.errors import InputError
from pipeline.common.files import write_text_atomically

CACHE_PATH = Path(".snakemake/experience-tuning/hashes.json")
# A file could be written again within one tick of a coarse file system clock, with the same timestamps.
MIN_CACHED_AGE_NS = 2 * 10**9


class FileHasher:
    """Cache entries are keyed by size, mtime, ctime and inode. No tool can set a ctime back."""

    def __init__(self, cache_path: Path = CACHE_PATH) -> None:
        self.cache_path = cache_path
        self._entries: dict[str, tuple[list[int], str]] = {}
        self._has_unsaved_entries = False
        with suppress(OSError, ValueError):
            self._entries = json.loads(cache_path.read_bytes())

    def hash_file(self, path: Path) -> str:
        try:
            status = path.stat()
            signature = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
            cached_signature, digest = self._entries.get(str(path), (None, ""))
            if cached_signature == signature:
                return digest
            is_settled = time.time_ns() - status.st_ctime_ns > MIN_CACHED_AGE_NS
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from error
        if is_settled:
            self._entries[str(path)] = signature, digest
            self._has_unsaved_entries = True
        return digest

    def save_cache(self) -> None:
        if self._has_unsaved_entries:
            write_text_atomically(self.cache_path, json.dumps(self._entries))
            self._has_unsaved_entries = False
