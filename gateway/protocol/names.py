"""Rewrites tool-call ids and tool names that the other side would refuse.

Towards the upstream, the same history always gives the same ids and names.
"""

import re
from collections.abc import Iterable
from typing import Any

from gateway.protocol import wire
from gateway.protocol.types import Call, Tool

ID_RULES = {
    "any_40": re.compile(r"[!-~]{1,40}"),
    "any_64": re.compile(r"[!-~]{1,64}"),
    "word": re.compile(r"[A-Za-z0-9_-]{1,256}"),
    "nine": re.compile(r"[A-Za-z0-9]{9}"),
}
ANY_ID = re.compile(r"[!-~]+")
PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_DEFAULT_NAMESPACE = "functions"
_MAX_NAMESAKES = 16  # earlier calls with the same id and name, with which a call is compared
# What some hosts leave of a model's own syntax around a tool's name, as in "functions.read:0" or "read<|channel|>json".
_DECORATION = re.compile(r"^(?:functions|default_api)[.:]|:\d{1,4}$|<\|.*", re.DOTALL)


class UpstreamIds:
    """Gives each call of a history, in order, a legal id that no earlier call has."""

    def __init__(self, rule: str) -> None:
        self._rule = rule
        self._used_ids: set[str] = set()

    def assign(self, given: str) -> str:
        chosen = given
        while chosen in self._used_ids or not ID_RULES[self._rule].fullmatch(chosen):
            code = wire.digest(f"{len(self._used_ids)}:{chosen}")
            chosen = code[:9] if self._rule == "nine" else f"call_{code[:24]}"
        self._used_ids.add(chosen)
        return chosen


def legal_name(name: str, rule: re.Pattern[str] = PORTABLE_NAME) -> str:
    """The name itself if it matches `rule`; otherwise a sanitised form that ends in a hash of it."""
    return name if rule.fullmatch(name) else _renamed(name, name)


def _renamed(name: str, identity: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name[:55])
    return f"{stem if re.match('[A-Za-z_]', stem) else 't' + stem[:54]}_{wire.digest(identity)[:8]}"


class ToolNames:
    """Gives each of a request's tools a legal name with no namespace. `tools` maps those names back to the tools."""

    def __init__(self, tools: Iterable[Tool], rule: re.Pattern[str] = PORTABLE_NAME) -> None:
        self._rule = rule
        self._names: dict[tuple[str, str], str] = {}
        self.tools: dict[str, Tool] = {}
        # Plain tools choose first, so that a flattened name never displaces a legal one.
        for tool in sorted(tools, key=lambda tool: bool(tool.namespace)):
            if (tool.namespace, tool.name) not in self._names:
                name = self.upstream(tool.name, tool.namespace)
                if name in self.tools:
                    name = _renamed(name, f"{tool.namespace}\n{tool.name}")
                self._names[tool.namespace, tool.name] = name
                self.tools[name] = tool

    def upstream(self, name: str, namespace: str = "") -> str:
        """The name under which the upstream sees a client's tool."""
        flat = name if namespace in ("", _DEFAULT_NAMESPACE) else f"{namespace}__{name}"
        return self._names.get((namespace, name)) or legal_name(flat, self._rule)


class ClientCalls:
    """Rewrites a reply's tool calls for the client: its own tool names, and ids that are new to its conversation."""

    def __init__(self, tools: dict[str, Tool], used_ids: Iterable[str], rule: re.Pattern[str], salt: str) -> None:
        self._tools = tools
        self._used_ids = set(used_ids)
        self._rule = rule
        self._salt = salt
        self._whole: dict[tuple[str, str], list[Any]] = {}  # the arguments of finished calls, by id and name
        self.count = 0

    def has_had(self, given_id: Any, name: Any) -> bool:
        """Whether `is_repeat` has seen a call with this id and name."""
        return (str(given_id), str(name)) in self._whole

    def is_repeat(self, given_id: Any, name: Any, arguments: Any) -> bool:
        """Note a finished call, and say whether it has come before. Some hosts give different calls one id."""
        if not given_id:
            return False
        earlier = self._whole.setdefault((str(given_id), str(name)), [])
        if earlier:
            earlier[0], arguments = _comparable(earlier[0]), _comparable(arguments)
            if arguments in earlier[-_MAX_NAMESAKES:]:
                return True
        earlier.append(arguments)
        return False

    def is_declared(self, name: object) -> bool:
        return type(name) is str and name in self._tools

    def is_partial(self, name: str) -> bool:
        """Whether a name is no tool's, but is how one begins."""
        return name not in self._tools and any(declared.startswith(name) for declared in self._tools)

    def admit(self, given_id: str | None, name: str) -> Call:
        """Register a call that the upstream made, and return it with the id and name that the client will see."""
        if not isinstance(name, str):
            raise TypeError("a call's name is not a string")
        call_id = str(given_id or "")
        if call_id in self._used_ids or not self._rule.fullmatch(call_id):
            call_id = "call_" + wire.digest(f"{self._salt}:{len(self._used_ids)}")[:24]
        self._used_ids.add(call_id)
        self.count += 1
        if name not in self._tools and (bare := _DECORATION.sub("", name.strip())) in self._tools:
            name = bare
        tool = self._tools.get(name)
        return Call(call_id, tool.name, "", tool.namespace, tool.kind) if tool else Call(call_id, name)


def _comparable(arguments: Any) -> bytes:
    """Arguments without the spacing of their text. Nothing is parsed until an id comes twice."""
    if type(arguments) is bytes:
        return arguments
    parsed = wire.to_object(arguments) if type(arguments) is str else None
    return wire.dumps((arguments or {}) if parsed is None else parsed)
