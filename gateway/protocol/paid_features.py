"""What in a request can cost money beyond its text tokens."""

import re

from gateway.protocol.destination import Destination
from gateway.protocol.types import Request

_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_DATE = re.compile(r"_(\d{8}|\d{4}_\d\d_\d\d)$")


def tool_unit(kind: str) -> str:
    """The unit in which calls of a vendor-run tool are priced: `googleMaps` gives `tool.google_maps`."""
    return "tool." + _DATE.sub("", _WORD_START.sub("_", kind.strip()).lower().replace("-", "_"))


def units_ordered(request: Request, to: Destination) -> dict[str, int | None]:
    """The priced units that this upstream may charge for, each with the most that the request allows, if it says."""
    searches = to.may_search and (request.search or to.always_search)
    return {"search": request.search.max_uses if request.search else None} if searches else {}
