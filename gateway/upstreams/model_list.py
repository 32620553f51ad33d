"""Asking a host which models it serves."""

from urllib.parse import quote

import msgspec

from gateway.base import inputs
from gateway.protocol import wire
from gateway.upstreams import transport
from gateway.upstreams.adapter import Adapter, Host, UpstreamCall
from gateway.upstreams.conventions import CONVENTIONS

OPERATION = "models"
_MAX_PAGES = 20


def fetch(adapter: Adapter, host: Host, secret: str, call: UpstreamCall, idle_seconds: float) -> list[str]:
    """The ids on every page of the list. Raises UpstreamError, or what a reply of the wrong shape does."""
    ids: list[str] = []
    more, cursor, parameter = CONVENTIONS[call.format].next_page or ("", "", "")
    for _ in range(_MAX_PAGES):
        request = adapter.assemble(host, secret, call)
        with adapter.send(host, secret, request, idle_seconds) as response:
            page = wire.loads(b"".join(transport.chunks(response)))
        page = {"data": page} if isinstance(page, list) else page
        entries = msgspec.convert(page["data"] if "data" in page else page["models"], list)
        names = ((entry.get("id") or entry.get("name")) if isinstance(entry, dict) else entry for entry in entries)
        ids += [name.strip().removeprefix("models/") for name in names if isinstance(name, str)]
        if not (page.get(more) and page.get(cursor)):
            break
        call = msgspec.structs.replace(call, query=f"{parameter}={quote(page[cursor], safe='')}")
    return [model for model in dict.fromkeys(ids) if 0 < len(model) <= inputs.MAX_NAME and model.isprintable()]
