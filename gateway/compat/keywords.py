"""Calling a function or class by the keywords that it used to have."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def with_old_keywords(target: Callable[..., Any], **new_names: str) -> Callable[..., Any]:
    """`new_names` gives each old keyword's present name."""

    @wraps(target, updated=())
    def call(*args: Any, **given: Any) -> Any:
        return target(*args, **{new_names.get(name, name): value for name, value in given.items()})

    return call
