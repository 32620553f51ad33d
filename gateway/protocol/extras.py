"""Finds the extras in a request's body: the tools and options that can cost more than its text tokens."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import Any

from msgspec.structs import replace

from gateway.protocol import paid_tables as tables
from gateway.protocol.errors import invalid
from gateway.protocol.profiles import Profile
from gateway.protocol.tool_names import MAX_NAME, base_name, tool_unit
from gateway.protocol.types import ANTHROPIC, CHAT, GEMINI, RESPONSES, Extra
from gateway.protocol.usage import count
from gateway.protocol.wire import Json

SEARCH = "search"
# An extra, and the function that takes it out of the body.
Found = tuple[Extra, Callable[[], object]]

_MAX_EXTRAS = 256  # finding what forces each, and removing it, takes a pass over the others
_PLAIN_CHOICES = ("auto", "any", "none", "required", "tool", "function", "custom", "allowed_tools")


def is_search(tool: Json) -> bool:
    """Whether a tool is a web search, under any host's name for one."""
    name = base_name(str(tool.get("type")))
    if name == "builtin_function":  # Kimi's
        return _object(tool, "function").get("name") == "$web_search"
    return name.startswith("web_search") or name in tables.SEARCH_TOOLS


@lru_cache(maxsize=1024)
def _squashed(name: str) -> str:
    return name.strip().casefold().replace("_", "").replace("-", "")


def field_key(name: str) -> str:
    """A field's name without the case and separators in which its spellings differ."""
    return _squashed(name[:MAX_NAME])


_ROLES = {
    field_key(name): role
    for role, names in {
        "nested": tables.NESTED_OPTIONS,
        "search": tables.SEARCH_OPTIONS,
        "paid": tables.PAID_OPTIONS,
        "model": tables.MODEL_OPTIONS,
        "host": tables.HOST_OPTIONS,
        "gateway_host": tables.GATEWAY_HOST_OPTIONS,
        "metered": tables.METERED_FIELDS,
        "tier": tables.TIER_OPTIONS,
        "modality": tables.MODALITY_OPTIONS,
        "format": ("response_format",),
        "tools": ("tools",),
    }.items()
    for name in names
}


def find(wire_format: str, body: Json, profile: Profile | None = None) -> list[Found]:
    """Every extra in a body, with the fields that `profile` lists. Free tools other than functions come too."""
    roles = _ROLES
    if profile and (profile.paid_fields or profile.model_fields):
        roles = roles | {field_key(name): "paid" for name in profile.paid_fields}
        roles |= {field_key(name): "model" for name in profile.model_fields}
    found = list(_in_fields(wire_format, body, "", roles))
    if wire_format == RESPONSES:
        for item in _objects(body.get("input")):
            if item.get("type") == "configuration_update":
                found += _in_fields(wire_format, item, "input.", roles)
            elif "tools" in item and item.get("type") != "mcp_list_tools":
                found += _in_tools(wire_format, item, "tools")
    elif wire_format == CHAT:
        for message in _objects(body.get("messages")):
            if "tools" in message:  # as Kimi takes them
                found += _in_tools(wire_format, message, "tools")
    elif wire_format == ANTHROPIC:
        found += _in_blocks(_objects(body.get("messages")))
    _refuse_too_many(found)
    if most := count(body.get("max_tool_calls")):
        found = [(replace(extra, most=extra.most or most), remove) for extra, remove in found]
    return _with_choice(wire_format, body.get("tool_choice"), found)


def _in_fields(wire_format: str, holder: Json, where: str, roles: dict[str, str]) -> Iterator[Found]:
    for key, value in holder.items():
        role = roles.get(field_key(key))
        if role is None or value is None or (key == "model" and not where):
            continue
        if role == "metered" and where + key in tables.OWN_FIELDS[wire_format]:
            continue
        if role == "tools":
            yield from _in_tools(wire_format, holder, key)
        elif role != "nested":
            remove = partial(holder.pop, key, None)
            yield from ((extra, remove) for extra in _options(wire_format, role, holder, key, where + key[:MAX_NAME]))
        elif type(value) is dict:
            yield from _in_fields(wire_format, value, f"{where}{key[:MAX_NAME]}.", roles)


