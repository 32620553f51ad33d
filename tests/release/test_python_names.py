"""A script that imports the release's modules and calls their public names keeps working, wherever those now live."""

import importlib
import inspect
import re

from . import DATA

LINES = (DATA / "python_names.txt").read_text().splitlines()
NAMES = [re.fullmatch(r"(.+):([\w.]+)(?:\((.*)\))?", line).groups() for line in LINES if ":" in line]
FIELD = object()  # stands for a field that instances have and their class does not


def find(module, path):
    name, _, member = path.partition(".")
    value = getattr(importlib.import_module(module), name)
    if not member:
        return value
    while not inspect.isclass(value) and hasattr(value, "__wrapped__"):  # a factory in the place of a class
        value = value.__wrapped__
    if not hasattr(value, member) and any(
        member in inspect.get_annotations(base) for base in getattr(value, "__mro__", ())
    ):
        return FIELD
    return getattr(value, member)


def old_calls(parameters):
    """The longest and shortest calls that the release took, by position and by keyword. Each value is its own name."""
    parts = parameters.split(", ") if parameters else []
    star = next((at for at, part in enumerate(parts) if part.startswith("*")), len(parts))
    unnamed = parts.index("/") if "/" in parts else int(parts[:1] == ["self"])
    for with_optional in (True, False):
        for positions in (star, unnamed):
            args, keywords = [], {}
            for at, part in enumerate(parts):
                name = part.removesuffix("=")
                if name.isidentifier() and (with_optional or name == part):
                    if at < positions:
                        args.append(name)
                    else:
                        keywords[name] = name
            yield args, keywords
    if star < len(parts) and re.fullmatch(r"\*\w+", parts[star]):
        args, keywords = next(old_calls(parameters))
        yield [*args, parts[star]], keywords


def call_problem(value, parameters):
    """Why one of the release's calls would fail now, or reach the wrong parameter."""
    if isinstance(value, property):  # it stands in for a renamed method, which only an instance can reach
        return None
    try:
        # A wrapper is judged by what it takes itself, not by what it passes on.
        signature = inspect.signature(value, follow_wrapped=not inspect.isfunction(value))
    except (TypeError, ValueError) as error:
        return str(error)
    old_names = set(re.findall(r"\w+", parameters))
    for args, keywords in old_calls(parameters):
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as error:
            return str(error)
        for name, given in bound.arguments.items():
            if isinstance(given, str) and given != name and name in old_names:
                return f"the value for {given} now goes to {name}"
    return None


def test_every_module_of_the_release_still_imports():
    missing = []
    for module in (line for line in LINES if ":" not in line):
        try:
            importlib.import_module(module)
        except ImportError as error:
            missing.append(f"{module}: {error}")
    assert not missing, "These modules are gone:\n" + "\n".join(missing)


def test_every_public_name_is_still_found_in_its_old_place():
    missing = []
    for module, path, _ in NAMES:
        try:
            find(module, path)
        except (ImportError, AttributeError):
            missing.append(f"{module}:{path}")
    assert not missing, "These names are gone:\n" + "\n".join(missing)


def test_every_callable_still_takes_its_old_arguments():
    changed = []
    for module, path, parameters in NAMES:
        try:
            value = find(module, path)
        except (ImportError, AttributeError):
            continue  # the test above names it
        if parameters is not None and (problem := call_problem(value, parameters)):
            changed.append(f"{module}:{path}({parameters}): {problem}")
    assert not changed, "These calls no longer work:\n" + "\n".join(changed)
