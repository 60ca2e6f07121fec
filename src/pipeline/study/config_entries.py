"""Merges the shared sections into each method and mode, so that a job needs only its own entry."""

from collections.abc import Mapping
from typing import Any

from pipeline.common.settings import merge_configs
from pipeline.lifetimes.base import merge_mode_entry
from pipeline.methods.base import load_method_class
from pipeline.study.config_errors import ConfigError, validate_acyclic


def _get_section(values: Mapping[str, Any], *key_path: str) -> dict[str, Any]:
    """Return the mapping at `key_path`; a missing key or null gives an empty one."""
    section: Any = values
    for depth, key in enumerate(key_path, 1):
        if (section := section.get(key)) is None:
            return {}
        if not isinstance(section, Mapping):
            raise ConfigError(key_path[:depth], f"expected a mapping, found {section!r}")
    return dict(section)


def _expand_method(values: Mapping[str, Any], name: str, dependents: tuple[str, ...] = ()) -> dict[str, Any]:
    """Merge the shared sections, then the kind's defaults or the start's settings, then the entry itself."""
    validate_acyclic(("methods", name, "start"), name, dependents)
    entry = {"kind": name} | _get_section(values, "methods", name)
    try:
        method_class = load_method_class(str(entry["kind"]))
    except ValueError as error:
        raise ConfigError(("methods", name, "kind"), str(error)) from error
    inherited = {
        "agent": merge_configs(_get_section(values, "agent"), method_class.agent_defaults),
        "training": merge_configs(_get_section(values, "training"), method_class.training_defaults),
        "evaluation": _get_section(values, "evaluation"),
    }
    if (start_name := str(entry.get("start"))) in values["methods"]:
        start = _expand_method(values, start_name, (*dependents, name))
        inherited |= {key: start[key] for key in ("agent", "env", "model") if key in start}
        if isinstance(training := start["training"], Mapping):  # validation reports any other type
            inherited["training"] |= {key: training[key] for key in ("rank", "alpha") if key in training}
    return merge_configs(inherited, entry)


def _expand_mode(
    values: Mapping[str, Any], entry: dict[str, Any], key_path: tuple[str, ...]
) -> dict[str, Any]:
    shared = _get_section(values, "lifetime")
    try:
        return merge_mode_entry(shared, entry)
    except ValueError as error:
        raise ConfigError(key_path, str(error)) from error


def expand_entries(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with every method and mode complete in itself."""
    return {
        **values,
        "methods": {name: _expand_method(values, name) for name in _get_section(values, "methods")},
        "lifetime": _expand_mode(values, {}, ("lifetime",)),
        "modes": {
            name: _expand_mode(values, _get_section(values, "modes", name), ("modes", name))
            for name in _get_section(values, "modes")
        },
    }
