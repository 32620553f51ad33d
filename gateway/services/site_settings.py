"""The settings of the whole site: its name, its notice to customers, who may sign up, and the markup."""

from typing import TypedDict

from msgspec import UNSET, Struct, UnsetType

from gateway import store
from gateway.accounts import login
from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import term
from gateway.billing import money
from gateway.protocol import wire
from gateway.services import actors
from gateway.services.actors import Actor
from gateway.store import options

NAME_OPTION, NOTICE_OPTION, MARKUP_OPTION = "site_name", "site_notice", "markup"
MAX_NOTICE = 2000


class SiteSettings(TypedDict):
    site_name: str
    notice: str
    sign_up: str


class SiteChange(Struct, frozen=True, kw_only=True):
    site_name: str | UnsetType = UNSET
    notice: str | UnsetType = UNSET
    sign_up: str | UnsetType = UNSET


def site_name() -> str:
    return options.get(NAME_OPTION) or "LLM Gateway"


def current() -> SiteSettings:
    return {"site_name": site_name(), "notice": options.get(NOTICE_OPTION, ""), "sign_up": login.sign_up_mode()}


def update(actor: Actor, change: SiteChange) -> None:
    def job() -> None:
        before = current()
        if change.site_name is not UNSET:
            options.put(NAME_OPTION, inputs.name(change.site_name))
        if change.notice is not UNSET:
            options.put(NOTICE_OPTION, _checked_notice(change.notice))
        if change.sign_up is not UNSET:
            options.put(login.SIGN_UP_OPTION, inputs.choice(change.sign_up, login.SIGN_UP_MODES, term("sign-up mode")))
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
