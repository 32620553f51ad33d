"""What the admin routes share: readers of common fields, and replies that are built on a thread."""

from collections.abc import Callable
from typing import Any

from flask import Response

from gateway.accounts import users
from gateway.api import arguments, replies
from gateway.base import tasks
from gateway.protocol.wire import Json

PAGE_SIZE = 100
ID = "int(max=2147483647)"  # a URL converter
row_id = arguments.whole(2**31 - 1)
page_size = arguments.whole(1000, 1)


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
