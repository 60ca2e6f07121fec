"""The base class of all settings."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator


def format_suggestion(name: str, known: Iterable[str]) -> str:
    """Return "did you mean ...?" for a misspelled name, or a list of the known ones."""
    choices = sorted(known)
    matches = difflib.get_close_matches(name, choices, n=1, cutoff=0.5)
    return f"did you mean '{matches[0]}'?" if matches else f"choose from {', '.join(choices)}"


def merge_configs(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge mappings recursively. Any other value, a list included, replaces the earlier one."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            is_nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge_configs(merged[key], value) if is_nested else value
    return merged


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Fields that affect speed or memory but not results. Fingerprints leave them out.
    speed_only: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        if isinstance(values, dict):
            for key in values:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}': {format_suggestion(str(key), cls.model_fields)}")
        return values
