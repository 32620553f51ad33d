"""What in a request can cost money beyond its text tokens."""

from gateway.protocol.destination import Destination
from gateway.protocol.types import Request


def units_ordered(request: Request, to: Destination) -> dict[str, int | None]:
    """The priced units that this upstream may charge for, each with the most that the request allows, if it says."""
    searches = to.may_search and (request.search or to.always_search)
    return {"search": request.search.max_uses if request.search else None} if searches else {}
