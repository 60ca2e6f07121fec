"""The user's cache directory, for prepared data, file checksums and the spaCy model."""

import hashlib
import json
from pathlib import Path

lazy import platformdirs

from pipeline.envs.webshop.manifest import compute_sha256, require_source_file


def get_cache_directory() -> Path:
    directory = platformdirs.user_cache_path("experience-tuning") / "webshop"
    directory.mkdir(parents=True, exist_ok=True)
    return directory


def compute_cache_key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def get_cached_sha256(path: Path) -> str:
    """Hash an unmodified file only once: hashing the full catalogue is much slower than opening it."""
    require_source_file(path)
    status = path.stat()
    key = compute_cache_key(str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    cache_file = get_cache_directory() / "sha256" / key
    if not cache_file.exists() or not cache_file.stat().st_size:
        cache_file.parent.mkdir(exist_ok=True)
        cache_file.write_text(compute_sha256(path))
    return cache_file.read_text()
