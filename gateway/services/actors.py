"""Who makes a change, and the audit entry that says so."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.accounts import audit


@dataclass(frozen=True)
class Actor:
    name: str
    user_id: int | None = None  # of a person who is signed in to the console


COMMAND_LINE = Actor("command line")
ADMIN_API = Actor("admin API")
SCRIPT = Actor("script")  # Python code that calls the gateway's functions


def record(actor: Actor, action: str, subject: str = "", settings: Mapping[str, object] | None = None) -> None:
    """Write a change's audit entry. Call it inside the change's transaction, so that both are kept or neither is."""
    audit.record(actor.name, action, subject, audit.summary(settings or {}))


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, object]:
    """The settings that a change altered, for its entry. A form sends them all, and a command only a few."""
    altered = (name for name in {**before, **after} if before.get(name) != after.get(name))
    return {name: "none" if after.get(name) in (None, "") else after[name] for name in altered}
