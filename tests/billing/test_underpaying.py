"""Nothing that a customer can send makes the bill smaller than what was delivered."""

from decimal import Decimal

import pytest

from tests.support import CHAT, FORMATS, Turn, Usage

from .vendor_replies import TOKENS, reply

LONG = "word " * 800  # 1,000 tokens by the estimate


def streamed(route, format, body=None):
    """The log entry of a stream that is read to its end."""
    response = route.post(format, body, stream=True)
    assert response.content
    return route.log(response)


@pytest.mark.parametrize(
    "fields", [{"speed": "flex"}, {"serviceTier": "flex"}, {"extra_body": {"service_tier": "flex"}}]
)
def test_a_cheap_tier_in_a_field_that_the_host_ignores_gives_no_discount(gateway, vendor, fields):
    route = gateway.route(vendor, CHAT, model=["--service-tiers", "flex=0.5"])
    vendor.overlook()
    vendor.always(reply(CHAT))
    assert Decimal(route.post(CHAT, fields).headers["X-Gateway-Cost"]) == TOKENS
    assert b"flex" not in vendor.last.body
    assert Decimal(route.post(CHAT, {"service_tier": "flex"}).headers["X-Gateway-Cost"]) == TOKENS / 2


@pytest.mark.parametrize("format", FORMATS)
def test_a_long_answer_that_the_host_counts_as_nothing_is_estimated(gateway, vendor, format):
    route = gateway.route(vendor, format)
    vendor.reply(Turn(LONG, usage=Usage(100, 0)), Turn("Yes, it is.", usage=Usage(100, 1)))
    entries = streamed(route, format), streamed(route, format)
    assert [(one["input"], one["output"], one["estimated"]) for one in entries] == [(100, 1000, True), (100, 1, False)]


def test_a_links_ending_does_not_get_audio_past_its_missing_price(gateway, vendor):
    part = {"type": "audio_url", "audio_url": {"url": "https://files.example/talk.mp3#.png"}}
    refused = gateway.route(vendor, CHAT).post(CHAT, {"messages": [{"role": "user", "content": [part]}]})
    assert (refused.json()["error"]["code"], vendor.requests) == ("not_priced", [])
