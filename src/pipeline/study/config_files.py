"""Finds and reads config files: the bundled presets, and the files that `extends` names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy from snakemake.common.configfile import load_configfile
lazy from snakemake.exceptions import WorkflowError

from pipeline.common.errors import InputError
from pipeline.common.settings import format_suggestion

_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_BUNDLE_DIRECTORY = _PACKAGE_DIRECTORY / "bundled"
# Holds the Snakefile, config/ and profiles/: inside a wheel, or the checkout of an editable install.
WORKFLOW_DIRECTORY = _BUNDLE_DIRECTORY if _BUNDLE_DIRECTORY.is_dir() else _PACKAGE_DIRECTORY.parents[1]
PRESET_DIRECTORY = WORKFLOW_DIRECTORY / "config"
BASE_FILE = PRESET_DIRECTORY / "base.yaml"
DEFAULT_STUDY_FILE = PRESET_DIRECTORY / "config.yaml"

# In messages, stands for values that come from no file: `--config`, or a module's `config:`.
UNNAMED_SOURCE = "the config"


@dataclass(frozen=True)
class ConfigLayer:
    """The values of one file, or with path=None the values that come from no file."""

    path: Path | None
    values: Mapping[str, Any]

    @property
    def source(self) -> str:
        return str(self.path or UNNAMED_SOURCE)


def list_presets() -> dict[str, Path]:
    """Return the bundled config files by stem."""
    return {path.stem: path for path in sorted(PRESET_DIRECTORY.glob("*.yaml"))}


def find_preset(name: str) -> Path | None:
    """Return the preset written as `NAME`, `NAME.yaml` or `config/NAME.yaml`."""
    return list_presets().get(name.removeprefix("config/").removesuffix(".yaml"))


def read_layer(path: Path) -> ConfigLayer:
    """Parse a file with the function that Snakemake uses for `--configfile`."""
    try:
        return ConfigLayer(path, load_configfile(path))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8: {error.reason} at byte {error.start}") from None
    except WorkflowError as error:
        # The YAML parser's own error, which Snakemake wraps, has the line and column.
        raise InputError(f"{path}: {error.__context__ or error}") from None


def _find_parent_file(layer: ConfigLayer) -> Path | None:
    """Return the file that the layer's `extends` names: one beside the layer's file, or else a preset."""
    if (name := layer.values.get("extends")) is None:
        return None
    if not isinstance(name, str) or not name.strip():
        raise InputError(f"{layer.source}: extends: expected the name of one preset or file, found {name!r}")
    directory = layer.path.parent if layer.path else Path.cwd()
    path, preset = (directory / Path(name).expanduser()).resolve(), find_preset(name)
    # A file that has a preset's name can extend that preset.
    is_self_reference = layer.path is not None and path == layer.path.resolve()
    if path.is_file() and not (is_self_reference and preset):
        return path
    if preset:
        return preset
    known_names = {file.name for file in (*list_presets().values(), *directory.glob("*.yaml"))}
    raise InputError(
        f"{layer.source}: extends: '{name}' is not a preset, and there is no file {path}: "
        f"{format_suggestion(name, known_names)}"
    )


def _read_ancestors(layer: ConfigLayer) -> list[ConfigLayer]:
    """Return the chain of files that a layer extends, the most distant first."""
    visited_paths = [layer.path.resolve()] if layer.path else []
    ancestors: list[ConfigLayer] = []
    while path := _find_parent_file(layer):
        if path == BASE_FILE:
            return [read_layer(path), *ancestors]
        if path in visited_paths:
            cycle = " -> ".join(map(str, [*visited_paths[visited_paths.index(path) :], path]))
            raise InputError(f"{layer.source}: extends: the files form a cycle: {cycle}")
        visited_paths.append(path)
        ancestors.insert(0, layer := read_layer(path))
    return ancestors


def read_inherited_layers(overrides: Mapping[str, Any], config_files: Sequence[Path]) -> list[ConfigLayer]:
    """Return the layers that go below `overrides`, from base.yaml upwards."""
    children = [ConfigLayer(None, overrides)]
    if overrides.get("extends") is not None:
        # Snakemake's merge keeps only the last `extends`, and not the file that named it.
        file_layers = [layer for layer in map(read_layer, config_files) if "extends" in layer.values]
        if file_layers and file_layers[-1].values["extends"] == overrides["extends"]:
            children = file_layers
    layers = {ancestor.path: ancestor for child in children for ancestor in _read_ancestors(child)}
    if BASE_FILE in layers:
        return [layers.pop(BASE_FILE), *layers.values()]
    return [read_layer(BASE_FILE), read_layer(DEFAULT_STUDY_FILE), *layers.values()]
