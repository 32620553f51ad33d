"""Setting up, changing and removing payment processors. `processors.PARSERS` reads the typed values from text."""

import re
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.base import extras, inputs
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import term
from gateway.billing import money
from gateway.billing.payments import processors
from gateway.billing.payments.processors import CENT, EPAY, STRIPE, Processor
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.store import options

_NEW_EPAY = Processor(name=EPAY, currency="cny", methods=processors.EPAY_METHODS)
_NEW_STRIPE = Processor(name=STRIPE, url="https://api.stripe.com", currency="usd", rate=money.NANO, minimum=50 * CENT)


class ProcessorChange(Struct, frozen=True, kw_only=True):
    """What every processor has. UNSET keeps what is stored."""

    key: str | UnsetType = UNSET
    rate: int | UnsetType = UNSET  # billionths of the currency for a dollar of credit
    minimum: int | UnsetType = UNSET
    maximum: int | UnsetType = UNSET
    callback_origin: str | UnsetType = UNSET  # blank for the gateway's public URL
    enabled: bool | UnsetType = UNSET

    def __repr__(self) -> str:
        return type(self).__name__  # its fields hold secrets


class EpayChange(ProcessorChange, frozen=True, kw_only=True):
    url: str | UnsetType = UNSET
    merchant: str | UnsetType = UNSET
    methods: tuple[str, ...] | UnsetType = UNSET
    confirm: bool | UnsetType = UNSET


class StripeChange(ProcessorChange, frozen=True, kw_only=True):
    webhook_secret: str | UnsetType = UNSET
    currency: str | UnsetType = UNSET
    api_base: str | UnsetType = UNSET  # blank for Stripe's own


def set_epay(actor: Actor, change: EpayChange) -> Processor:
    values = _shared_values(change)
    if change.url is not UNSET:
        values["url"] = _base_url(re.sub(r"(?i)/(submit|m?api)\.php/?$", "", change.url.strip()), term("EPay URL"))
    if change.merchant is not UNSET:
        values["merchant"] = change.merchant.strip()
        if not re.fullmatch(r"[\w.-]{1,64}", values["merchant"], re.ASCII):
            raise InputError("The merchant is the id that the EPay site gave you, such as 1001.", code="bad_merchant")
    if change.methods is not UNSET:
        values["methods"] = tuple(dict.fromkeys(change.methods))
    if change.confirm is not UNSET:
        values["confirm"] = change.confirm
    return _save(actor, _NEW_EPAY, values)


def set_stripe(actor: Actor, change: StripeChange) -> Processor:
    extras.require("stripe", "stripe")
    values = _shared_values(change)
    if "key" in values:
        if not (found := re.match(r"[sr]k_(live|test)_", values["key"])):
            raise InputError(
                "Stripe's secret key begins with sk_live_, sk_test_, rk_live_ or rk_test_.", code="bad_stripe_key"
            )
        values["merchant"] = found[1]
    if change.webhook_secret is not UNSET:
        values["webhook_secret"] = _secret(change.webhook_secret, term("webhook secret"))
        if not re.match(r"whsec_.", values["webhook_secret"]):
            raise InputError("Stripe's webhook secret begins with whsec_.", code="bad_webhook_secret")
    if change.currency is not UNSET:
        values["currency"] = inputs.choice(change.currency, processors.CURRENCIES, term("currency"))
    if change.api_base is not UNSET:
        values["url"] = _base_url(change.api_base, term("API base")) if change.api_base.strip() else _NEW_STRIPE.url
    return _save(actor, _NEW_STRIPE, values)


def remove(actor: Actor, name: str) -> None:
    name = processors.parse_name(name)

    def job() -> None:
        if not options.get(processors.option_name(name)):
            raise NotFoundError("{name} is not set up.", code="processor_not_set_up", name=name)
        options.put(processors.option_name(name), None)
        actors.record(actor, "payment remove", name)

    store.write(job)


def _shared_values(change: ProcessorChange) -> dict[str, Any]:
    """The checked values of the settings that every processor has, by their fields in `Processor`."""
    values = {name: value for name in ("rate", "enabled") if (value := getattr(change, name)) is not UNSET}
    values |= {name: max(size, CENT) for name in ("minimum", "maximum") if (size := getattr(change, name)) is not UNSET}
    if change.key is not UNSET:
        values["key"] = _secret(change.key, term("key"))
    if change.callback_origin is not UNSET:
        origin = re.sub(r"/pay(/epay/notify|/stripe/webhook)?/?$", "", change.callback_origin.strip())
        values["callback_origin"] = origin and _base_url(origin, term("callback origin"))
    return values


def _save(actor: Actor, default: Processor, values: dict[str, Any]) -> Processor:
    def job() -> Processor:
        before = processors.get(default.name) or default
        after = msgspec.structs.replace(before, **values)
        if after.currency != before.currency and "rate" not in values:
            raise InputError(
                "Give a rate too: how many {currency} buy a dollar of credit.",
                code="currency_needs_rate",
                currency=after.currency.upper(),
            )
        needed = ("url", "merchant", "key", "rate") if after.name == EPAY else ("key",)
        if missing := [name for name in needed if not getattr(after, name)]:
            raise InputError(
                "Setting up {name} also needs its {missing}.",
                code="processor_incomplete",
                name=after.name,
                missing=", ".join(missing),
            )
        if after.minimum > after.maximum:
            raise InputError("The minimum cannot be more than the maximum.", code="minimum_above_maximum")
        processors.save(after)
        actors.record(actor, f"payment set {after.name}", "", actors.differences(_settings(before), _settings(after)))
        return after

    return store.write(job)


def _settings(processor: Processor) -> dict[str, object]:
    amounts = {name: money.show(getattr(processor, name)) for name in ("rate", "minimum", "maximum")}
    return msgspec.structs.asdict(processor) | amounts


def _base_url(text: str, what: str) -> str:
    url = inputs.url(text, what)
    if (parts := urlsplit(url)).query or "@" in parts.netloc or "&" in url:
        raise InputError("The {what} cannot have a query or a password.", code="url_has_query", what=what)
    return url


def _secret(pasted: str, what: str) -> str:
    if len(found := inputs.secrets([pasted])) != 1:
        raise InputError("The {what} must be one word, and cannot be empty.", code="not_one_word", what=what)
    return found[0]
