"""EPay (易支付), the MD5 version: a signed link, a signed notice, and a query that confirms it."""

import hashlib
import hmac
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from urllib.parse import quote, urlencode

from gateway.base import outbound
from gateway.base.messages import Message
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
    """The signed link to pay at. Notices are signed with the same key, so no field holds a customer's text."""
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
    """Check a payment notice, and credit its order. Returns once that is committed."""
    processor = processors.get(EPAY)
    if not processor or not processor.key:
        raise NoticeError("EPay is not set up")
    fields = dict(pairs)
    order = orders.get(fields.get("out_trade_no"))
    if why := _forgery(pairs, processor.key):
        raise orders.refuse(order, why)
    if not order or order.via != EPAY:
        raise orders.refuse(order, Message("it names no EPay order", code="epay.no_order"))
    orders.note_receipt(order, fields["trade_no"])
    if not fields.get("pid") == order.merchant == processor.merchant:
        raise orders.refuse(order, Message("it is for another merchant", code="epay.other_merchant"))
    if fields.get("trade_status") != _PAID:
        raise orders.refuse(order, Message("it does not say that the order is paid", code="epay.not_paid"))
    if why := _wrong_amount(fields.get("money"), order):
        raise orders.refuse(order, why)
    trade_no = fields["trade_no"][:100]
    if order.state == orders.PAID and order.processor_id:
        if trade_no != order.processor_id:
            second = Message(
                "EPay reports a second payment, trade {trade}; it was not credited",
                code="epay.second_payment",
                trade=trade_no,
            )
            orders.note(order.id, "mismatch", second)
    elif order.state == orders.PAID or not processor.confirm:
        orders.pay(order.id, Message("EPay's notice", code="epay.notice"), processor_id=trade_no)
    else:
        orders.note(
            order.id, "notice", Message("EPay says that trade {trade} is paid", code="epay.says_paid", trade=trade_no)
        )
        if not _ask(
            processor, order, Message("EPay's notice, confirmed by a query", code="epay.confirmed_notice"), trade_no
        ):
            raise NoticeError("EPay's own record does not confirm it")


def check(processor: Processor, order: Order) -> None:
    if order.state != orders.PAID:
        _ask(processor, order, Message("a query to EPay", code="epay.query"))


def _forgery(pairs: Sequence[tuple[str, str]], key: str) -> str | None:
    """Why a notice may be forged. The signed text is not escaped, so its fields must have only one reading."""
    fields = dict(pairs)
    if len(fields) != len(pairs):
        return Message("a field is repeated", code="epay.repeated_field")
    if "notify_url" in fields or "return_url" in fields or not fields.get("trade_no"):
        return Message("its fields are not those of a notice", code="epay.wrong_fields")
    if any(re.search(r"[&=\x00]", name + value) for name, value in pairs):
        return Message("a field holds a separator", code="epay.separator")
    if not hmac.compare_digest(fields.get("sign", "").lower().encode(errors="replace"), sign(fields, key).encode()):
        return Message("its signature does not match the merchant key", code="epay.bad_signature")
    return None


def _wrong_amount(given: object, order: Order) -> str | None:
    """Why a paid amount is not the order's. Servers pass it through a float, so 10.00 comes back as 10."""
    if not re.fullmatch(r"\d{1,12}(\.\d{1,12})?", text := str(given), re.ASCII):
        return Message("it gives no amount", code="epay.no_amount")
    if Decimal(text) * 100 != order.price:
        return Message(
            "it is for {paid} yuan, and the order is for {price}",
            code="epay.wrong_amount",
            paid=text,
            price=processors.show_price(order.price),
        )
    return None


def _ask(processor: Processor, order: Order, how: str, trade_no: str | None = None) -> bool:
    """Credit the order if EPay's own record shows it paid. A leaked key can forge a notice, but not this."""
    query = {"act": "order", "pid": processor.merchant, "key": processor.key, "out_trade_no": order.id}
    try:
        body = outbound.call("GET", f"{processor.url}/api.php", params=query, seconds=_QUERY_SECONDS)
    except outbound.UnreachableError as error:
        raise _failure(order, error.message) from None
    answer = wire.to_object(body.decode("utf-8-sig", "replace"))
    if not answer or "code" not in answer:
        raise _failure(order, Message("its answer is not that of an order query", code="epay.bad_answer"))
    if str(answer["code"]) != "1":
        # This is the usual answer until the payer opens the link. It is also the answer to a wrong key.
        said = str(answer.get("msg", "")).replace(processor.key, "[key]")
        quoted = Message("EPay shows no such order: {said}", code="epay.unknown_order_with_reason", said=said)
        orders.note(
            order.id, "checked", quoted if said else Message("EPay shows no such order", code="epay.unknown_order")
        )
        return False
    orders.note_receipt(order, answer.get("trade_no"))
    # Some servers send status 1 for any order that exists, beside a trade_status that tells the truth.
    if not (answer["trade_status"] == _PAID if answer.get("trade_status") else str(answer.get("status")) == "1"):
        orders.note(order.id, "checked", Message("EPay shows it as unpaid", code="epay.unpaid"))
        return False
    why = _wrong_amount(answer.get("money"), order)
    if any(str(answer.get(name) or query[name]) != query[name] for name in ("pid", "out_trade_no")):
        why = Message("it is for another order", code="epay.other_order")
    if why:
        orders.note(order.id, "mismatch", Message("EPay shows a payment, but {why}", code="epay.mismatch", why=why))
        return False
    orders.pay(order.id, how, processor_id=wire.storable(str(answer.get("trade_no") or "")[:100]) or trade_no)
    return True


def _failure(order: Order, why: str) -> ProcessorError:
    message = Message("EPay could not be asked: {why}.", code="epay.unreachable", why=why)
    orders.note(order.id, "check_failed", message)
    return ProcessorError(message)
