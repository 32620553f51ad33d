"""The payment processors that the operator has set up. Their settings are stored encrypted."""

import hmac
import importlib.util
import re
import secrets
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from gateway import store
from gateway.base import inputs, outbound
from gateway.base.errors import InputError, NotFoundError
from gateway.billing import money
from gateway.store import options, vault

EPAY, STRIPE = NAMES = ("epay", "stripe")
CALLBACK_PATHS = {EPAY: "/pay/epay/notify", STRIPE: "/pay/stripe/webhook"}
EPAY_METHODS = ("alipay", "wxpay")
# Each has a hundred minor units at Stripe, which is not true of every currency.
CURRENCIES = ("usd", "eur", "gbp", "cny", "hkd", "sgd", "aud", "cad", "chf", "nzd")
CENT = money.NANO // 100
STRIPE_MISSING = 'Stripe needs its package. In the gateway\'s folder, run: .venv/bin/pip install ".[stripe]"'
_MAX_ORDER_DOLLARS = 999_999
_WECHAT = ("wechat", "wechatpay", "weixin", "wx")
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
        """In minor units, rounded up."""
        return -(-amount * self.rate // (money.NANO * CENT))


def get(name: str) -> Processor | None:
    stored = options.get(f"payment_{name}")
    return msgspec.json.decode(vault.decrypt(stored, _PURPOSE), type=Processor) if stored else None


def find(name: str) -> Processor:
    name = inputs.choice(name, NAMES, "processor")
    if found := get(name):
        return found
    raise NotFoundError(f"{name} is not set up. The operator can do so with `gateway payment set {name}`.")


def configured() -> list[Processor]:
    return [found for name in NAMES if (found := get(name))]


def show(processor: Processor) -> dict[str, Any]:
    """Without its secrets."""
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


def set_epay(
    *,
    url: str | None = None,
    merchant: str | None = None,
    key: str | None = None,
    methods: str | None = None,
    confirm: bool | None = None,
    **common: Any,
) -> Processor:
    """Values are text as typed, and None keeps what is stored. `common` is as for `_common`."""
    changes = _common(**common)
    if url is not None:
        changes["url"] = _base(re.sub(r"(?i)/(submit|m?api)\.php/?$", "", url.strip()), "EPay URL")
    if merchant is not None:
        if not re.fullmatch(r"[\w.-]{1,64}", merchant.strip(), re.ASCII):
            raise InputError("The merchant is the id that the EPay site gave you, such as 1001.")
        changes["merchant"] = merchant.strip()
    if key is not None:
        changes["key"] = _secret(key, "key")
    if methods is not None:
        changes["methods"] = tuple(dict.fromkeys(map(method_name, re.split(r"[,，、]", methods.strip(", ")))))
    if confirm is not None:
        changes["confirm"] = confirm
    return _save(Processor(name=EPAY, currency="cny", methods=EPAY_METHODS), changes)


def set_stripe(
    *,
    key: str | None = None,
    webhook_secret: str | None = None,
    currency: str | None = None,
    api_base: str | None = None,
    **common: Any,
) -> Processor:
    """Values are text as typed, and None keeps what is stored. `common` is as for `_common`."""
    if not importlib.util.find_spec("stripe"):
        raise InputError(STRIPE_MISSING)
    fresh = Processor(name=STRIPE, url="https://api.stripe.com", currency="usd", rate=money.NANO, minimum=50 * CENT)
    changes = _common(**common)
    if key is not None:
        changes["key"] = _secret(key, "key")
        if not (found := re.match(r"[sr]k_(live|test)_", changes["key"])):
            raise InputError("Stripe's secret key begins with sk_live_, sk_test_, rk_live_ or rk_test_.")
        changes["merchant"] = found[1]
    if webhook_secret is not None:
        changes["webhook_secret"] = _secret(webhook_secret, "webhook secret")
        if not re.match(r"whsec_.", changes["webhook_secret"]):
            raise InputError("Stripe's webhook secret begins with whsec_.")
    if currency is not None:
        changes["currency"] = inputs.choice(currency, CURRENCIES, "currency")
        if changes["currency"] != (get(STRIPE) or fresh).currency and "rate" not in changes:
            raise InputError(f"Give a rate too: how many {changes['currency'].upper()} buy a dollar of credit.")
    if api_base is not None:
        changes["url"] = _base(api_base, "API base") if api_base.strip() else fresh.url
    return _save(fresh, changes)


def remove(name: str) -> None:
    name = inputs.choice(name, NAMES, "processor")
    if not options.get(f"payment_{name}"):
        raise NotFoundError(f"{name} is not set up.")
    options.put(f"payment_{name}", None)


def method_name(text: str) -> str:
    name = re.sub(r"[\s_-]", "", text).lower()
    if not re.fullmatch(r"[a-z0-9.]{1,20}", name):
        raise InputError("A payment method is a name that the EPay site knows, such as alipay or wxpay.")
    return "wxpay" if name in _WECHAT else name


def show_price(minor_units: int) -> str:
    return f"{Decimal(minor_units) / 100:.2f}"


def probe_answer(nonce: str) -> str:
    """What a callback path answers to `?probe=NONCE`. Only a gateway with this installation's secret can."""
    return hmac.new(vault.derive("callback probe"), nonce.encode(errors="replace"), "sha256").hexdigest()


def probe(callback_url: str) -> str | None:
    """Why a notice sent to this URL would not reach this gateway, or None if it would. It changes nothing."""
    nonce = secrets.token_hex(16)
    try:
        answer = outbound.call("GET", callback_url, params={"probe": nonce})
    except outbound.UnreachableError as error:
        return str(error)
    return None if answer == probe_answer(nonce).encode() else "something other than this gateway answered"


def _common(
    rate: str | None = None,
    minimum: str | None = None,
    maximum: str | None = None,
    callback_origin: str | None = None,
    enabled: bool | None = None,
) -> dict[str, Any]:
    changes: dict[str, Any] = {} if enabled is None else {"enabled": enabled}
    if rate is not None:
        try:
            changes["rate"] = money.parse(rate.strip().lstrip("¥￥€£").removesuffix("元"), most=1000)
        except InputError:
            changes["rate"] = 0
        if not changes["rate"]:
            raise InputError("The rate is what a dollar of credit costs, such as 7.2: above 0 and at most 1,000.")
    for name, typed in (("minimum", minimum), ("maximum", maximum)):
        if typed is not None:
            changes[name] = max(money.parse(typed, name, _MAX_ORDER_DOLLARS), CENT)
    if callback_origin is not None:
        origin = re.sub(r"/pay(/epay/notify|/stripe/webhook)?/?$", "", callback_origin.strip())
        changes["callback_origin"] = origin and _base(origin, "callback origin")
    return changes


def _save(fresh: Processor, changes: dict[str, Any]) -> Processor:
    def job() -> Processor:
        processor = msgspec.structs.replace(get(fresh.name) or fresh, **changes)
        needed = ("url", "merchant", "key", "rate") if fresh.name == EPAY else ("key",)
        if missing := [name for name in needed if not getattr(processor, name)]:
            raise InputError(f"Setting up {fresh.name} also needs its {', '.join(missing)}.")
        if processor.minimum > processor.maximum:
            raise InputError("The minimum cannot be more than the maximum.")
        options.put(f"payment_{fresh.name}", vault.encrypt(msgspec.json.encode(processor), _PURPOSE))
        return processor

    return store.write(job)


def _base(text: str, what: str) -> str:
    url = inputs.url(text, what)
    if (parts := urlsplit(url)).query or "@" in parts.netloc or "&" in url:
        raise InputError(f"The {what} cannot have a query or a password.")
    return url


def _secret(pasted: str, what: str) -> str:
    if len(found := inputs.secrets([pasted])) != 1:
        raise InputError(f"The {what} must be one word, and cannot be empty.")
    return found[0]
