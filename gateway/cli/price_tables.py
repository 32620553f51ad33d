"""Prices as the rows of a table, for `gateway price` and `route`."""

from collections.abc import Iterator, Mapping
from typing import Any

from gateway.billing.pricing import units

COLUMNS = (*units.BASIC, "other_prices", "time_prices")


def rows(sheet: Mapping[str, Any], target: str = "") -> Iterator[dict[str, Any]]:
    """One row for each service tier and prompt size of a target. `target` names it, where there are several."""
    hours = [f"{period['hours']} UTC x{period['multiplier']}" for period in sheet.get("time_prices", ())]
    for service, priced in (("standard", sheet), *sheet.get("service_tiers", {}).items()):
        for tier in (priced, *priced.get("tiers", ())):
            size = f"above {tier['above']:,}" if "above" in tier else ""
            yield {
                "for": ", ".join(filter(None, (target, service, size))),
                **{unit: tier.get(unit) for unit in units.BASIC},
                "other_prices": {unit: tier[unit] for unit in tier if units.is_unit(unit) and unit not in units.BASIC},
                "time_prices": hours,
            }