def _options(wire_format: str, role: str, holder: Json, key: str, name: str) -> Iterator[Extra]:
    value, base = holder[key], base_name(key)
    if role == "tier":
        if (tier := str(value).strip().lower()[:40]) not in tables.STANDARD_TIERS:
            is_sold = tier in tables.DEARER_TIERS or name in tables.OWN_FIELDS[wire_format]
            yield Extra(name, f"tier.{tier}") if is_sold else Extra(name, never_sold=True)
    elif role == "metered":
        yield Extra(name, never_sold=True)
    elif role in ("modality", "format"):
        kinds = value if type(value) is list else [value]
        if role == "format":  # Gemini's has a key for each modality
            kinds = [kind for form in _objects(kinds) for kind in ("audio", "image", "video") if kind in form]
        for kind in {str(kind).strip().lower()[:40] for kind in kinds} - {"text", "modality_unspecified"}:
            yield Extra(name, f"output_{kind}", essential=True)
    elif _is_off(base, value):
        return
    elif role == "model":
        yield Extra(name, runs_model=True, never_sold=True)
    elif role in ("host", "gateway_host"):
        if role == "host" or field_key(name.removesuffix(key)).endswith("gateway."):
            is_promise = any(_object(holder, key).get(s) not in (None, False, "allow") for s in tables.PRIVACY_SETTINGS)
            yield Extra(name, "tool.provider", most=1, essential=is_promise, untraced=True)
    elif name == "web_search_options":  # Chat's way to declare the search tool
        yield Extra("tools.web_search", SEARCH, tool="web_search", untraced=True)
    elif role == "search":
        forced = _object(holder, key).get("mode") == "on" or _object(holder, "search_options").get("forced_search")
        yield Extra(name, SEARCH, essential=bool(forced), untraced=True)
    elif base == "mcp":
        yield Extra("tools.mcp_servers", tool_unit(key), tool="mcp_servers", untraced=wire_format != ANTHROPIC)
    else:
        essential, runs_model = base in tables.ESSENTIAL_OPTIONS, base in tables.RUN_MODELS
        yield Extra(name, tool_unit(key), most=1, essential=essential, runs_model=runs_model, untraced=True)


def _is_off(name: str, value: Any) -> bool:
    if name == "provider" and type(value) is dict:
        return all(
            key in tables.FREE_HOST_SETTINGS or (key, given) == ("sort", "price") for key, given in value.items()
        )
    if type(value) is dict:
        return value.get("mode") == "off" if name == "search_parameters" else value == {"enable": False}
    if name == "plugins" and type(value) is list:
        return all(type(plugin) is dict and str(plugin.get("id")) in tables.FREE_PLUGINS for plugin in value)
    return value.strip().lower() in tables.FREE_VALUES if type(value) is str else not value


def _in_tools(wire_format: str, holder: Json, key: str) -> Iterator[Found]:
    for spec in _objects(holder[key]):
        kind = spec.get("type")
        if wire_format == GEMINI or not (kind or "function" in spec or "name" in spec):
            for name, settings in spec.items():  # Gemini's group, with a key for each tool
                if settings is not None and name not in ("functionDeclarations", "function_declarations"):
                    yield _tool(GEMINI, {"type": name}), partial(_remove_from_group, holder, key, spec, name)
        elif kind == "namespace" and wire_format == RESPONSES and "tools" in spec:
            for extra, remove in _in_tools(wire_format, spec, "tools"):
                yield extra, partial(_remove_from_namespace, holder, key, spec, remove)
        elif kind and kind != "function" and kind != "custom":
            yield _tool(wire_format, spec), partial(_remove_tool, holder, key, spec)


