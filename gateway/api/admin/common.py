"""What the admin routes share: readers of common fields, and replies that are built on a thread."""

from collections.abc import Callable
from typing import Any

from flask import Response

from gateway.accounts import audit, users
from gateway.api import arguments, replies
from gateway.base import tasks
from gateway.billing.pricing import price_config
from gateway.protocol.wire import Json

ACTOR = "admin API"
PAGE_SIZE = 100
ID = "int(max=2147483647)"  # a URL converter
row_id = arguments.whole(2**31 - 1)
page_size = arguments.whole(1000, 1)


def done(action: str, subject: str = "", given: Json | None = None, **more: object) -> None:
    """Record a change, under the names that the command for it has."""
    settings = {**(given or {}), **more}
    for name, value in (settings.pop("limits", {}) | settings.pop("prices", {})).items():
        settings[f"{name}_price" if name in price_config.NAMES else name] = value or "none"
    audit.record(ACTOR, action, subject, audit.summary(settings))


def with_user_id(given: Json) -> Json:
    """The fields, with the name in `user` replaced by its `user_id`."""
    name = given.pop("user", None)
    return given | {"user_id": None if name is None else users.find(name).id}


def shown(read: Callable[[], Any], status: int = 200) -> Response:
    return tasks.offload(lambda: replies.json(read(), status))


def listed(read: Callable[[], list[Any]]) -> Response:
    return shown(lambda: {"data": read(), "has_more": False})


def paged(read: Callable[..., list[Any]], limit: int = PAGE_SIZE, **filters: Any) -> Response:
    def page() -> Json:
        rows = read(limit=limit + 1, **filters)
        return {"data": rows[:limit], "has_more": len(rows) > limit}

    return shown(page)


def removed() -> Response:
    return replies.json({"removed": True})
