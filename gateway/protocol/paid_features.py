"""Keeps from a vendor whatever could cost money and has no price, and says what a request may be charged for."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import extras, paid_tables, usage
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError, UnpricedError, invalid
from gateway.protocol.extras import SEARCH, Found
from gateway.protocol.media_output import IMAGE_TOOL, USUAL_RESOLUTION, has_image_unit
from gateway.protocol.tool_names import tool_unit
from gateway.protocol.types import CHAT, RESPONSES, Extra, Request
from gateway.protocol.wire import Json

_ONLINE = ":online"  # OpenRouter searches for a model whose name ends so


class Screened(Struct, frozen=True):
    """The extras that go upstream, and the units for whose want of a price others do not."""

    sent: tuple[Extra, ...] = ()
    unpriced: tuple[str, ...] = ()


def screen(asked: Request, fitted: Request, body: Json | None, to: Destination, dropped: Dropped) -> Screened:
    """Leave out what this caller may not order, and name it in `dropped`. What cannot be left out is a 400.

    `body` is a passthrough's, which is changed in place. It is None for a translation, which carries only `fitted`.
    """
    to = _with_image_price(fitted, to)
    found: list[Found] = [(extra, _keep) for extra in _implied(fitted, to)]
    if body is None:
        found += [(extra, _keep) for extra in _translated(fitted, to)]
    elif asked.extras or to.profile.paid_fields or to.profile.model_fields:
        found += extras.find(to.format, body, to.profile)
    if not _has_price("input_audio", to) and any(media.kind == "audio" for media in usage.media_in(fitted)):
        raise unpriced("audio input", ("input_audio",), "messages")
    if asked.search and not fitted.search and to.may_search:
        found = _without_search(found)
    screened = _screen(found, to, dropped, asked.tier, bool(asked.tools)) if found else Screened()
    if (asked.search or to.always_search) and not to.may_search:
        dropped["tools.web_search"] = None
        return Screened(screened.sent, tuple(dict.fromkeys((*screened.unpriced, SEARCH))))
    return screened


def screen_options(body: Json, to: Destination, dropped: Dropped) -> Screened:
    """The same for a body that is not a conversation, such as a request for embeddings."""
    # Text completions hold credit for `best_of` themselves.
    found = [(extra, remove) for extra, remove in extras.find(CHAT, body, to.profile) if extra.name != "best_of"]
    return _screen(found, to, dropped, None, True)


def set_default_tier(body: Json, to: Destination) -> None:
    """Ask for the standard tier by name where the vendor's account may have a dearer one as its default."""
    unnamed = str(body.get("service_tier") or "auto").strip().lower() == "auto"
    if unnamed and to.profile.default_tier and to.priced is not None:
        body["service_tier"] = "default"


def units_ordered(request: Request, to: Destination) -> dict[str, int | None]:
    """The priced units that this upstream may charge for, each with the most that the request allows, if it says."""
    to = _with_image_price(request, to)
    ordered = _implied(request, to)
    if request.relayable and request.format == to.format:
        given = {extras.field_key(name.rpartition(".")[2]) for name in request.dropped if to.profile.paid_fields}
        ordered += request.extras
        ordered += [Extra(f, tool_unit(f), most=1) for f in to.profile.paid_fields if extras.field_key(f) in given]
    else:
        ordered += _translated(request, to)
    if to.always_search and all(extra.unit != SEARCH for extra in ordered):
        ordered.append(Extra("tools.web_search", SEARCH))
    units: dict[str, int | None] = {}
    for extra in ordered:
        if extra.unit and not extra.unit.startswith("tier.") and _is_offered(extra, to) and _has_price(extra.unit, to):
            earlier = units.get(extra.unit, 0)
            units[extra.unit] = None if earlier is None or extra.most is None else earlier + extra.most
    if "output_image" in units and to.priced is not None and "image" in to.priced:
        units[image_unit(request, to)] = None
    return units


def image_unit(request: Request, to: Destination) -> str:
    """The unit in which a reply's images are counted: that of the resolution asked for, if it has a price."""
    sized = f"image.{request.drawing.resolution.strip().lower() or USUAL_RESOLUTION}"
    return sized if sized in to.prices else "image"


