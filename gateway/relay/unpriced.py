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


def command(model: str, provider: str, units: Sequence[str], by_prefix: bool) -> str:
    """The command that prices these units. A name that is routed by prefix has only its provider's prices."""
    subject = ["provider", "set", provider] if by_prefix else ["model", "set", model]
    return shlex.join(["gateway", *subject, *(word for unit in units for word in _option(unit))])


def report(route: Route, target: Target, units: Sequence[str]) -> None:
    remedy = command(route.name, target.upstream.name, units, route.tier == "prefix")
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
