"""Downloads a benchmark's file and verifies its checksum. An existing file is never replaced or deleted."""

import hashlib
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

lazy import httpx
lazy from tqdm import tqdm

from pipeline.common.errors import InputError

TIMEOUT_SECONDS = 60


class DownloadSource(NamedTuple):
    sha256: str
    urls: list[str]


def _fetch_url(url: str, expected_sha256: str, path: Path) -> None:
    digest = hashlib.sha256()
    with (
        path.open("wb") as file,
        httpx.stream("GET", url, follow_redirects=True, timeout=TIMEOUT_SECONDS) as response,
    ):
        response.raise_for_status()
        size = int(response.headers.get("content-length", 0))
        with tqdm(desc=path.name, total=size, unit="B", unit_scale=True, delay=2) as progress:
            for chunk in response.iter_bytes():
                digest.update(chunk)
                progress.update(file.write(chunk))
    if digest.hexdigest() != expected_sha256:
        raise InputError(f"SHA-256 is {digest.hexdigest()}, expected {expected_sha256}")


def _move_unless_exists(source: Path, target: Path) -> None:
    """Unlike a rename, a hard link fails if `target` was created during the download."""
    try:
        target.hardlink_to(source)
    except OSError:
        if not os.path.lexists(target):  # the file system has no hard links
            source.rename(target)


def download_file(path: Path, sources: dict[str, DownloadSource], mirror_variable: str) -> None:
    """Download `sources[path.name]` to `path`, unless `path` exists.

    If the environment variable `mirror_variable` holds a base URL, it replaces the source's URLs.
    """
    if os.path.lexists(path):
        return
    if path.name not in sources:
        raise InputError(f"{path}: no such file, and only these can be downloaded: {', '.join(sources)}")
    source, mirror = sources[path.name], os.environ.get(mirror_variable)
    failures = []
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".download-") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        for url in [f"{mirror.rstrip('/')}/{path.name}"] if mirror else source.urls:
            try:
                _fetch_url(url, source.sha256, temporary_path)
            except (httpx.HTTPError, InputError) as error:
                cause = (str(error) or type(error).__name__).splitlines()[0]
                failures.append(f"  {url}: {cause}")
            else:
                return _move_unless_exists(temporary_path, path)
    hint = f"Copy the file to that path, set data_dir to its directory, or set {mirror_variable}."
    raise InputError("\n".join([f"{path}: could not be downloaded", *failures, hint]))
