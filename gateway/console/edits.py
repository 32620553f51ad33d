"""Tells which fields of a form its user changed, so that saving it leaves alone what others have changed meanwhile.

A form sends back the values that it was drawn with, in the hidden field `seen`. `text` and `switch` give None for a
field that still has that value, which the services take as "keep what is stored".
"""

from typing import Any

import msgspec
from flask import g, request
from werkzeug.exceptions import BadRequest

from gateway.base import parsing


def begin_form(action: str) -> bool:
    """Start drawing a form. True if it is the one that was just refused, whose fields then show what was typed."""
    g.drawn, g.refused = {}, "problem" in g and request.path == action
    return g.refused


def typed(name: str, stored: Any) -> Any:
    """The value to draw a field with."""
    value = "" if stored is None else stored
    g.setdefault("drawn", {})[name] = ("on" if value else "") if isinstance(value, bool) else str(value)
    # A browser sends neither a switch that is off nor a field that is disabled.
    return request.form.get(name, "" if isinstance(value, bool) else value) if g.get("refused") else value


def end_form() -> str:
    """Finish drawing a form, and return the value of its field `seen`.

    A refused form keeps the one that it was sent with, since what was typed is a change to those values.
    """
    refused, g.refused = g.refused, False
    return request.form.get("seen", "") if refused else msgspec.json.encode(g.drawn).decode()


def seen(name: str) -> str | None:
    """The value that a field was drawn with, if the form had that field."""
    if "seen" not in g:
        try:
            g.seen = msgspec.json.decode(request.form.get("seen") or "{}", type=dict[str, str])
        except msgspec.DecodeError:
            raise BadRequest from None
    return g.seen.get(name)


def text(name: str) -> str | None:
    """A field's new text, which is blank if it was cleared."""
    sent, before = request.form.get(name), seen(name)
    # A browser sends every line end as CRLF.
    unchanged = sent is not None and before is not None and sent.strip().splitlines() == before.strip().splitlines()
    return None if unchanged else sent


def switch(name: str) -> bool | None:
    """A switch's new position. A browser sends nothing for one that is off."""
    on = name in request.form
    return None if on == bool(seen(name)) else on


def changed(*texts: str, switches: tuple[str, ...] = (), parsers: parsing.Parsers | None = None) -> dict[str, Any]:
    """The new values of those of the named fields that were changed, each read by its parser if it has one."""
    return parsing.given({name: text(name) for name in texts} | {name: switch(name) for name in switches}, parsers)


def filled(*names: str, parsers: parsing.Parsers | None = None) -> dict[str, Any]:
    """As `changed`, for fields in which a blank keeps what is stored."""
    return parsing.given({name: (text(name) or "").strip() or None for name in names}, parsers)
