"""The JSON Schema that each kind of model accepts, as data, and the rewriting of a schema to fit it.

A constraint that a model refuses is moved into the description, where the model still reads it.
"""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import schema, wire
from gateway.protocol.wire import Json


class Rules(Struct, frozen=True, kw_only=True):
    """What a model refuses in a schema, at any depth."""

    refused: frozenset[str] = frozenset()  # keywords
    patterns: re.Pattern[str] | None = None  # finds the syntax that it cannot compile
    formats: frozenset[str] | None = None  # the only values of `format` that it takes
    max_min_items: int | None = None
    one_of: bool = True  # if not, `anyOf` stands for it
    all_of: bool = True  # if not, `anyOf` stands for it where it has one member
    beside_ref: bool = True  # whether `$ref` may have other keywords beside it
    closed: bool = False  # an object needs `additionalProperties: false`
    needs_items: bool = False  # an array needs `items`
    nulls: bool = True  # whether a keyword such as `required` may be null


class Grammar(Struct, frozen=True, kw_only=True):
    """The bounds on all of a request's enforced schemas together. Such a model enforces no map and no recursion."""

    tools: int
    optional: int  # properties
    unions: int  # properties with a choice of types


class Dialect(Struct, frozen=True, kw_only=True):
    advisory: Rules | None = None  # for a schema that only guides the model
    enforced: Rules | None = None  # for one that constrains its output
    strict_needs_all: bool = False  # only closed objects that require every property can be enforced
    grammar: Grammar | None = None


class Slot(NamedTuple):
    """A place in a request's body that holds a schema."""

    holder: Json
    key: str
    name: str  # "tools" or "output schema", as a change is reported
    always_enforced: bool = False  # otherwise the holder's `strict` says


MAX_STRICT_TOOLS = 20  # at Anthropic
_FORMATS = frozenset(("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"))
_NUMBER_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_BOUNDS = frozenset((*_NUMBER_BOUNDS, "minLength", "maxLength", "maxItems"))
_STRUCTURAL = frozenset(
    (
        *("uniqueItems", "contains", "minContains", "maxContains", "unevaluatedItems", "not", "if", "then", "else"),
        *("minProperties", "maxProperties", "propertyNames", "patternProperties", "unevaluatedProperties"),
        *("dependentRequired", "dependentSchemas"),
    )
)
_NO_WRAPPING = ("anyOf", "$defs", "definitions")
_TAKE_NULL = ("default", "const")
# JavaScript's own syntax: Unicode properties and code points, named groups, control letters, and "any character".
_JAVASCRIPT = r"\\[pPu]\{|\\[pP][A-Z]|\\k<|\\c[A-Za-z]|\(\?<[A-Za-z_]|\[\^\](?!.{0,200}\])"
_NOT_REGULAR = r"\(\?<?[=!]|\\[1-9]"  # lookaround and backreferences

_OPENAI = Rules(patterns=re.compile(_JAVASCRIPT), needs_items=True, nulls=False)
_CLAUDE = Rules(
    refused=_BOUNDS | _STRUCTURAL,
    patterns=re.compile(rf"{_JAVASCRIPT}|{_NOT_REGULAR}|\\[bB]"),
    formats=_FORMATS | {"uri"},
    max_min_items=1,
    one_of=False,
    closed=True,
    nulls=False,
)
_PLAIN = replace(_CLAUDE, refused=_CLAUDE.refused | {"pattern", "format", "minItems"}, closed=False, needs_items=True)

# By the profile's flag `schemas`. Gemini's OpenAPI subset is another language, into which `schema.to_openapi` converts.
DIALECTS = {
    "json": Dialect(),
    "openapi": Dialect(),
    "openai": Dialect(
        advisory=_OPENAI,
        enforced=replace(
            _OPENAI,
            refused=_STRUCTURAL,
            patterns=re.compile(f"{_JAVASCRIPT}|{_NOT_REGULAR}"),
            formats=_FORMATS,
            one_of=False,
            all_of=False,
            beside_ref=False,
        ),
        strict_needs_all=True,
    ),
    "closed": Dialect(enforced=_CLAUDE, grammar=Grammar(tools=MAX_STRICT_TOOLS, optional=24, unions=16)),
    "plain": Dialect(advisory=_PLAIN, enforced=_PLAIN),
}


