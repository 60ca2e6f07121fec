"""Looks up BrowserGym's registered tasks, and builds the goals of each split."""

import hashlib
import importlib
import importlib.util
import os
from fnmatch import fnmatchcase
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium
import msgspec

from pipeline.common.errors import InputError
from pipeline.common.seeds import create_rng
from pipeline.common.settings import format_suggestion
from pipeline.envs.browsergym.settings import BrowserGymSettings

SPLITS_FILE, NAMESPACE = "splits.json", "browsergym/"
SEEDS = {
    "train": range(1000),
    "validation": range(1000, 1100),
    "test": range(2000, 2200),
    "ood": range(2000, 2200),
}
SITE_VARIABLES = [
    f"WA_{site}"
    for site in ("SHOPPING", "SHOPPING_ADMIN", "REDDIT", "GITLAB", "WIKIPEDIA", "MAP", "HOMEPAGE")
]
INSTALL_COMMAND = (
    "pip install 'experience-tuning[browsergym]' && "
    "pip install --no-deps browsergym-core==0.14.3 browsergym-miniwob==0.14.3 miniwob==1.1.0"
)


class Splits(msgspec.Struct):
    checksum: str
    goals: dict[str, list[str]]  # a goal is "{task name}/{seed}"


def _find_miniwob_html() -> Path:
    """Locate the pages without importing the package, which requires Selenium."""
    if not (spec := importlib.util.find_spec("miniwob")):
        raise ModuleNotFoundError("No module named 'miniwob'")
    return Path(str(spec.origin)).parent / "html"


def register_tasks(settings: BrowserGymSettings) -> None:
    """Import the configured benchmarks, which registers their tasks. Raise InputError if one is unavailable."""
    benchmarks = {
        task.partition(".")[0] for task in (*settings.tasks, *settings.test_tasks, *settings.ood_tasks)
    }
    try:
        for module in ("utils.obs", *sorted(benchmarks)):
            importlib.import_module(f"browsergym.{module}")
        list_allowed_urls(settings)
    except ImportError as error:
        hint = "" if settings.is_miniwob else "; docs/browsergym.md lists WebArena's additional packages"
        raise InputError(f"BrowserGym is not installed ({error}). Run: {INSTALL_COMMAND}{hint}") from error


def list_allowed_urls(settings: BrowserGymSettings) -> list[str]:
    """Return the base URLs from which the browser may load."""
    if settings.is_miniwob:
        return [_find_miniwob_html().as_uri()]
    if missing := [name for name in SITE_VARIABLES if not os.environ.get(name)]:
        raise InputError(f"WebArena needs the URLs of your sites: set {', '.join(missing)}")
    return [os.environ[name] for name in SITE_VARIABLES]


def create_task(name: str, seed: int) -> Any:
    """Return BrowserGym's task object, which sets up and scores the page. Its environment is never reset."""
    options = {"base_url": f"{_find_miniwob_html().as_uri()}/miniwob/"} if name.startswith("miniwob.") else {}
    entry_point: Any = gymnasium.spec(NAMESPACE + name).entry_point
    return entry_point().task_entrypoint(seed=seed, **options)


def _expand_patterns(settings: BrowserGymSettings, key: str) -> list[str]:
    registered = [name.removeprefix(NAMESPACE) for name in gymnasium.registry if name.startswith(NAMESPACE)]
    names = []
    for pattern in getattr(settings, key):
        if not (matches := [name for name in registered if fnmatchcase(name, pattern)]):
            raise InputError(
                f"{key}: BrowserGym has no task '{pattern}': {format_suggestion(pattern, registered)}"
            )
        names += matches
    return list(dict.fromkeys(names))


def _exclude_tasks(names: list[str], excluded_names: list[str]) -> list[str]:
    """Compare the part after the dot, since webarenalite.4 is the same task as webarena.4."""
    excluded_ids = {name.partition(".")[2] for name in excluded_names}
    return [name for name in names if name.partition(".")[2] not in excluded_ids]


def write_splits(settings: BrowserGymSettings, output_directory: Path) -> None:
    register_tasks(settings)
    ood = _expand_patterns(settings, "ood_tasks")
    test = _exclude_tasks(_expand_patterns(settings, "test_tasks"), ood)
    train = validation = _exclude_tasks(_expand_patterns(settings, "tasks"), test + ood)
    if not settings.is_miniwob:
        # Consecutive task numbers share a template.
        train, test, ood = (create_rng("order").sample(names, len(names)) for names in (train, test, ood))
        validation = train[::10]
        train = _exclude_tasks(train, validation)
    if not train:
        raise InputError(
            f"tasks={settings.tasks}: no training task remains after removing the held-out tasks"
        )
    if settings.test_tasks and not test:
        raise InputError(f"test_tasks={settings.test_tasks}: all of these are also in `ood_tasks`")
    task_names = {"train": train, "validation": validation, "test": test or train, "ood": ood}
    goals = {
        split: [f"{name}/{seed}" for seed in (SEEDS[split] if settings.is_miniwob else [0]) for name in names]
        for split, names in task_names.items()
        if names
    }
    versions = [version(package) for package in ["browsergym-core", *["miniwob"] * settings.is_miniwob]]
    checksum = hashlib.sha256(msgspec.json.encode([versions, goals])).hexdigest()[:16]
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / SPLITS_FILE).write_bytes(msgspec.json.encode(Splits(checksum, goals)))


def read_splits(directory: Path) -> Splits:
    return msgspec.json.decode((directory / SPLITS_FILE).read_bytes(), type=Splits)