def unpriced(what: str, units: Iterable[str], param: str) -> UnpricedError:
    """The refusal of a request that needs something without a price."""
    message = f"{param}: {what[:200]} has no price for this model on this gateway. Leave it out, or ask the operator."
    return UnpricedError(message, tuple(units), param=param)


def _screen(found: list[Found], to: Destination, dropped: Dropped, tier: str | None, has_tools: bool) -> Screened:
    # A bill has one tier, so a second one that differs is not for sale.
    billed_tier = f"tier.{(tier or '').strip().lower()[:40]}"
    sent, lost = [], []
    units: dict[str, None] = {}
    for extra, remove in found:
        is_tier = extra.unit.startswith("tier.")
        offered = _is_offered(extra, to) and not (is_tier and to.priced is not None and extra.unit != billed_tier)
        if offered and _has_price(extra.unit, to):
            sent.append(extra)
            continue
        wanted = [extra.unit] if offered else []
        if extra.essential or (is_tier and offered):
            raise _refusal([extra], wanted)
        remove()
        lost.append(extra)
        units |= dict.fromkeys(wanted)
    if (tools := [extra for extra in lost if extra.tool]) and not has_tools and not any(e.tool for e in sent):
        raise _refusal(tools, [unit for unit in units if any(extra.unit == unit for extra in tools)])
    dropped.update((extra.name, None) for extra in lost)
    return Screened(tuple(sent), tuple(units))


def _with_image_price(request: Request, to: Destination) -> Destination:
    """Images have a price if the request's own resolution has one, or if a model that draws is sold by the request."""
    by_request = to.profile.image_output and "request" in to.prices and not to.prices.get("output")
    if to.priced is None or not (by_request or image_unit(request, to) != "image"):
        return to
    return replace(to, priced=to.priced | {"image"})


def _is_offered(extra: Extra, to: Destination) -> bool:
    """Whether a price is all that the caller needs for an extra."""
    return not (extra.runs_model and not to.other_models) and not (extra.never_sold and to.priced is not None)


def _has_price(unit: str, to: Destination) -> bool:
    if unit == SEARCH:
        return to.may_search
    if to.priced is None or not unit or unit in to.priced:
        return True
    return any(other in to.priced or not other for other in paid_tables.ALSO_PRICED_BY.get(unit, ()))


def _refusal(lost: Sequence[Extra], units: list[str]) -> GatewayError:
    first = lost[0]
    param = "tools" if first.tool else first.name
    names = ", ".join(dict.fromkeys(extra.name.removeprefix("tools.") for extra in lost))
    if not units:
        return invalid(param, f"{names[:200]} runs another model, which is not allowed here")
    return unpriced(
        names if first.tool else first.unit.removeprefix("tool.").replace("tier.", "the tier "), units, param
    )


def _implied(request: Request, to: Destination) -> list[Extra]:
    """What the client orders by its choice of model. One that draws does so unless it is told what else to make."""
    online = request.model.lower().endswith(_ONLINE) and to.model.lower().endswith(_ONLINE)
    implied = [Extra("model", SEARCH, most=1, essential=True, untraced=True)] if online else []
    if to.profile.image_output and not request.modalities and has_image_unit(to.prices):
        implied.append(Extra("model", "output_image", essential=True))
    return implied


def _translated(request: Request, to: Destination) -> list[Extra]:
    """The extras that a translation carries."""
    kinds = [kind for kind in request.modalities if kind != "text"]
    units = [tool_unit(IMAGE_TOOL) if (to.format, kind) == (RESPONSES, "image") else f"output_{kind}" for kind in kinds]
    carried = [Extra("modalities", unit, essential=True) for unit in units]
    if request.search:
        most, untraced = request.search.max_uses, to.format == CHAT
        carried.append(Extra("tools.web_search", SEARCH, most=most, tool="web_search", untraced=untraced))
    return carried


def _without_search(found: list[Found]) -> list[Found]:
    """Take out the search tools that have a price, but that this model cannot run."""
    for extra, remove in found:
        if extra.unit == SEARCH and extra.tool:
            remove()
    return [(extra, remove) for extra, remove in found if not (extra.unit == SEARCH and extra.tool)]


def _keep() -> None:
    """Stands for the removal of an extra that has no place in the body."""
