"""Resolves a built-in name or a plug-in reference to a class. Methods and lifetime modes share it."""

import importlib
import pkgutil
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.common.errors import InputError
from pipeline.common.plugins import is_plugin_reference, load_plugin
from pipeline.common.settings import format_suggestion


@dataclass
class KindLoader[T]:
    """Each module of `package`, except `helper_modules`, exports a subclass of `base_class` as `export_name`."""

    base_class: type[T]
    package: str
    export_name: str
    helper_modules: set[str]
    # By reference and working directory, since a reference may be a relative path.
    _cache: dict[tuple[str, Path], type[T]] = field(default_factory=dict)

    def list_builtin_kinds(self) -> list[str]:
        modules = pkgutil.iter_modules(importlib.import_module(self.package).__path__)
        return [module.name for module in modules if module.name not in self.helper_modules]

    def load_class(self, kind: str) -> type[T]:
        if (key := (kind, Path.cwd())) not in self._cache:
            self._cache[key] = self._import_class(kind)
        return self._cache[key]

    def _import_class(self, kind: str) -> type[T]:
        if is_plugin_reference(kind):
            exported = load_plugin(kind, self.base_class, self.export_name)
        elif kind in (builtin_kinds := self.list_builtin_kinds()):
            exported = getattr(importlib.import_module(f"{self.package}.{kind}"), self.export_name, None)
        else:
            raise InputError(f"unknown kind '{kind}': {format_suggestion(kind, builtin_kinds)}")
        if not (isinstance(exported, type) and issubclass(exported, self.base_class)):
            raise InputError(f"{kind}: expected a subclass of {self.base_class.__name__}, found {exported!r}")
        return exported
