"""Telling the operator what a customer was denied for want of a price, and the command that would allow it."""

import logging
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from gateway.routing.table import Route
from gateway.routing.targets import Target
from gateway.store import local

_REPEAT_SECONDS = 600  # an agent offers the same tool with every request
_MAX_LINES = 200  # in that time, since customers choose the names

log = logging.getLogger(__name__)


@dataclass
class _Logged:
    """The commands that this worker has logged in the current period."""

    period: int = -1
    commands: set[str] = field(default_factory=set)


def priced_on(route: Route, target: Target | None) -> tuple[str, str]:
    """The model that takes a route's prices, or the provider, whose prices are all that a name routed by prefix has."""
    if route.tier == "prefix":
        return "provider", (target or route.targets[0]).upstream.name
    return "model", route.name


def command(route: Route, target: Target | None, units: Sequence[str]) -> str:
    """The command that prices these units."""
    kind, name = priced_on(route, target)
    return shlex.join(["gateway", kind, "set", name, *(word for unit in units for word in _option(unit))])


def report(route: Route, target: Target, units: Sequence[str]) -> None:
    remedy = command(route, target, units)
    period, logged = int(time.monotonic() // _REPEAT_SECONDS), local.instance(_Logged)
    if logged.period != period:
        logged.period, logged.commands = period, set()
    if remedy not in logged.commands and len(logged.commands) < _MAX_LINES:
        logged.commands.add(remedy)
        log.warning("A request for %r was denied something that has no price. To allow it: %s", route.name, remedy)


def _option(unit: str) -> tuple[str, str]:
    if unit in ("input", "output", "search"):
        return f"--{unit}-price", "DOLLARS"
    if unit.startswith("tier."):
        return "--service-tiers", f"{unit.removeprefix('tier.')}=MULTIPLIER"
    return "--price", f"{unit}=DOLLARS"
