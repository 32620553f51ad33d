"""EPay (易支付), the MD5 version: a signed link, a signed notice, and a query that confirms it."""

import hashlib
import hmac
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from urllib.parse import quote, urlencode

from gateway.base import outbound
from gateway.billing.payments import orders, processors
from gateway.billing.payments.orders import NoticeError, ProcessorError
from gateway.billing.payments.processors import EPAY, Processor
from gateway.protocol import wire
from models import Order

_PAID = "TRADE_SUCCESS"
_QUERY_SECONDS = 8.0


def sign(fields: Mapping[str, str], key: str) -> str:
    signed = sorted((name, value) for name, value in fields.items() if value and name not in ("sign", "sign_type"))
    text = "&".join(f"{name}={value}" for name, value in signed) + key
    return hashlib.md5(text.encode(errors="replace")).hexdigest()


def begin(processor: Processor, order: Order, return_url: str) -> tuple[str, None]:
    """The payer sees this signature, and notices use the same key, so no field holds a customer's text."""
    fields = {
        "pid": processor.merchant,
        "type": order.method or "",
        "out_trade_no": order.id,
        "notify_url": processor.callback_url,
        "return_url": return_url,
        "name": "API credit",
        "money": processors.show_price(order.price),
    }
    query = urlencode({**fields, "sign": sign(fields, processor.key), "sign_type": "MD5"}, quote_via=quote)
    return f"{processor.url}/submit.php?{query}", None


def receive(pairs: Sequence[tuple[str, str]]) -> None:
    """Returns once the order's credit is committed."""
    processor = processors.get(EPAY)
    if not processor or not processor.key:
        raise NoticeError("EPay is not set up")
    fields = dict(pairs)
    order = orders.get(fields.get("out_trade_no"))
    if why := _forgery(pairs, processor.key):
        raise orders.refuse(order, why)
    if not order or order.via != EPAY:
        raise orders.refuse(order, "it names no EPay order")
    if not fields.get("pid") == order.merchant == processor.merchant:
        raise orders.refuse(order, "it is for another merchant")
    if fields.get("trade_status") != _PAID:
        raise orders.refuse(order, "it does not say that the order is paid")
    if why := _wrong_amount(fields.get("money"), order):
        raise orders.refuse(order, why)
    trade_no = fields["trade_no"][:100]
    if order.state == orders.PAID and order.processor_id:
        if trade_no != order.processor_id:
            orders.note(order.id, "mismatch", f"EPay reports a second payment, trade {trade_no}; it was not credited")
    elif order.state == orders.PAID or not processor.confirm:
        orders.pay(order.id, "EPay's notice", processor_id=trade_no)
    else:
        orders.note(order.id, "notice", f"EPay says that trade {trade_no} is paid")
        if not _ask(processor, order, "EPay's notice, confirmed by a query", trade_no):
            raise NoticeError("EPay's own record does not confirm it")


def check(processor: Processor, order: Order) -> None:
    if order.state != orders.PAID:
        _ask(processor, order, "a query to EPay")


def _forgery(pairs: Sequence[tuple[str, str]], key: str) -> str | None:
    """The signed text is not escaped, so one signature fits any other way of cutting it into fields."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        return "a field is repeated"
    if "notify_url" in fields or "return_url" in fields or not fields.get("trade_no"):
        return "its fields are not those of a notice"
    if any(re.search(r"[&=\x00]", name + value) for name, value in pairs):
        return "a field holds a separator"
    if not hmac.compare_digest(fields.get("sign", "").lower().encode(errors="replace"), sign(fields, key).encode()):
        return "its signature does not match the merchant key"
    return None


def _wrong_amount(given: object, order: Order) -> str | None:
    """Servers pass the amount through a float, so 10.00 comes back as 10."""
    if not re.fullmatch(r"\d{1,12}(\.\d{1,12})?", text := str(given), re.ASCII):
        return "it gives no amount"
    if Decimal(text) * 100 != order.price:
        return f"it is for {text} yuan, and the order is for {processors.show_price(order.price)}"
    return None


def _ask(processor: Processor, order: Order, how: str, trade_no: str | None = None) -> bool:
    """Credit the order if EPay's own record shows it paid. A leaked key can forge a notice, but not this."""
    query = {"act": "order", "pid": processor.merchant, "key": processor.key, "out_trade_no": order.id}
    try:
        body = outbound.call("GET", f"{processor.url}/api.php", params=query, seconds=_QUERY_SECONDS)
    except outbound.UnreachableError as error:
        raise _failure(order, str(error)) from None
    answer = wire.to_object(body.decode("utf-8-sig", "replace"))
    if not answer or "code" not in answer:
        raise _failure(order, "its answer is not that of an order query")
    if str(answer["code"]) != "1":
        # This is the usual answer until the payer opens the link. It is also the answer to a wrong key.
        said = str(answer.get("msg", "")).replace(processor.key, "[key]")
        orders.note(order.id, "checked", f"EPay shows no such order: {said}".removesuffix(": "))
        return False
    # Some servers send status 1 for any order that exists, beside a trade_status that tells the truth.
    if not (answer["trade_status"] == _PAID if answer.get("trade_status") else str(answer.get("status")) == "1"):
        orders.note(order.id, "checked", "EPay shows it as unpaid")
        return False
    why = _wrong_amount(answer.get("money"), order)
    if any(str(answer.get(name) or query[name]) != query[name] for name in ("pid", "out_trade_no")):
        why = "it is for another order"
    if why:
        orders.note(order.id, "mismatch", f"EPay shows a payment, but {why}")
        return False
    orders.pay(order.id, how, processor_id=wire.storable(str(answer.get("trade_no") or "")[:100]) or trade_no)
    return True


def _failure(order: Order, why: str) -> ProcessorError:
    orders.note(order.id, "check_failed", message := f"EPay could not be asked: {why}.")
    return ProcessorError(message)