def fit(slots: Iterable[Slot], dialect: Dialect, dropped: dict[str, None]) -> None:
    """Replace each schema of a body with one in the dialect. The schemas themselves are not changed."""
    if not (dialect.advisory or dialect.enforced):
        return
    slots = [slot for slot in slots if type(slot.holder.get(slot.key)) is dict]
    strict = [slot for slot in slots if slot.holder.get("strict")]
    able = [slot for slot in strict if _can_be_strict(slot.holder[slot.key], dialect)]
    if able and (grammar := dialect.grammar):
        together = [slot.holder[slot.key] for slot in (*able, *(slot for slot in slots if slot.always_enforced))]
        able = able if len(able) <= grammar.tools and _is_within(together, grammar) else []
    kept = set(map(id, able))
    for slot in strict:
        if id(slot) not in kept:
            slot.holder["strict"], dropped[f"{slot.name}.strict"] = False, None
    for holder, key, name, always_enforced in slots:
        if rules := dialect.enforced if always_enforced or holder.get("strict") else dialect.advisory:
            moved: dict[str, None] = {}
            holder[key] = _rewritten(schema.closed(holder[key]) if rules.closed else holder[key], rules, moved)
            dropped.update((f"{name}.{keyword} (sent as a description)", None) for keyword in moved)


def can_compile(given: Json, dialect: Dialect) -> bool:
    """Whether a model that makes a grammar of a schema can make one of this. Any other model takes it as it is."""
    if dialect.grammar is None:
        return True
    is_finite = not (any(map(schema.is_map, schema.walk(given))) or schema.is_recursive(given))
    return is_finite and _is_within([given], dialect.grammar)


def _is_within(schemas: list[Json], grammar: Grammar) -> bool:
    nodes = [node for given in schemas for node in schema.walk(given)]
    optional, unions = sum(map(schema.count_optional, nodes)), sum(map(schema.count_unions, nodes))
    return optional <= grammar.optional and unions <= grammar.unions


def _can_be_strict(given: Json, dialect: Dialect) -> bool:
    if not dialect.strict_needs_all:
        return can_compile(given, dialect)
    return schema.is_strict(given) and all(_is_one(node["allOf"]) for node in schema.walk(given) if "allOf" in node)


def _is_one(members: Any) -> bool:
    return type(members) is list and len(members) == 1


def _rewritten(given: Json, rules: Rules, moved: dict[str, None]) -> Json:
    lost = {key: value for key, value in given.items() if _is_refused(key, value, rules)}
    kept = {key: value for key, value in given.items() if key not in lost} if lost else given
    node = schema.each_child(kept, lambda child: _rewritten(child, rules, moved))
    if said := [f"{key}: {_as_text(value)}" for key, value in lost.items() if value is not None]:
        node["description"] = f"{node.get('description') or ''}\n\n{{{', '.join(said)}}}".lstrip()
        moved.update((key, None) for key, value in lost.items() if value is not None)
    if not rules.one_of and "oneOf" in node and "anyOf" not in node:
        node["anyOf"] = node.pop("oneOf")
    if not rules.all_of and _is_one(node.get("allOf")) and "anyOf" not in node:
        node["anyOf"] = node.pop("allOf")
    # Definitions stand beside a `$ref` only at the root, which may not be an `anyOf`.
    if not rules.beside_ref and "$ref" in node and len(node) > 1 and node.keys().isdisjoint(_NO_WRAPPING):
        node["anyOf"] = [{"$ref": node.pop("$ref")}]
    if rules.needs_items and schema.has_type(node, "array"):
        node.setdefault("items", {})
    return node


def _is_refused(keyword: str, value: Any, rules: Rules) -> bool:
    if keyword in rules.refused:
        return True
    if value is None:
        return not rules.nulls and keyword not in _TAKE_NULL
    if keyword == "pattern" or keyword == "patternProperties":
        patterns = value if type(value) is dict else [str(value)]
        return rules.patterns is not None and any(rules.patterns.search(p.replace("\\\\", "")) for p in patterns)
    if keyword == "format":
        return rules.formats is not None and str(value) not in rules.formats
    return keyword == "minItems" and rules.max_min_items is not None and value not in range(rules.max_min_items + 1)


def _as_text(value: Any) -> str:
    return value if type(value) is str else wire.to_text(value)
