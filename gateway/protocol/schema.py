"""Converts JSON Schema to and from the dialects that vendors accept. Property names are never read as keywords."""

from collections.abc import Callable, Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from gateway.protocol import wire
from gateway.protocol.wire import Json

_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies")
_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems", "items")
_SINGLES: tuple[str, ...] = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
_SINGLES += ("additionalItems", "unevaluatedItems", "unevaluatedProperties")
_COMBINERS = ("anyOf", "oneOf", "allOf")
_SHAPES = ("properties", "$ref", *_COMBINERS)
_COUNTS = {"minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"}
_OPENAPI_KEYWORDS = {
    *("type", "format", "title", "description", "nullable", "enum", "items", "properties", "required", "anyOf"),
    *("minimum", "maximum", "pattern", "default", "example", "propertyOrdering", *_COUNTS),
}
_SNAKE_KEYWORDS = {
    "".join(f"_{c.lower()}" if c.isupper() else c for c in name): name
    for name in (*_COUNTS, "anyOf", "propertyOrdering", "additionalProperties")
} | {"ref": "$ref", "defs": "$defs"}
_MAX_REF_DEPTH = 4
_MAX_NESTING = 50
_MAX_GROWTH = 8


class _References:
    """Inlines local `$ref`s. Growth is capped, because they can multiply a schema's size even without recursion."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._bytes_left = _MAX_GROWTH * len(wire.dumps(root))

    def resolve(self, schema: Json) -> Json:
        if "$ref" not in schema:
            return schema
        ref, target = str(schema["$ref"]), {"type": "object"}
        if ref.startswith("#") and self._bytes_left > 0:
            found = _pointed_at(ref, self._root)
            self._bytes_left -= len(wire.dumps(found))
            target = found or target
        return {**target, **{key: value for key, value in schema.items() if key != "$ref"}}


def _pointed_at(ref: str, root: Json) -> Json:
    found = root
    for step in ref.split("/")[1:]:
        found = _dict(found.get(step.replace("~1", "/").replace("~0", "~")))
    return found


def has_object_root(schema: Json) -> bool:
    return schema.get("type") == "object" and schema.keys().isdisjoint(_COMBINERS)


def object_root(schema: Json | None) -> Json:
    """Rewrite a tool's schema so that its root is a plain object, as OpenAI and Anthropic demand."""
    schema = schema or {}
    if has_object_root(schema) and "properties" in schema:
        return schema
    references = _References(schema)
    root = {**references.resolve(schema), "type": "object"}
    properties = dict(_dict(root.get("properties")))
    required = _names(root.get("required"))
    for combiner in _COMBINERS:
        branches = [
            references.resolve(branch) for branch in _list(root.pop(combiner, None)) if isinstance(branch, dict)
        ]
        options: dict[str, list[Any]] = {}
        for branch in branches:
            for name, option in _dict(branch.get("properties")).items():
                options.setdefault(name, []).append(option)
        for name, found in options.items():
            alike = all(option == found[0] for option in found)
            properties.setdefault(name, found[0] if alike else {"allOf" if combiner == "allOf" else "anyOf": found})
        needs = [_names(branch.get("required")) for branch in branches]
        shared = set.intersection(*map(set, needs)) if needs else set()
        required += [name for names in needs for name in names if combiner == "allOf" or name in shared]
    root["properties"] = properties
    if required:
        root["required"] = list(dict.fromkeys(required))
    return root


def from_openapi(schema: Json) -> Json:
    """Convert Gemini's OpenAPI subset to JSON Schema."""
    plain = schema.keys().isdisjoint(_SNAKE_KEYWORDS)
    node = each_child(schema if plain else {_SNAKE_KEYWORDS.get(k, k): v for k, v in schema.items()}, from_openapi)
    node.pop("propertyOrdering", None)
    if isinstance(schema.get("ref"), str):
        node["$ref"] = schema["ref"].replace("#/defs/", "#/$defs/")
    for key in node.keys() & _COUNTS:
        # Protocol buffers write 64-bit integers as strings.
        if isinstance(node[key], str) and node[key].isdecimal() and len(node[key]) < 20:
            node[key] = int(node[key])
    if isinstance(node.get("type"), str):
        node["type"] = node["type"].lower()
        if node["type"] == "type_unspecified":
            del node["type"]
    elif isinstance(node.get("type"), list):
        node["type"] = [name.lower() for name in _names(node["type"])]
    if node.pop("nullable", None) is True:
        if isinstance(node.get("type"), str) and node["type"] != "null":
            node["type"] = [node["type"], "null"]
        elif isinstance(node.get("anyOf"), list):
            node["anyOf"] = [*node["anyOf"], {"type": "null"}]
        if isinstance(node.get("enum"), list) and None not in node["enum"]:
            node["enum"] = [*node["enum"], None]
    return node


