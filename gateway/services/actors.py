"""Who makes a change, and the audit entry that says so."""

from collections.abc import Mapping
from dataclasses import dataclass

from gateway.accounts import audit
from gateway.base.errors import InputError


@dataclass(frozen=True)
class Actor:
    name: str
    user_id: int | None = None  # of a person who is signed in to the console
    once: str | None = None  # names a change that must not be made twice, however often its form is sent


COMMAND_LINE = Actor("command line")
ADMIN_API = Actor("admin API")
SCRIPT = Actor("script")  # Python code that calls the gateway's functions


class AlreadyDoneError(InputError):
    """The change that the actor's `once` names has been made before."""


def record(actor: Actor, action: str, subject: str = "", settings: Mapping[str, object] | None = None) -> None:
    """Write a change's audit entry. Call it inside the change's transaction, so that both are kept or neither is."""
    check_not_done(actor)
    audit.add(actor.name, action, subject, settings or {}, actor_id=actor.user_id, once=actor.once)


def check_not_done(actor: Actor) -> None:
    if actor.once and audit.has(actor.once):
        raise AlreadyDoneError(
            "This form had already been sent and carried out, so nothing more was done.", code="already_done"
        )


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, object]:
    """The settings that a change altered, each with its old and its new value, for its entry."""
    altered = (name for name in {**before, **after} if before.get(name) != after.get(name))
    return {name: audit.Change(before.get(name), after.get(name)) for name in altered}
