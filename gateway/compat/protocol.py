"""Translation's functions and classes, with the keywords that they were released with."""

from typing import Any

from msgspec.structs import replace

from gateway.compat.keywords import with_old_keywords
from gateway.protocol.destination import Destination
from gateway.protocol.fit import fit_request
from gateway.protocol.openai_shapes import read_tokens
from gateway.protocol.tool_calls import ToolCalls
from gateway.protocol.translate import PreparedRequest
from gateway.protocol.usage import Reported
from gateway.protocol.wire import Json

GEMINI_SEARCH_TOOLS = (
    "googleSearch",
    "googleSearchRetrieval",
    "enterpriseWebSearch",
    "exaAiSearch",
    "parallelAiSearch",
)

destination = with_old_keywords(Destination, forget="drop_reasoning")
fit = with_old_keywords(fit_request, relay="passthrough")
prepared = with_old_keywords(PreparedRequest, relay="passthrough")


def read_usage(counts: Json, tier: Any, searches: Any = None) -> Reported:
    """Read tokens and tool calls together. `searches` applies if the host counts none."""
    reported, calls = read_tokens(counts, tier), ToolCalls()
    calls.read_counters({"search_requests": searches})
    return replace(reported, usage=calls.added_to(reported.usage, counts, final=True))
