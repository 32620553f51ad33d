"""Filters and helpers for the templates."""

import hashlib
import secrets
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from decimal import ROUND_DOWN, Decimal
from pathlib import Path

from babel.dates import get_day_names
from babel.numbers import get_currency_symbol
from flask import Flask, current_app, g, request, url_for
from markupsafe import Markup

from gateway.base import parsing, time_zones
from gateway.billing import money
from gateway.billing.pricing import time_prices, units
from gateway.console import edits, labels, language, pages, standing
from gateway.console.edits import begin_form, typed
from gateway.services import site_settings

THEMES = ("auto", "light", "dark")
NOTHING = "–"


def install(app: Flask) -> None:
    app.extensions["static_versions"] = _static_versions(Path(__file__).with_name("static"))
    environment = app.jinja_env
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.policies["ext.i18n.trimmed"] = True
    environment.filters.update(
        {f.__name__: f for f in (dollars, rounded, converted, count, compact, percent, duration, moment, site_time)},
        weekly_hours=weekly_hours,
        translate=language.translate,
        explain=language.explain,
    )
    environment.globals.update(
        {
            f.__name__: f
            for f in (static, theme, site, site_name, zone_name, begin_form, typed, pages.here, pages.this_page)
        },
        account_state=standing.account_state,
        end_form=edits.end_form,
        language=language.chosen,
        word=labels.word,
        unit_name=labels.unit_name,
        unit_price=labels.unit_price,
        is_unit=units.is_unit,
        labelled=labels.labelled,
        once=lambda: secrets.token_hex(12),
    )
    for name in ("ui", "parts"):
        environment.globals[name] = environment.get_template(f"{name}.html").module


def site() -> site_settings.SiteSettings:
    """The site's settings, read once for a page."""
    if "site" not in g:
        g.site = site_settings.current()
    return g.site


def site_name() -> str:
    return site()["site_name"]


def zone_name() -> str:
    return site()["time_zone"] or "UTC"


def dollars(amount: str | int | None) -> str:
    """Money with every digit, so that a bill adds up. Takes nano-dollars, or the decimal text that reports give."""
    if amount is None:
        return NOTHING
    value = _decimal(amount)
    places = max(2, -int(value.normalize().as_tuple().exponent))
    return f"{'-' if value < 0 else ''}${abs(value):,.{places}f}"


def rounded(amount: str | int | None) -> str:
    """For totals: cents, or more places where cents would hide the amount. Cut, so that no balance is overstated."""
    if amount is None:
        return NOTHING
    value = _decimal(amount)
    step = "0.01" if abs(value) >= 1 else "0.0001" if abs(value) >= Decimal("0.01") else "0.000001"
    return dollars(str(value.quantize(Decimal(step), ROUND_DOWN) or value))


def converted(amount: str | int | None) -> str:
    """Dollars in the display currency, to go beside them. Nothing if the site has none."""
    if amount is None or not site()["currency"] or not (value := _decimal(amount) * Decimal(site()["currency_rate"])):
        return ""
    places = max(2, 2 - value.adjusted())  # three digits of a small amount
    whole, _, fraction = f"{abs(value):,.{places}f}".partition(".")
    symbol = get_currency_symbol(site()["currency"], language.chosen())
    text = f"{symbol}{' ' if symbol[-1].isalpha() else ''}{whole}.{fraction.rstrip('0'):0<2}"
    return Markup(' <small class="converted">≈ {}{}</small>').format("-" if value < 0 else "", text)


def count(number: int | None) -> str:
    return NOTHING if number is None else f"{number:,}"


def compact(number: int | None) -> str:
    for size, unit in ((10**9, "B"), (10**6, "M"), (10**3, "K")):
        if number and number >= size:
            return f"{number / size:.1f}".removesuffix(".0") + unit
    return count(number)


def percent(share: float | None) -> str:
    return NOTHING if share is None else f"{share:.1%}"


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return NOTHING
    return f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"


def moment(when: str | float | None) -> str:
    """A time in the site's zone. If it has none, the script rewrites the time in the visitor's own."""
    if not when:
        return NOTHING
    at = datetime.fromisoformat(when) if isinstance(when, str) else datetime.fromtimestamp(when, UTC)
    if zone := site()["time_zone"]:
        html = Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}" title="{2}">{1:%Y-%m-%d %H:%M:%S}</time>')
        return html.format(at, at.astimezone(_zone()), zone)
    return Markup('<time datetime="{0:%Y-%m-%dT%H:%M:%SZ}">{0:%Y-%m-%d %H:%M:%S} UTC</time>').format(at)


def site_time(when: str | None) -> str | None:
    """A report's time with the site's offset, for a form's field."""
    return when and parsing.timestamp(parsing.moment(when), _zone())


def weekly_hours(hours: str) -> str:
    """A time price's hours by the site's clock. They name its offset, so they stay true when the clocks change."""
    [period], offset = time_prices.parse(f"{hours}=1"), datetime.now(_zone()).utcoffset() or timedelta()
    names = get_day_names("abbreviated", locale=language.chosen())
    shown = time_prices.hours(
        time_prices.shifted(period, offset // timedelta(minutes=1)), [names[day] for day in range(7)]
    )
    return f"{shown} {timezone(offset)}"


def static(name: str) -> str:
    return url_for("static", filename=name, v=current_app.extensions["static_versions"][name])


def theme() -> str:
    return next((name for name in THEMES if name == request.cookies.get("theme")), "auto")


def _zone() -> tzinfo:
    return time_zones.load(site()["time_zone"])


def _decimal(amount: str | int) -> Decimal:
    return Decimal(amount if isinstance(amount, str) else money.show(amount))


def _static_versions(folder: Path) -> dict[str, str]:
    """A digest of each static file, for its URL, so that a browser may keep the file until it changes."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()[:10] for path in files}
