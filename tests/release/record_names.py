"""Writes data/python_names.txt, the list of the release's modules and public names. Run it on the release only.

A line is `module`, `module:name` or `module:Class.member`. Parameters follow a callable, with `=` after optional ones.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import logging
import pkgutil
import typing

import peewee

import gateway

from . import DATA

# Other modules only have to import.
WITH_NAMES = (
    *("customers", "accounts", "billing", "routing", "protocol", "store", "settings", "web", "models"),
    *("inputs", "first_start", "client_settings", "monitoring", "logs", "tasks", "outbound"),
)


def modules():
    found = [module.name for module in pkgutil.walk_packages(gateway.__path__, "gateway.")]
    return sorted({"gateway", "models", *found} - {"gateway.__main__"})


def defined_names(module):
    """The public names that a module defines or exports, without those that it only imports."""
    names = list(getattr(module, "__all__", ()))
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                parts = [part for part in ast.walk(target) if isinstance(part, ast.Name)]
                names += [part.id for part in parts if isinstance(part.ctx, ast.Store)]
    public = {name for name in names if not name.startswith("_")}
    return sorted(name for name in public if not isinstance(getattr(module, name), logging.Logger | typing.TypeVar))


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] in ("gateway", "models")


def members(cls):
    """Public methods, properties, constants and fields, with those inherited from the project's own classes."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= {*vars(base), *inspect.get_annotations(base)}
    if issubclass(cls, tuple):
        names -= {"count", "index"} - set(cls._fields)
    if issubclass(cls, peewee.Model):
        names -= {"DoesNotExist"}
    return sorted(name for name in names if not name.startswith("_"))


def parameters(value):
    if inspect.isclass(value) and issubclass(value, peewee.Model | enum.Enum):
        return ""
    if not (inspect.isroutine(inspect.unwrap(value)) or inspect.isclass(value)) or not is_ours(value):
        return ""
    try:
        signature = inspect.signature(value)
    except ValueError:  # a class that takes what a built-in base takes
        return ""
    bare = [
        each.replace(annotation=each.empty, default=each.empty if each.default is each.empty else ...)
        for each in signature.parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def lines():
    for name in modules():
        yield name
        if name.removeprefix("gateway.").partition(".")[0] not in WITH_NAMES or ".migrations" in name:
            continue
        module = importlib.import_module(name)
        for public in defined_names(module):
            value = getattr(module, public)
            yield f"{name}:{public}{parameters(value)}"
            if inspect.isclass(value) and is_ours(value):
                fields = {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
                for member in members(value):
                    found = None if member in fields else getattr(value, member, None)
                    yield f"{name}:{public}.{member}{parameters(found) if inspect.isroutine(found) else ''}"


if __name__ == "__main__":
    (DATA / "python_names.txt").write_text("".join(f"{line}\n" for line in lines()))
