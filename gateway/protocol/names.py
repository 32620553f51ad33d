"""Call ids and tool names that the other side accepts. Going upstream, one history always maps one way."""

import re
from collections.abc import Iterable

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


class UpstreamIds:
    """Gives each call of a history, in order, a legal id that no earlier call has."""

    def __init__(self, rule: str) -> None:
        self._rule = rule
        self._taken: set[str] = set()

    def assign(self, given: str) -> str:
        chosen = given
        while chosen in self._taken or not ID_RULES[self._rule].fullmatch(chosen):
            code = wire.digest(f"{len(self._taken)}:{chosen}")
            chosen = code[:9] if self._rule == "nine" else f"call_{code[:24]}"
        self._taken.add(chosen)
        return chosen


def legal_name(name: str, rule: re.Pattern[str] = PORTABLE_NAME) -> str:
    return name if rule.fullmatch(name) else _renamed(name, name)


def _renamed(name: str, identity: str) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name[:55])
    return f"{stem if re.match('[A-Za-z_]', stem) else 't' + stem[:54]}_{wire.digest(identity)[:8]}"


class ToolNames:
    """Flat, legal names for a request's tools, and the way back."""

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
        flat = name if namespace in ("", _DEFAULT_NAMESPACE) else f"{namespace}__{name}"
        return self._names.get((namespace, name)) or legal_name(flat, self._rule)


class ClientCalls:
    """Turns an upstream's calls into the client's: its own tool names, and ids that it has not seen."""

    def __init__(self, tools: dict[str, Tool], used_ids: Iterable[str], rule: re.Pattern[str], salt: str) -> None:
        self._tools = tools
        self._taken = set(used_ids)
        self._rule = rule
        self._salt = salt
        self.count = 0

    def admit(self, given_id: str | None, name: str) -> Call:
        if not isinstance(name, str):
            raise TypeError("a call's name is not a string")
        call_id = str(given_id or "")
        if call_id in self._taken or not self._rule.fullmatch(call_id):
            call_id = "call_" + wire.digest(f"{self._salt}:{len(self._taken)}")[:24]
        self._taken.add(call_id)
        self.count += 1
        tool = self._tools.get(name)
        return Call(call_id, tool.name, "", tool.namespace, tool.kind) if tool else Call(call_id, name)
