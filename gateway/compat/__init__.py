"""Keeps scripts that were written against an earlier release working. Nothing else in the gateway uses these names.

`moved.py` is the table of old names. This import hook serves them, and loads nothing until a script asks for one.
"""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from gateway.compat.moved import MOVED

_MODULES = {old.partition(":")[0] for old in MOVED}
_PACKAGES = {old.rpartition(".")[0] for old in MOVED if ":" not in old}


def install(root: ModuleType) -> None:
    sys.meta_path.insert(0, _Finder())
    _add_old_names(root)


class _Finder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES and name not in _PACKAGES:
            return None
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        load = spec.loader.exec_module

        def load_with_old_names(module: ModuleType) -> None:
            load(module)
            _add_old_names(module)

        spec.loader.exec_module = load_with_old_names
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """A module that is gone starts out empty."""

    def exec_module(self, module: ModuleType) -> None:
        _add_old_names(module)
        successor = vars(import_module(MOVED[module.__name__])) if module.__name__ in MOVED else {}
        moved = (old.partition(":")[2] for old in MOVED if old.startswith(f"{module.__name__}:"))
        vars(module)["__all__"] = [name for name in (*successor, *moved) if name[0] != "_" and "." not in name]


def _add_old_names(module: ModuleType) -> None:
    vars(module)["__getattr__"] = partial(_look_up, module.__name__)
    for old, new in MOVED.items():
        where, _, name = old.partition(":")
        if where == module.__name__ and "." in name:
            class_name, attribute = name.split(".")
            setattr(getattr(module, class_name), attribute, property(attrgetter(new)))


def _look_up(module: str, name: str) -> Any:
    if f"{module}:{name}" in MOVED:
        return resolve_name(MOVED[f"{module}:{name}"])
    if f"{module}.{name}" in _MODULES:
        return import_module(f"{module}.{name}")
    if module in MOVED and not name.startswith("__"):
        return getattr(import_module(MOVED[module]), name)
    raise AttributeError(f"module {module!r} has no attribute {name!r}")
