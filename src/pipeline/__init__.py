"""Teach language agents from experience. `__all__` is the public API; each name is imported on first use."""

import json
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # GPU hosts import this file with Python 3.12, which has no `lazy import`
    from pipeline.envs.checker import check_env
    from pipeline.importers import read_episodes

__all__ = ["check_env", "read_episodes"]

_MODULE_BY_NAME = {"check_env": "pipeline.envs.checker", "read_episodes": "pipeline.importers"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def _register_gymnasium_envs() -> None:
    """Register the environments' Gymnasium ids. The specs are JSON, so that no environment has to be imported."""
    gymnasium = import_module("gymnasium")
    for path in Path(__file__).parent.glob("envs/*/hooks/gymnasium.json"):
        gymnasium.register(**json.loads(path.read_bytes()))


# `pipeline.model` also runs on machines that have only torch, transformers and peft.
if find_spec("gymnasium"):
    _register_gymnasium_envs()
