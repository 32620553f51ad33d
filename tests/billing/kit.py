"""Requests in bulk through real servers, and single ones straight through the books."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from gateway import customers
from gateway.accounts import keys
from gateway.billing import holds, money
from gateway.billing.ledger import Charge
from gateway.billing.pricing.prices import Prices
from gateway.protocol.types import Usage
from gateway.relay import settlement
from gateway.relay.admission import scopes_of
from gateway.usage import request_log
from gateway.usage.request_log import Entry
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Turn, wait_until

# A dollar for a thousand output tokens, and the prompt is free, so that no test depends on its estimate.
OUTPUT_ONLY = {"input": "0", "output": "1000"}
PRICES = Prices(*(money.parse(price) for price in ("3", "0.3", "3.75", "6", "15")), search=money.parse("0.01"))


def limited(format, tokens):
    """The fields that set an output limit."""
    return {
        CHAT: {"max_tokens": tokens},
        MESSAGES: {"max_tokens": tokens},
        RESPONSES: {"max_output_tokens": tokens},
        GEMINI: {"generationConfig": {"maxOutputTokens": tokens}},
    }[format]


def crowd(route, twin, vendor, count, tokens=1000, answer=lambda request: {}):
    """So many requests at once, in all formats and to both servers. None ends until all are admitted or refused."""
    may_end, before = threading.Event(), len(vendor.requests)
    vendor.always(lambda request: Turn("Hi", before=[may_end], **answer(request)))
    sides = [route, replace(route, gateway=twin)]
    formats = [FORMATS[number // 2 % 4] for number in range(count)]
    with ThreadPoolExecutor(count) as pool:
        sent = [pool.submit(sides[at % 2].post, format, limited(format, tokens)) for at, format in enumerate(formats)]
        try:
            wait_until(lambda: len(vendor.requests) - before + sum(one.done() for one in sent) >= count)
        finally:
            may_end.set()
    return [(format, one.result()) for format, one in zip(formats, sent, strict=True)]


def refusal(format, response, status):
    """The message, once the error is known to have this status and this format's shape."""
    assert response.status_code == status, response.text
    body = response.json()
    if format == GEMINI:
        assert (body["error"]["code"], body["error"]["status"].isupper()) == (status, True)
    else:
        assert body["error"]["type"] and body.get("type") == ("error" if format == MESSAGES else None)
    return body["error"]["message"]


class Account:
    """A customer in the store that this process has open."""

    def __init__(self, name="alice", credit="100", key_limits=None, **terms):
        self.user = customers.add_user(name, credit=credit, **terms)
        self.key = customers.add_key(self.user, limits=key_limits or {})

    def begin(self, prompt=100, asked=1000, model="m"):
        """Places a hold, and returns the log entry with which to end it."""
        caller, request_id = keys.authenticate([self.key]), request_log.new_id()
        need = {"model": model, "prompt": prompt, "asked": asked, "choices": 1, "prices": PRICES}
        who = {"user_id": caller.user_id, "key_id": caller.key_id, "unlimited": caller.unlimited}
        holds.place(holds.HoldRequest(request_id=request_id, scopes=scopes_of(caller), **who, **need))
        return Entry(request_id, time.time(), caller.user_id, caller.key_id, model, "ok", billed_model=model)

    def request(self, prompt=100, model="m", **counts):
        return end(self.begin(prompt, model=model), **{"input": prompt} | counts)

    def funds(self):
        return holds.funds(self.user.id)


def end(entry, **counts):
    charge = Charge(entry.key_id, entry.model, Usage(**counts), PRICES, upstream_cost=7)
    settlement.settle(entry, charge)
    return charge