def to_openapi(root: Json) -> Json:
    """Reduce JSON Schema to Gemini's OpenAPI subset, for hosts that take nothing else."""
    references = _References(root)

    def convert(schema: Json, depth: int, nesting: int) -> Json:
        if nesting > _MAX_NESTING or ("$ref" in schema and depth >= _MAX_REF_DEPTH):
            return {"type": "object"}
        if "$ref" in schema:
            return convert(references.resolve(schema), depth + 1, nesting)
        node = dict(schema)
        if "const" in node:
            node["enum"] = [node["const"]]
            if isinstance(node["const"], str):
                node.setdefault("type", "string")
        if "oneOf" in node or "allOf" in node:
            node.setdefault("anyOf", node.get("oneOf") or node.get("allOf"))
        node = {key: value for key, value in node.items() if key in _OPENAPI_KEYWORDS}
        if "enum" in node:
            node["enum"] = [value for value in _list(node["enum"]) if value is not None]
            if not node["enum"] or node["enum"] != _names(node["enum"]):
                del node["enum"]
        if isinstance(node.get("type"), list):
            node.setdefault("anyOf", [{"type": name} for name in node.pop("type")])
        return _fold_null(each_child(node, lambda child: convert(child, depth, nesting + 1)))

    return convert(root, 0, 0)


def closed(schema: Json) -> Json:
    """Add `additionalProperties: false` to objects that do not say, since Anthropic enforces a schema only with it."""
    node = each_child(schema, closed)
    return (
        {**node, "additionalProperties": False} if "properties" in node and "additionalProperties" not in node else node
    )


def is_strict(schema: Json) -> bool:
    """Whether OpenAI can enforce the schema: closed objects with every property required."""
    return schema.get("type") == "object" and all(
        node.get("additionalProperties") is False
        and set(_dict(node.get("properties"))) == set(_names(node.get("required")))
        for node in walk(schema)
        if has_type(node, "object") or "properties" in node
    )


def has_type(node: Json, name: str) -> bool:
    return node.get("type") == name or name in _list(node.get("type"))


def is_map(node: Json) -> bool:
    """Whether an object is meant to hold keys that it does not list, so that closing it would lose them."""
    if "additionalProperties" in node:
        return node["additionalProperties"] not in (False, None)
    return "patternProperties" in node or (has_type(node, "object") and node.keys().isdisjoint(_SHAPES))


def count_optional(node: Json) -> int:
    return len(_dict(node.get("properties")).keys() - _names(node.get("required")))


def count_unions(node: Json) -> int:
    """How many of an object's properties have a choice of types."""
    children = map(_dict, _dict(node.get("properties")).values())
    return sum("anyOf" in child or "oneOf" in child or len(_list(child.get("type"))) > 1 for child in children)


def is_recursive(root: Json) -> bool:
    """Whether a reference leads back to a schema that holds it."""
    graph: TopologicalSorter[int] = TopologicalSorter()
    for node in walk(root):
        graph.add(id(node), *map(id, _children(node)))
        if (ref := str(node.get("$ref"))).startswith("#") and (target := _pointed_at(ref, root)):
            graph.add(id(node), id(target))
    try:
        graph.prepare()
    except CycleError:
        return True
    return False


def walk(root: Json) -> Iterator[Json]:
    """A schema and every schema inside it. References are not followed."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += _children(node)


def _children(node: Json) -> list[Json]:
    found: list[Json] = []

    def note(child: Json) -> Json:
        found.append(child)
        return child

    each_child(node, note)
    return found


def _fold_null(node: Json) -> Json:
    branches = _list(node.get("anyOf"))
    others = [branch for branch in branches if _dict(branch).get("type") != "null"]
    if len(others) == len(branches):
        return node
    rest = {key: value for key, value in node.items() if key != "anyOf"}
    return {**(_dict(others[0]) if len(others) == 1 else {"anyOf": others}), **rest, "nullable": True}


def each_child(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy of a schema, with `change` applied to each schema directly inside it."""
    node = dict(schema)
    for key, value in schema.items():
        if type(value) is str:
            continue
        if key in _MAPS and isinstance(value, dict):
            node[key] = {name: change(child) if isinstance(child, dict) else child for name, child in value.items()}
        elif key in _LISTS and isinstance(value, list):
            node[key] = [change(child) if isinstance(child, dict) else child for child in value]
        elif key in _SINGLES and isinstance(value, dict):
            node[key] = change(value)
    return node


def _dict(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _names(value: Any) -> list[str]:
    return [name for name in _list(value) if isinstance(name, str)]