def _in_blocks(holders: Iterable[Json]) -> Iterator[Found]:
    """The tools that a Messages conversation defines along the way."""
    for holder in holders:
        if type(holder.get("content")) is list:
            for block in holder["content"]:
                if type(block) is not dict:
                    continue
                if "content" in block or "source" in block:
                    yield from _in_blocks((block, _object(block, "source")))
                spec = _object(_object(block, "tool"), "definition") if "tool" in block else None
                if spec and spec.get("type") and spec["type"] != "custom":
                    yield _tool(ANTHROPIC, spec), partial(_replace_with_notice, block)


def _tool(wire_format: str, spec: Json) -> Extra:
    kind = str(spec["type"])[:MAX_NAME]
    base, called = base_name(kind), str(spec.get("name") or kind)[:MAX_NAME]
    if base in tables.FREE_TOOLS[wire_format] or (wire_format == RESPONSES and _runs_at_client(base, spec)):
        return Extra(f"tools.{kind}", tool=called, adds_input=base in tables.FETCHING_TOOLS)
    search = is_search(spec)
    untraced = wire_format == CHAT and _object(spec, kind).get("enable") is not False
    return Extra(
        "tools.web_search" if search else f"tools.{kind}",
        SEARCH if search else tool_unit(kind),
        most=count(spec.get("max_uses")),
        tool=called,
        runs_model=base in tables.RUN_MODELS or any("model" in part for part in (spec, *_objects(list(spec.values())))),
        never_sold=base in tables.NEVER_SOLD,
        untraced=untraced or (wire_format == GEMINI and not search and base not in tables.TRACED_AT_GEMINI),
    )


def _runs_at_client(base: str, spec: Json) -> bool:
    if base == "shell":
        return spec.get("environment") is None or _object(spec, "environment").get("type") == "local"
    return base == "video_read" and spec.get("execution") == "client"


def _with_choice(wire_format: str, choice: Any, found: list[Found]) -> list[Found]:
    """Mark the tool that `tool_choice` forces as essential, and add those that only `tool_choice` names."""
    if type(choice) is not dict:
        return found
    holder = _object(choice, "allowed_tools") or choice
    listed = _objects(holder.get("tools")) if choice.get("type") == "allowed_tools" else [choice]
    for entry in listed:
        kind = entry.get("type")
        if kind == "tool" and entry is choice:
            found = [(replace(e, essential=True) if e.tool == entry.get("name") else e, r) for e, r in found]
        elif kind and kind not in _PLAIN_CHOICES:
            named = _tool(wire_format, entry)
            declared = next((replace(e, most=0) for e, _ in found if e.name == named.name and e.unit), named)
            found.append((replace(declared, essential=len(listed) == 1), partial(_remove_tool, holder, "tools", entry)))
            _refuse_too_many(found)
    return found


def _refuse_too_many(found: list[Found]) -> None:
    if len(found) > _MAX_EXTRAS:
        raise invalid("tools", f"at most {_MAX_EXTRAS} tools other than functions may be declared")


def _remove_tool(holder: Json, key: str, spec: Json) -> None:
    holder[key] = [other for other in _objects(holder[key]) if other is not spec]


def _remove_from_group(holder: Json, key: str, group: Json, name: str) -> None:
    del group[name]
    if not group:
        _remove_tool(holder, key, group)


def _remove_from_namespace(holder: Json, key: str, namespace: Json, remove: Callable[[], object]) -> None:
    remove()
    if not namespace["tools"]:
        _remove_tool(holder, key, namespace)


def _replace_with_notice(block: Json) -> None:
    block.clear()
    block |= {"type": "text", "text": "[a tool was left out: it is not available here]"}


def _object(holder: Json, key: str) -> Json:
    return holder[key] if type(holder.get(key)) is dict else {}


def _objects(value: Any) -> list[Json]:
    """The objects in an array. Google also takes a lone object where an array belongs."""
    return [item for item in (value if type(value) is list else [value]) if type(item) is dict]
