"""The payment processors that the operator has set up. Their settings are stored encrypted."""

import hmac
import ipaddress
import re
import secrets
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gateway import store
from gateway.base import extras, inputs, outbound, parsing
from gateway.base.errors import InputError, NotFoundError
from gateway.base.messages import Message, term
from gateway.billing import money
from gateway.store import options, vault

EPAY, STRIPE = NAMES = ("epay", "stripe")
CALLBACK_PATHS = {EPAY: "/pay/epay/notify", STRIPE: "/pay/stripe/webhook"}
EPAY_METHODS = ("alipay", "wxpay")
# Each has a hundred minor units at Stripe, which is not true of every currency.
CURRENCIES = ("usd", "eur", "gbp", "cny", "hkd", "sgd", "aud", "cad", "chf", "nzd")
CENT = money.NANO // 100
STRIPE_MISSING = extras.missing("stripe")
_MAX_ORDER_DOLLARS = 999_999
_WECHAT = ("wechat", "wechatpay", "weixin", "wx")
_PRIVATE_DOMAINS = (".localhost", ".local", ".localdomain", ".lan", ".internal", ".home.arpa")
_PURPOSE = "payment settings"


class Processor(Struct, frozen=True, kw_only=True):
    name: str
    url: str = ""
    key: str = ""
    webhook_secret: str = ""
    merchant: str = ""  # EPay's pid; for Stripe, live or test
    currency: str
    rate: int = 0  # billionths of the currency for a dollar of credit
    methods: tuple[str, ...] = ()
    minimum: int = CENT
    maximum: int = 10_000 * money.NANO
    callback_origin: str = ""
    confirm: bool = True
    enabled: bool = True  # whether it takes new orders; old ones are still credited

    def __repr__(self) -> str:
        return f"Processor({self.name})"

    @property
    def callback_url(self) -> str:
        return (self.callback_origin or store.settings().public_url) + CALLBACK_PATHS[self.name]

    def price_of(self, amount: int) -> int:
        """What an amount of credit costs, in the currency's minor units, rounded up."""
        return -(-amount * self.rate // (money.NANO * CENT))


def get(name: str) -> Processor | None:
    stored = options.get(option_name(name))
    return msgspec.json.decode(vault.decrypt(stored, _PURPOSE), type=Processor) if stored else None


def find(name: str) -> Processor:
    name = parse_name(name)
    if found := get(name):
        return found
    hint = f"The operator can do so with `gateway payment set {name}`."
    raise NotFoundError("{name} is not set up.", code="processor_not_set_up", name=name, hint=hint)


def configured() -> list[Processor]:
    return [found for name in NAMES if (found := get(name))]


def show(processor: Processor) -> dict[str, Any]:
    """A processor's settings, without its secrets."""
    own = (
        {"methods": list(processor.methods), "confirm": processor.confirm}
        if processor.name == EPAY
        else {"has_webhook_secret": bool(processor.webhook_secret)}
    )
    return {
        **{name: getattr(processor, name) for name in ("name", "enabled", "url", "merchant", "currency")},
        **{name: money.show(getattr(processor, name)) for name in ("rate", "minimum", "maximum")},
        **own,
        "callback_origin": processor.callback_origin,
        "callback_url": processor.callback_url,
    }


def save(processor: Processor) -> None:
    options.put(option_name(processor.name), vault.encrypt(msgspec.json.encode(processor), _PURPOSE))


def option_name(name: str) -> str:
    return f"payment_{name}"


def parse_name(text: str) -> str:
    return inputs.choice(text, NAMES, term("processor"))


def parse_rate(text: str) -> int:
    """What a dollar of credit costs, in billionths of the currency."""
    with suppress(InputError):
        if rate := money.parse(text.strip().lstrip("¥￥€£").removesuffix("元"), most=1000):
            return rate
    raise InputError(
        "The rate is what a dollar of credit costs, such as 7.2: above 0 and at most 1,000.", code="bad_rate"
    )


def parse_methods(text: str) -> tuple[str, ...]:
    return tuple(map(method_name, re.split(r"[,，、]", text.strip(", "))))


PARSERS: parsing.Parsers = {
    "rate": parse_rate,
    "minimum": partial(money.parse, what=term("minimum"), most=_MAX_ORDER_DOLLARS),
    "maximum": partial(money.parse, what=term("maximum"), most=_MAX_ORDER_DOLLARS),
    "methods": parse_methods,
}


def method_name(text: str) -> str:
    name = re.sub(r"[\s_-]", "", text).lower()
    if not re.fullmatch(r"[a-z0-9.]{1,20}", name):
        raise InputError(
            "A payment method is a name that the EPay site knows, such as alipay or wxpay.", code="bad_payment_method"
        )
    return "wxpay" if name in _WECHAT else name


def show_price(minor_units: int) -> str:
    return f"{Decimal(minor_units) / 100:.2f}"


def probe_answer(nonce: str) -> str:
    """What a callback path answers to `?probe=NONCE`. Only a gateway with this installation's secret can."""
    return hmac.new(vault.derive("callback probe"), nonce.encode(errors="replace"), "sha256").hexdigest()


def is_public(callback_url: str) -> bool:
    """False for an address that exists only on this machine or its network, which no processor can reach."""
    host = (urlsplit(callback_url).hostname or "").rstrip(".")
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_PRIVATE_DOMAINS)


def probe(callback_url: str) -> str | None:
    """Why a notice sent to this URL would not reach this gateway, or None if it would. It changes nothing."""
    nonce = secrets.token_hex(16)
    try:
        answer = outbound.call("GET", callback_url, params={"probe": nonce})
    except outbound.UnreachableError as error:
        return error.message
    if answer != probe_answer(nonce).encode():
        return Message("something other than this gateway answered", code="callback.other_server")
    return None
