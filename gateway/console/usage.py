"""The figures and charts of a period, for the whole gateway or for one account."""

from collections.abc import Mapping, Sequence
from typing import Any

from flask import g
from flask_babel import gettext as _

from gateway.base import parsing, time_zones
from gateway.console import pages
from gateway.store import site_zone
from gateway.usage import rollups
from gateway.usage.report_rows import TotalsRow

PERIODS = {"24h": ("hour", 24), "7d": ("day", 7), "30d": ("day", 30), "90d": ("day", 90)}
TOP = 8


def report(user_id: int | None, default: str = "30d") -> dict[str, Any]:
    period = pages.argument("period") if pages.argument("period") in PERIODS else default
    step, points = PERIODS[period]
    series = rollups.series(step, points, user_id, for_customer=not g.operating)

    def totals(*by: str) -> list[TotalsRow]:
        return rollups.totals(by, user_id, series[0]["time"], top=TOP if by else None, for_customer=not g.operating)

    # A chart needs even steps, so it draws each day at that date's midnight in UTC.
    times = [parsing.moment(row["day"]) if step == "day" else row["time"] for row in series]
    zone = site_zone.name() if step == "hour" else ""
    offsets = (
        {row["time"]: time_zones.offset_at(row["time"], time_zones.load(zone)) for row in series} if zone else None
    )
    return {
        "period": period,
        "since": series[0]["time"],
        "total": totals()[0],
        "by_model": totals("model"),
        "by_user": totals("user") if user_id is None else [],
        "charts": [
            {"title": title, "times": times, "hourly": step == "hour", "offsets": offsets, **chart}
            for title, chart in _charts(series).items()
        ],
    }


def _charts(rows: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, Any]]:
    def chart(unit: str, *lines: tuple[str, str, str], bars: bool = False) -> dict[str, Any]:
        series = [
            {"label": label, "colour": colour, "bars": bars, "values": [_number(row[name]) for row in rows]}
            for name, label, colour in lines
        ]
        return {"unit": unit, "series": series}

    requests = chart("count", ("requests", _("Requests"), "accent"), bars=True)
    tokens = chart(
        "count",
        ("input", _("Input"), "accent"),
        ("cache_read", _("Cache read"), "good"),
        ("output", _("Output"), "warn"),
    )
    if not g.operating:
        spent = chart("dollars", ("cost", _("Spent"), "good"), bars=True)
        return {_("Spent"): spent, _("Requests"): requests, _("Tokens"): tokens}
    return {
        _("Requests"): requests,
        _("Revenue and upstream cost"): chart(
            "dollars", ("revenue", _("Revenue"), "good"), ("upstream_cost", _("Upstream cost"), "warn")
        ),
        _("Errors"): chart("count", ("errors", _("Failed"), "bad"), ("refused", _("Refused"), "warn")),
        _("Time to first token"): chart("ms", ("first_token_ms", _("Mean"), "accent")),
        _("Cache hit rate"): chart("share", ("cache_hit_rate", _("Of prompt tokens"), "good")),
        _("Tokens"): tokens,
    }


def _number(value: str | float | None) -> float | None:
    return float(value) if isinstance(value, str) else value
