"""The price and format options that the commands for providers and models share."""

from collections.abc import Callable
from typing import Any

import click

from gateway.billing.pricing import price_config
from gateway.cli import common
from gateway.protocol.types import UPSTREAM_FORMATS

format_option = click.option("--format", metavar="FORMAT", help=f"auto, {', '.join(UPSTREAM_FORMATS)}.")


def _price_option(name: str) -> Callable[[Any], Any]:
    unit = "for each search" if name == "search" else "per million tokens"
    return click.option(
        f"--{name.replace('_', '-')}-price", metavar="DOLLARS", help=f"Dollars {unit}; `none` clears it."
    )


options = common.combine(
    *map(_price_option, price_config.NAMES),
    click.option("--long-context", metavar="TIERS", help="Prices above a prompt size: `200k input=6 output=22.5`."),
    click.option("--service-tiers", metavar="TIERS", help="Multipliers of the price: `priority=2 flex=0.5`."),
    click.option("--upstream-cost", metavar="PRICES", help="What the vendor charges you: `input=1 output=4`."),
    click.option(
        "--price",
        "unit_prices",
        multiple=True,
        metavar="UNIT=DOLLARS",
        help="A price in another unit. Per million: input_audio, output_audio, input_image, output_image, reasoning, "
        "character. Each: request, image[.SIZE][.QUALITY], minute, tool.TYPE. `none` clears it.",
    ),
    click.option("--time-prices", metavar="PERIODS", help="Multipliers by the hour in UTC: `Mon-Fri 01:00-04:00=2`."),
    click.option("--markup", metavar="PERCENT", help="Added to every catalog price, in place of the site's markup."),
    click.option("--catalog-prices", metavar="on|off", help="With off, only the prices that are set here are charged."),
)


def with_prices(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options, with the price options gathered under `prices`."""
    names = {f"{name}_price": name for name in price_config.NAMES} | {name: name for name in price_config.RULES}
    others = {option: value for option, value in given.items() if option not in names}
    typed = {name: given.get(option) for option, name in names.items()}
    for text in others.pop("unit_prices"):
        typed |= price_config.pairs(text, "tool.code_interpreter=0.03")
    return others | {"prices": typed}
