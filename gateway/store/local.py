"""What a process keeps in memory about the database that it has open, such as a cache of its rows."""

from collections.abc import Callable
from typing import Any, TypeVar

from gateway import store
from gateway.settings import Settings

T = TypeVar("T")
_kept: dict[Callable[[], Any], tuple[Settings, Any]] = {}


def instance(make: Callable[[], T]) -> T:
    """The one value that `make` has made for the open database. Opening another database starts afresh."""
    settings = store.settings()
    owner, value = _kept.get(make, (None, None))
    if owner is not settings and owner != settings:
        _, value = _kept[make] = settings, make()
    return value  # type: ignore[return-value]
