"""Config errors, and their messages: the file, the key path, the value and the cause."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from pipeline.common.settings import format_suggestion
from pipeline.study.config_files import ConfigLayer

type KeyPath = tuple[str | int, ...]

UNKNOWN_KEY = re.compile(r"unknown key '(.*?)'")
MISSING = object()


class ConfigError(ValueError):
    """An invalid value at `key_path`. It becomes an InputError once its file is known."""

    def __init__(self, key_path: KeyPath, cause: str) -> None:
        super().__init__(f"{'.'.join(map(str, key_path))}: {cause}" if key_path else cause)
        self.key_path, self.cause = key_path, cause


def create_reference_error(
    key_path: KeyPath, name: str, section: str, known_names: Iterable[str]
) -> ConfigError:
    return ConfigError(key_path, f"no entry '{name}' under {section}: {format_suggestion(name, known_names)}")


def validate_reference(key_path: KeyPath, name: str | None, section: str, known_names: Iterable[str]) -> None:
    """Raise ConfigError unless `name` is None or one of the entries of `section`."""
    if name is not None and name not in known_names:
        raise create_reference_error(key_path, name, section, known_names)


def validate_acyclic(key_path: KeyPath, name: str, dependents: tuple[str, ...]) -> None:
    """Raise ConfigError if the method `name` is in `dependents`, the chain of methods that led to it."""
    if name in dependents:
        cycle = " -> ".join([*dependents[dependents.index(name) :], name])
        raise ConfigError(key_path, f"the methods form a cycle: {cycle}")


def convert_validation_error(validation_error: ValidationError) -> list[ConfigError]:
    """Return each distinct error once: every entry repeats an error in a shared section, which comes first."""
    errors: dict[tuple[KeyPath, str], ConfigError] = {}
    for details in validation_error.errors():
        key_path, cause = details["loc"], details["msg"].removeprefix("Value error, ")
        if isinstance(original := details.get("ctx", {}).get("error"), ConfigError):
            key_path, cause = original.key_path, original.cause
        elif details["type"] not in ("value_error", "missing"):
            cause += f", found {details['input']!r}"
        last_key = () if UNKNOWN_KEY.match(cause) else key_path[-1:]
        errors.setdefault((last_key, cause), ConfigError(key_path, cause))
    return list(errors.values())


def _get_value(values: Any, key_path: KeyPath) -> Any:
    """Return the value at `key_path`, the list that contains it, or MISSING."""
    for key in key_path:
        if not isinstance(values, Mapping):
            break
        values = values.get(key, MISSING)
    return values


def find_error_source(
    error: ConfigError, layers: Sequence[ConfigLayer], values: Mapping[str, Any]
) -> str | None:
    """Return the last of `layers` that gives the invalid key its value in the merged `values`."""
    unknown_key = UNKNOWN_KEY.match(error.cause)
    key_path = (*error.key_path, unknown_key[1]) if unknown_key else error.key_path
    if (value := _get_value(values, key_path)) is MISSING:
        return None
    return next(
        (layer.source for layer in reversed(layers) if _get_value(layer.values, key_path) == value), None
    )
