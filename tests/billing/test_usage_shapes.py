"""Each token is charged once, in its own bucket, wherever a host counts it."""

from decimal import Decimal

import pytest

from tests.support import CHAT

from .vendor_replies import TOKENS, reply


@pytest.mark.parametrize(
    ("usage", "millionths"),
    [
        ({"prompt_tokens": 20, "total_tokens": 2030, "cache_read_input_tokens": 2000}, 810),
        ({"prompt_tokens": 2100, "prompt_tokens_details": {"cache_creation_input_tokens": 2000}}, 7950),
        ({"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 90}}, 1800),
    ],
)
def test_a_counter_is_charged_in_its_own_bucket(gateway, vendor, usage, millionths):
    route = gateway.route(vendor, CHAT)
    vendor.reply(reply(CHAT, usage=usage))
    route.post(CHAT)
    assert 100 - route.balance() == Decimal(millionths) / 10**6


def test_audio_tokens_are_charged_at_their_own_prices(gateway, vendor):
    route = gateway.route(vendor, CHAT, model=["--price", "input_audio=32", "--price", "output_audio=64"])
    details = {"prompt_tokens_details": {"audio_tokens": 60}, "completion_tokens_details": {"audio_tokens": 8}}
    vendor.reply(reply(CHAT, usage=details))
    route.post(CHAT, {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}})
    assert 100 - route.balance() == Decimal(40 * 3 + 60 * 32 + 2 * 15 + 8 * 64) / 10**6


def test_the_vendors_cost_is_the_operators_alone(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    vendor.reply(reply(CHAT, usage={"cost": 0.0002, "cost_details": {"upstream_inference_cost": 0.0002}}))
    served = route.post(CHAT)
    assert ("cost" in served.text, route.balance()) == (False, 100 - TOKENS)
    assert Decimal(route.log(served)["upstream_cost"]) == Decimal("0.0002")
