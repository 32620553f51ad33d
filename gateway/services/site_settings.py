"""The whole site's settings: its name and notice, sign-up, the public price list, time zone, currency and markup."""

import re
from typing import TypedDict

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.accounts import login
from gateway.base import inputs, parsing, time_zones
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import money
from gateway.protocol import wire
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.store import options, site_zone
from gateway.usage import zone_change

NAME_OPTION, NOTICE_OPTION, MARKUP_OPTION = "site_name", "site_notice", "markup"
PUBLIC_PRICES_OPTION, CURRENCY_OPTION = "public_prices", "display_currency"
MAX_NOTICE = 2000


class SiteSettings(TypedDict):
    site_name: str
    notice: str
    sign_up: str
    public_prices: bool
    time_zone: str  # blank if none was chosen: days are then those of UTC, and pages show the visitor's own time
    currency: str  # shown beside dollars; blank for none
    currency_rate: str  # how much of it one dollar is


class SiteChange(Struct, frozen=True, kw_only=True):
    site_name: str | UnsetType = UNSET
    notice: str | UnsetType = UNSET
    sign_up: str | UnsetType = UNSET
    public_prices: bool | UnsetType = UNSET
    time_zone: str | UnsetType = UNSET
    currency: str | UnsetType = UNSET
    currency_rate: str | UnsetType = UNSET


def site_name() -> str:
    return options.get(NAME_OPTION) or "LLM Gateway"


def current() -> SiteSettings:
    currency, rate = options.get(CURRENCY_OPTION, ("", ""))
    return {
        "site_name": site_name(),
        "notice": options.get(NOTICE_OPTION, ""),
        "sign_up": login.sign_up_mode(),
        "public_prices": options.get(PUBLIC_PRICES_OPTION, False),
        "time_zone": site_zone.name(),
        "currency": currency,
        "currency_rate": rate,
    }


def update(actor: Actor, change: SiteChange) -> None:
    zone = change.time_zone
    if zone is not UNSET:  # before the write, since it may read the list of zones from the disk
        zone = "" if parsing.is_blank(zone) else time_zones.parse(zone)

    def job() -> None:
        before = current()
        if change.site_name is not UNSET:
            options.put(NAME_OPTION, inputs.name(change.site_name))
        if change.notice is not UNSET:
            options.put(NOTICE_OPTION, _checked_notice(change.notice))
        if change.sign_up is not UNSET:
            options.put(login.SIGN_UP_OPTION, inputs.choice(change.sign_up, login.SIGN_UP_MODES, term("sign-up mode")))
        if change.public_prices is not UNSET:
            options.put(PUBLIC_PRICES_OPTION, change.public_prices)
        if change.currency is not UNSET or change.currency_rate is not UNSET:
            options.put(CURRENCY_OPTION, _checked_currency(change, before))
        if zone is not UNSET and zone != before["time_zone"]:
            options.put(site_zone.OPTION, zone)
            zone_change.apply(site_zone.get())
        actors.record(actor, "settings set", "", actors.differences(before, current()))

    store.write(job)


def set_markup(actor: Actor, millionths: int) -> None:
    """Set the markup over the catalog's prices, in millionths of a percent."""
    percent = money.show_factor(millionths)

    def job() -> None:
        options.put(MARKUP_OPTION, percent)
        actors.record(actor, "price markup", "", {"percent": percent})

    store.write(job)


def _checked_notice(text: str) -> str:
    notice = wire.storable(text.strip())
    if len(notice) > MAX_NOTICE:
        raise InputError("The notice can have at most {most} characters.", code="notice_too_long", most=MAX_NOTICE)
    return notice


def _checked_currency(change: SiteChange, before: SiteSettings) -> tuple[str, str]:
    """The display currency and its rate. One currency's rate is never kept for another."""
    typed = before["currency"] if change.currency is UNSET else change.currency
    code = inputs.plain(typed).upper().replace("RMB", "CNY")
    if parsing.is_blank(code) or code == "USD":
        if change.currency_rate and not before["currency"]:
            raise InputError("Choose a currency for this rate.", code="rate_without_currency")
        return "", ""
    if not re.fullmatch("[A-Z]{3}", code):
        raise InputError("A currency is a code of three letters, such as CNY or EUR.", code="bad_display_currency")
    kept = before["currency_rate"] if code == before["currency"] else ""
    text = kept if change.currency_rate is UNSET else change.currency_rate
    if not (rate := text.strip() and money.parse_factor(text, term("exchange rate"), 10**7)):
        raise InputError("Give the rate: how many {currency} one dollar is.", code="display_rate_needed", currency=code)
    return code, money.show_factor(rate)
