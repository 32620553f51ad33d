"""What holds for every bill and every list of time prices."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.base.errors import InputError
from gateway.billing.ledger import Charge
from gateway.billing.pricing import bills, prices, time_prices, units
from gateway.billing.pricing.time_prices import Period
from gateway.protocol.types import Usage
from gateway.relay import settlement
from gateway.usage import reports

from .kit import PRICES, Account

COUNTED = ("tool.shell", "tool.x_search", "image", "image.1024x1024.high", "second", "character")
PRICED = (*units.BASIC, *units.TOKEN_DETAILS, "tool.shell", "image", "image.high", "minute", "character", "request")
counts = st.just(0) | st.integers(0, 10**6)
usages = st.builds(
    Usage,
    **dict.fromkeys((*units.TOKEN_BUCKETS, *units.TOKEN_DETAILS), counts),
    searches=st.integers(0, 9),
    units=st.dictionaries(st.sampled_from(COUNTED), st.integers(0, 999)).map(lambda used: tuple(used.items())),
)
sheets = st.dictionaries(st.sampled_from(PRICED), st.integers(0, 10**10)).map(
    lambda own: prices.with_units(PRICES, own)
)
periods = st.builds(
    Period,
    st.sets(st.integers(0, 6), min_size=1).map(lambda days: tuple(sorted(days))),
    st.integers(0, 1439),
    st.integers(0, 1440),
    st.integers(0, 10**9),
).filter(lambda period: period.start != period.end)


@settings(max_examples=300)
@given(usages, sheets)
def test_a_bills_lines_never_overlap_and_add_up(usage, sheet):
    lines = bills.lines(usage, sheet)
    assert len({line.unit for line in lines}) == len(lines) and all(line.quantity > 0 for line in lines)
    for bucket in units.TOKEN_BUCKETS:
        parts = [line.quantity for line in lines if units.TOKEN_DETAILS.get(line.unit, line.unit) == bucket]
        assert sum(parts) == getattr(usage, bucket)
    paid = {line.unit.partition(".")[0] for line in lines if line.price}
    assert not {"image", "output_image"} <= paid
    exact = sum(Fraction(line.quantity * line.price, units.per(line.unit)) for line in lines)
    assert 0 <= bills.cost(usage, sheet) - exact < 1


def test_a_stored_bill_has_every_line_and_adds_up_exactly(cli):
    account = Account(credit=None, unlimited=True)

    @given(usages, sheets, st.just(0) | st.integers(0, 10**13))
    def check(usage, sheet, minimum):
        entry = account.begin()
        settlement.settle(entry, charge := Charge(entry.key_id, "m", usage, sheet, minimum=minimum))
        shown = reports.request(entry.id)
        assert [line["count"] for line in shown["bill"]] == [line.quantity for line in charge.lines]
        rounding = Fraction(shown["rounding"])
        assert sum(Fraction(line["amount"]) for line in shown["bill"]) + rounding == Fraction(shown["cost"])
        assert 0 <= rounding * 10**9 <= 1

    check()


@given(st.lists(periods, min_size=1, max_size=time_prices.MAX_PERIODS).map(tuple))
def test_time_prices_are_read_as_they_are_shown(written):
    shown = time_prices.show(written)
    assert (
        time_prices.parse(shown) == time_prices.parse(f" {shown.upper().replace(';', chr(13) + chr(10))} ") == written
    )


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["mon", "Sun", "x", "-", ",", " ", "01:00", "24:00", "9:75", "=", "2", ";", "٣"])))
def test_any_text_is_time_prices_or_a_clear_error(words):
    try:
        read = time_prices.parse("".join(words))
    except InputError as error:
        assert error.message.code in ("bad_time_prices", "bad_factor")
    else:
        assert time_prices.parse(time_prices.show(read)) == read


@pytest.mark.parametrize(
    "junk",
    [";", "Mon=2", "Mo 1:00-2:00=2", "Mon- 1:00-2:00=2", "1:00-1:00=2", "24:00-1:00=2", "1:00-24:01=2", "1:00-2:00=-1"],
)
def test_junk_is_not_time_prices(junk):
    with pytest.raises(InputError):
        time_prices.parse(junk)
