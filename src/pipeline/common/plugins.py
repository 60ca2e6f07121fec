"""Loads a user's method, lifetime mode or environment: `file.py`, `file.py:Class` or `module:Class`."""

import importlib
import importlib.util
import re
import runpy
import sys
from pathlib import Path
from typing import Any

from pipeline.common.errors import InputError
from pipeline.common.settings import format_suggestion

RUN_NAME = "experience_tuning_plugin"
IMPORT_STATEMENT = re.compile(rb"^.*\bimport(?:_module)?\b.*$", re.MULTILINE)


def is_plugin_reference(reference: str) -> bool:
    """False for the plain name of a built-in kind."""
    return reference.endswith(".py") or ":" in reference


def _resolve_reference(reference: str) -> tuple[Path | str, str]:
    """Return the file or module name and the class name, and make modules beside it importable."""
    source, _, class_name = reference.partition(":")
    file = Path(source).expanduser() if source.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"there is no file {file}")
    if not file and not all(part.isidentifier() for part in source.split(".")):
        raise InputError(f"expected `module:Class` or a .py file, found '{reference}'")
    # Appended, so that a user's file never shadows a library.
    if (directory := str(file.resolve().parent if file else Path.cwd())) not in sys.path:
        sys.path.append(directory)
    return file or source, class_name


def _list_sibling_files(file: Path) -> list[Path]:
    """Return the Python files beside `file`, and those in subdirectories that an import statement names."""
    directories = {path.name.encode(): path for path in file.parent.iterdir() if path.is_dir()}
    files = [path for path in file.parent.glob("*.py") if path.is_file()]
    for path in files:  # grows while it is iterated
        for name in re.findall(rb"\w+", b" ".join(IMPORT_STATEMENT.findall(path.read_bytes()))):
            if directory := directories.pop(name, None):
                files += directory.rglob("*.py")
    return sorted(files)


def list_plugin_files(reference: str) -> list[Path]:
    """Return the source files on which a plug-in's behavior may depend. None of them is executed."""
    source, _ = _resolve_reference(reference)
    if isinstance(source, Path):
        return _list_sibling_files(source)
    package = source.partition(".")[0]
    if not (spec := importlib.util.find_spec(package)):
        raise InputError(f"no module '{package}' is installed or in {Path.cwd()}")
    directories = [Path(directory) for directory in spec.submodule_search_locations or []]
    files = {path for directory in directories for path in directory.rglob("*.py")}
    if not directories and spec.origin and spec.has_location:
        files = {Path(spec.origin)}
    for location in directories or list(files):
        if location.parent == Path.cwd():
            files.update(_list_sibling_files(location))
    return sorted(files)


def load_plugin(reference: str, base_class: type, export_name: str | None = None) -> Any:
    """Return the named class; without a name, the file's `export_name` or its one subclass of `base_class`."""
    source, class_name = _resolve_reference(reference)
    if isinstance(source, Path):
        module_name, namespace = RUN_NAME, runpy.run_path(str(source), run_name=RUN_NAME)
    else:
        list_plugin_files(reference)  # raises InputError if the module does not exist
        module_name, namespace = source, vars(importlib.import_module(source))
    if class_name:
        if class_name not in (names := [name for name, value in namespace.items() if callable(value)]):
            raise InputError(f"{source} has no class '{class_name}': {format_suggestion(class_name, names)}")
        return namespace[class_name]
    if export_name and export_name in namespace:
        return namespace[export_name]
    subclasses = [
        name
        for name, value in namespace.items()
        if isinstance(value, type) and issubclass(value, base_class) and value.__module__ == module_name
    ]
    if len(subclasses) != 1:
        raise InputError(
            f"{source} defines {len(subclasses)} subclasses of {base_class.__name__}; "
            f"name the one to use, as in {source}:{next(iter(subclasses), 'Class')}"
        )
    return namespace[subclasses[0]]
