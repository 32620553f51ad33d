"""Price options, which several commands share."""

from collections.abc import Callable
from typing import Any

import click

from gateway.billing import prices
from gateway.cli.common import combine


def _price_option(name: str) -> Callable[[Any], Any]:
    unit = "for each search" if name == "search" else "per million tokens"
    return click.option(
        f"--{name.replace('_', '-')}-price", metavar="DOLLARS", help=f"Dollars {unit}; `none` clears it."
    )


price_options = combine(*map(_price_option, prices.NAMES))


def with_prices(given: dict[str, Any]) -> dict[str, Any]:
    """A command's options, with the price options gathered under `prices`."""
    rest = {name: value for name, value in given.items() if name.removesuffix("_price") not in prices.NAMES}
    return rest | {"prices": {name: given[f"{name}_price"] for name in prices.NAMES}}


COMMANDS: tuple[click.Command, ...] = ()
