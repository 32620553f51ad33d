"""The body and query of a route for scripts, read into the typed values that services take.

A route names its fields and a reader for each. A field that it does not name is refused, since a misspelt limit or
filter must not pass for none. Null clears a setting.
"""

from collections.abc import Callable, Mapping
from typing import Any

from flask import request

from gateway.api import bodies
from gateway.api.body_budget import Reservation
from gateway.base import parsing
from gateway.base.errors import InputError
from gateway.billing import limits as limiting
from gateway.billing import money
from gateway.protocol import fields, translate, wire
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.wire import Json
from gateway.store import site_zone

Reader = Callable[[Json, str], Any]
MAX_BODY_BYTES = 2**20


def body(readers: Mapping[str, Reader], *required: str) -> Json:
    reservation = Reservation(0)  # scripts share one account's part of the budget
    try:
        raw = bodies.read(request, reservation, MAX_BODY_BYTES)
    except GatewayError as error:
        raise invalid("body", "must be at most 1 MB") if error.status == 413 else error from None
    finally:
        reservation.release()
    given = translate.load(raw) if raw.strip() else {}
    for name in required:
        if given.get(name) is None:
            raise invalid(name, "is required")
    return _read(given, readers)


def query(readers: Mapping[str, Reader]) -> Json:
    """The query's parameters. A repeated one is one list with commas, and a blank one is left out."""
    given = {name: ",".join(values) for name, values in request.args.lists()}
    return _read({name: value for name, value in given.items() if value.strip()}, readers)


def text(given: Json, name: str) -> str:
    value = fields.string(given, name)
    if wire.storable(value) != value:
        raise invalid(name, "holds a character that cannot be stored")
    return value


def figure(given: Json, name: str) -> str:
    """A number or a string, as its digits. Null is blank."""
    if type(given[name]) in (int, float):
        return str(given[name])
    if not isinstance(given[name], str | None):
        raise invalid(name, "must be a string or a number")
    return text(given, name)


def parsed(parse: Callable[[str], Any]) -> Reader:
    """A reader of a number or a string, by the parser that commands and pages use for the same setting."""
    return lambda given, name: parse(figure(given, name))


def all_parsed(parsers: parsing.Parsers) -> dict[str, Reader]:
    return {name: parsed(parse) for name, parse in parsers.items()}


dollars = parsed(money.parse)


def switch(given: Json, name: str) -> bool:
    return fields.need(given, name, bool)


def whole(most: int, least: int = 0) -> Reader:
    """A reader of a count, as a number or in a string such as "128k". Null is the least."""

    def read(given: Json, name: str) -> int:
        typed = figure(given, name).strip()
        try:
            return parsing.count(typed, name, most, least=least) if typed else least
        except InputError:
            raise invalid(name, f"must be a whole number from {least:,} to {most:,}") from None

    return read


def names(given: Json, name: str) -> list[str]:
    return [piece for piece in text(given, name).split(",") if piece.strip()]


def limits(given: Json, name: str) -> limiting.LimitsChange:
    chosen = {limiting.parse_name(key): value for key, value in fields.need(given, name, dict).items()}
    return limiting.LimitsChange(**_read(chosen, all_parsed(limiting.PARSERS) | {"models": models}))


def with_period(given: Json) -> Json:
    """With `since` and `until` as times."""
    since, until = parsing.period(given.get("since"), given.get("until"), site_zone.get())
    return given | {"since": since, "until": until}


def models(given: Json, name: str) -> tuple[str, ...] | None:
    if given[name] == []:
        raise invalid(name, "must list a model, or be null to allow all")
    return None if given[name] is None else limiting.parse_models(fields.strings(given, name))


def _read(given: Json, readers: Mapping[str, Reader]) -> Json:
    if unknown := next((name or '""' for name in given if name not in readers), None):
        raise invalid(unknown[:40], f"is not known here. This route takes {', '.join(readers) or 'none'}.")
    return {name: readers[name](given, name) for name in given}
