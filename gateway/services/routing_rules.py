"""Changing how a name with no model of its own is routed: prefix rules, and which tiers are on."""

from collections.abc import Mapping

from gateway import store
from gateway.base import inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import term
from gateway.routing import providers
from gateway.routing.table import TIER_SWITCHES, stored_tiers
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.store import options
from models import PrefixRule


def add(actor: Actor, prefix: str, provider: str) -> bool:
    """Send the names that begin with a prefix to a provider. False if that rule was there already."""
    prefix = inputs.name(_folded(prefix), term("prefix"))
    if "*" in prefix:
        raise InputError(
            "A prefix cannot hold * inside it.",
            code="star_in_prefix",
            hint="A model's name can: see `gateway model add`.",
        )

    def job() -> bool:
        row = providers.find(provider)
        if is_new := PrefixRule.get_or_create(prefix=prefix, provider=row.folded)[1]:
            actors.record(actor, "rule add", row.name, {"prefix": prefix})
        return is_new

    return store.configure(job)


def remove(actor: Actor, prefix: str, provider: str | None = None) -> None:
    """Remove one provider's rule for a prefix, or with no provider all of its rules."""
    prefix, provider = _folded(prefix), inputs.fold(provider or "")
    query = PrefixRule.delete().where(PrefixRule.prefix == prefix)

    def job() -> None:
        if not (query.where(PrefixRule.provider == provider) if provider else query).execute():
            raise NotFoundError("There is no such rule.", code="no_such_rule", hint="`gateway rule list` shows them.")
        actors.record(actor, "rule remove", provider, {"prefix": prefix})

    store.configure(job)


def switch_tiers(actor: Actor, switches: Mapping[str, bool]) -> None:
    """Switch routing by prefix ("prefix") or to the default model ("default") on or off."""

    def job() -> None:
        before = stored_tiers()
        for tier, on in switches.items():
            options.put(TIER_SWITCHES[tier], on)
        actors.record(actor, "rule tiers", "", actors.differences(before, stored_tiers()))

    store.configure(job)


def _folded(prefix: str) -> str:
    return inputs.fold(prefix).rstrip("*")
