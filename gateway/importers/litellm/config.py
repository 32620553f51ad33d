"""LiteLLM's config file, with the files that it includes and the variables that it names."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from gateway.base.errors import InputError
from gateway.importers import databases
from gateway.importers.site import NotCarriedError

_VARIABLE = "os.environ/"
_MAX_BYTES, _MAX_VALUES, _MAX_DEPTH = 16 * 2**20, 10_000, 30
Section = dict[Any, Any]


class Config:
    def __init__(self, path: Path, environment: Mapping[str, str]) -> None:
        self.path, self.sections = path, _load(path, ())
        if not self.entries("model_list"):
            raise self.invalid("it has no model_list")
        self._environment = dict(environment)
        for name, value in self.section("environment_variables").items():
            text = "" if value is None else str(value).strip()
            self._environment[str(name)] = self.variable(text[len(_VARIABLE) :]) if text.startswith(_VARIABLE) else text

    def section(self, name: str, within: Section | None = None) -> Section:
        found = (self.sections if within is None else within).get(name) or {}
        if not isinstance(found, dict):
            raise self.invalid(f"{name} must be a map of names to values")
        return found

    def entries(self, name: str, within: Section | None = None) -> list[Section]:
        found = (self.sections if within is None else within).get(name) or []
        if not (isinstance(found, list) and all(isinstance(entry, dict) for entry in found)):
            raise self.invalid(f"{name} must be a list, and each of its entries a map of names to values")
        return found

    def variable(self, name: str) -> str:
        return self._environment.get(name.strip(), "").strip()

    def resolved(self, value: Any) -> Any:
        """A value as JSON can hold it, with each variable filled in."""
        left = _MAX_VALUES  # a few lines of aliases can stand for millions of values

        def resolve(inner: Any, depth: int) -> Any:
            nonlocal left
            if (left := left - 1) < 0 or depth > _MAX_DEPTH:
                raise self.invalid("one of its entries is too large, or contains itself")
            if isinstance(inner, dict):
                return {str(name): resolve(one, depth + 1) for name, one in inner.items()}
            if isinstance(inner, list):
                return [resolve(one, depth + 1) for one in inner]
            if inner is None or isinstance(inner, int | float):
                return inner
            if not (text := str(inner).strip()).startswith(_VARIABLE):
                return text
            if not (found := self.variable(text[len(_VARIABLE) :])):
                raise NotCarriedError(f"its variable {text[len(_VARIABLE) :]} is not set")
            return found

        return resolve(value, 0)

    def invalid(self, reason: str) -> InputError:
        return _invalid(self.path, reason)


def _load(path: Path, including: tuple[Path, ...]) -> Section:
    if path.resolve() in including:
        raise _invalid(path, "it includes itself")
    if len(data := databases.read_file(path, _MAX_BYTES + 1)) > _MAX_BYTES:
        raise _invalid(path, f"it is larger than {_MAX_BYTES // 2**20} MB")
    try:
        lines = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data))
        # PyYAML refuses a tab at a line's end, and the no-break spaces that a paste brings.
        found = yaml.safe_load("\n".join(line.rstrip().replace("\xa0", " ") for line in lines))
    except yaml.MarkedYAMLError as error:  # its own text quotes the line, which may hold a key
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise _invalid(path, f"{place}{error.problem}") from None
    except (yaml.YAMLError, UnicodeError):
        raise _invalid(path, "it is not plain text in UTF-8 or UTF-16. Save it as UTF-8") from None
    except (ValueError, RecursionError):
        raise _invalid(path, "it has a date that does not exist, or is nested too deeply") from None
    if not isinstance(found, dict):
        raise _invalid(path, "it has no model_list")
    included = found.get("include") or []
    for name in included if isinstance(included, list) else [included]:
        for key, value in _load(path.parent / str(name).strip(), (*including, path.resolve())).items():
            found[key] = found[key] + value if isinstance(value, list) and isinstance(found.get(key), list) else value
    return found


def _invalid(path: Path, reason: str) -> InputError:
    return InputError(
        "{path} cannot be read as LiteLLM's config: {reason}. Nothing was imported.",
        code="import_bad_config",
        path=str(path),
        reason=reason,
    )
