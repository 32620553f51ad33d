"""Typed plans, addresses and hours are refused with a cause, or read as values that can be shown and read again."""

import contextlib

import pytest

from gateway.accounts import addresses
from gateway.base.errors import InputError
from gateway.billing import money
from gateway.billing.plans import terms
from gateway.billing.pricing import time_prices
from gateway.protocol.errors import GatewayError
from tests.support.fuzzing import damaged, fuzz

PIECES = [*"0179 ,;=.-/:%$e*、²٣1", "::", "::ffff:", "%eth0", "/0", "e999999999", "nan", "inf", "9" * 5000, "min"]


def show_allowances(allowances):
    return [f"{terms.show_length(seconds)}={money.show(amount)}" for seconds, amount in allowances]


KINDS = {
    "allowances": (terms.parse_allowances, show_allowances, ["5h=10", "7d=$1,000.50, 90 minutes=2; 1w=3"]),
    "price": (terms.parse_price, money.show, ["20", "$1,000.50"]),
    "days": (terms.parse_days, terms.show_days, ["30", "0.5"]),
    "addresses": (
        addresses.parse,
        addresses.to_stored,
        ["203.0.113.7", "198.51.100.0/24 2001:db8::/32", "::ffff:1:2/120"],
    ),
    "hours": (time_prices.parse, time_prices.show, ["mon-fri 22:00-06:00=0.5; 12:00-13:00=2"]),
}


def typed(dice, samples):
    return damaged(dice, dice.choice(samples).encode(), [p.encode() for p in PIECES]).decode(errors="surrogateescape")


@pytest.mark.parametrize("kind", KINDS)
def test_typed_text_is_refused_or_can_be_shown_and_read_again(kind):
    parse, show, samples = KINDS[kind]

    def case(dice):
        try:
            value = parse(text := typed(dice, samples) if dice.random() < 0.9 else samples[0])
        except InputError as error:
            assert len(str(error)) < 400
            return False
        assert value is None or parse(show(value)) == value, text
        assert "\\ud" not in repr(value)  # which no database stores
        return True

    fuzz(case, 1000)


def test_no_text_for_a_clients_address_gets_past_a_keys_list():
    def case(dice):
        address = typed(dice, ["203.0.113.7", "::ffff:203.0.113.7"]) if dice.random() < 0.9 else "203.0.113.7"
        with contextlib.suppress(GatewayError):
            addresses.check("203.0.113.7,2001:db8::/32", address)
            assert "203.0.113.7" in address
            return True

    fuzz(case, 1000)
