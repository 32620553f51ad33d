"""Counts the calls of vendor-run tools in a reply, in the units in which they are priced."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from gateway.protocol import paid_tables, tool_names
from gateway.protocol.extras import SEARCH, is_search
from gateway.protocol.types import Extra, Usage
from gateway.protocol.usage import MAX_SEARCHES, count
from gateway.protocol.wire import Json

# The objects in a usage that hold a counter for each tool.
_COUNTERS = ("server_tool_use", "server_tool_use_details", "server_side_tool_usage_details", "x_tools", "plugins")
_SUFFIXES = ("_requests", "_calls", "_call")
_FREE = {f"tool.{name}" for names in paid_tables.FREE_TOOLS.values() for name in names}


class ToolCalls:
    """Counts one reply's tool calls: by the vendor's own counter, or else by the calls that the reply shows.

    A tool or option that leaves no trace in a reply counts once if it was sent.
    """

    def __init__(self, sent: Iterable[Extra] = (), *, search_per_prompt: bool = False, image: str = "image") -> None:
        self._sent = {extra.unit for extra in sent}
        self._untraced = [extra.unit for extra in sent if extra.untraced]
        self._search_per_prompt = search_per_prompt
        self._image = image  # the unit for each image in the reply
        self._seen: Counter[str] = Counter()
        self._counted: dict[str, int] = {}

    def saw(self, name: Any) -> None:
        """Note a call that the reply shows. Those of tools that the client runs, or that are free, do not count."""
        self._seen.update(self._chargeable([name]))

    def saw_image(self) -> None:
        self._seen[self._image] += 1

    def read_counters(self, counters: Any) -> None:
        """Read an object that maps tools to numbers, or to objects that hold one."""
        for name, value in counters.items() if type(counters) is dict else ():
            calls = count(value.get("num_requests", value.get("count")) if type(value) is dict else value, MAX_SEARCHES)
            unit = self._unit(name)
            is_counter = type(value) is dict or name.endswith(_SUFFIXES)
            if calls is not None and is_counter and unit not in _FREE:
                self._counted[unit] = calls

    def added_to(self, usage: Usage, counts: Json, *, final: bool, running: Iterable[Any] = ()) -> Usage:
        """`usage` with the calls. `counts` is the vendor's usage, and `running` names the calls that have not ended."""
        for counters in filter(None, map(counts.get, _COUNTERS)):
            self.read_counters(counters)
        if "num_search_queries" in counts:
            self.read_counters({"search_requests": counts["num_search_queries"]})
        running = self._chargeable(running)
        if not (running or self._seen or self._untraced or self._counted):
            return replace(usage, searches=0, units=())
        seen = self._seen + Counter(running)
        calls = dict.fromkeys(self._untraced, 1) | seen
        # Until the reply ends, a counter may be the zero that it began with.
        calls |= {unit: n if final else max(n, seen[unit]) for unit, n in self._counted.items()}
        searches = min(calls.pop(SEARCH, 0), 1 if self._search_per_prompt else MAX_SEARCHES)
        return replace(usage, searches=searches, units=tuple(sorted((unit, n) for unit, n in calls.items() if n)))

    def _chargeable(self, names: Iterable[Any]) -> list[str]:
        return [unit for unit in map(self._unit, names) if unit == SEARCH or unit in self._sent]

    def _unit(self, reported: Any) -> str:
        name = tool_names.base_name(str(reported))
        name = next((name.removesuffix(suffix) for suffix in _SUFFIXES if name.endswith(suffix)), name)
        if name == SEARCH or is_search({"type": name}):
            return SEARCH
        units = [f"tool.{kind}" for kind in (*paid_tables.REPORTED_AS.get(name, (name,)), f"openrouter:{name}")]
        return next((unit for unit in units if unit in self._sent), units[0])
