"""Resolves an entry's `kind` to its package, so that adding an environment changes no other file."""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from pipeline.common.settings import format_suggestion
from pipeline.envs.base import EnvSettings

ENVS_DIRECTORY = Path(__file__).parent


def get_env_class(kind: str) -> type[EnvSettings]:
    kinds = [module.name for module in pkgutil.iter_modules([str(ENVS_DIRECTORY)]) if module.ispkg]
    if kind not in kinds:
        raise ValueError(f"unknown kind '{kind}': {format_suggestion(kind, kinds)}")
    return importlib.import_module(f"pipeline.envs.{kind}").SETTINGS


def list_hook_files(name: str) -> list[Path]:
    return sorted(ENVS_DIRECTORY.glob(f"*/hooks/{name}.py"))


def load_hooks[Hooks](name: str, hooks_class: Callable[..., Hooks]) -> dict[str, Hooks]:
    """Return a `hooks_class` per kind, built from the lowercased `__all__` of its `hooks/<name>.py`."""
    hooks_by_kind = {}
    for kind in (path.parents[1].name for path in list_hook_files(name)):
        module = importlib.import_module(f"pipeline.envs.{kind}.hooks.{name}")
        hooks_by_kind[kind] = hooks_class(
            **{export.lower(): getattr(module, export) for export in module.__all__}
        )
    return hooks_by_kind


def _validate_env_entry(entry: Any) -> Any:
    return get_env_class(str(entry.get("kind"))).model_validate(entry) if isinstance(entry, dict) else entry


AnyEnv = Annotated[SerializeAsAny[EnvSettings], BeforeValidator(_validate_env_entry)]
