"""WebShop without the workflow: prepares the data once in the user's cache, then opens it."""

import shutil
from pathlib import Path
from typing import Any

lazy from filelock import FileLock

from pipeline.envs.base import TextEnv
from pipeline.envs.webshop import manifest
from pipeline.envs.webshop.cache import compute_cache_key, get_cache_directory, get_cached_sha256
from pipeline.envs.webshop.entry import WebShopSettings
from pipeline.envs.webshop.settings import DATA_DIR


def make(data_dir: str | Path | None = None, *, goal_split: str = "train", **entry: Any) -> TextEnv:
    """The entry point of `pipeline:WebShop-v0`. `entry` has the keys of a config entry.

    `reset()` without a goal samples from `goal_split`: the name of a split, or "all".
    """
    settings = WebShopSettings(**entry)
    source_directory = None if data_dir is None else Path(data_dir).expanduser()
    files = settings.locate_files(source_directory)
    with FileLock(get_cache_directory() / "sources.lock"):
        for path in files.values():
            if path.parent == DATA_DIR and not path.exists():
                settings.download(path)
        checksums = {role: get_cached_sha256(path) for role, path in files.items()}
    key = compute_cache_key(manifest.FORMAT_VERSION, settings.get_data_identity(), checksums)
    directory = get_cache_directory() / key
    with FileLock(directory.with_suffix(".lock")):
        if not (directory / manifest.FILE_NAME).exists():
            shutil.rmtree(directory, ignore_errors=True)  # partial output of a killed process
            settings.prepare(source_directory, directory)
    return settings.open(directory, goal_split)
