"""The front page and the public price list. Anyone can ask for them, so the list is worked out only once."""

from dataclasses import dataclass, field

from flask import Blueprint, get_template_attribute
from werkzeug.exceptions import NotFound

from gateway.accounts import login
from gateway.accounts.group_access import UNGROUPED, Groups
from gateway.console import display, group_choices, language, pages
from gateway.routing import price_list
from gateway.routing.price_list import PriceListRow
from gateway.routing.table import RoutingTable

routes = Blueprint("front", __name__)


@dataclass
class _Offer:
    """The priced models of one group, and the HTML of each in every way in which it has been shown."""

    rows: list[PriceListRow]
    cells: dict[tuple[str, ...], str] = field(default_factory=dict)

    def cells_of(self, row: PriceListRow) -> str:
        site = display.site()
        key = (language.chosen(), site["currency"], site["currency_rate"], site["time_zone"], row["model"])
        if key not in self.cells:
            self.cells[key] = get_template_attribute("price_table.html", "cells")(row)
        return self.cells[key]


@dataclass
class _Shop:
    """What one configuration offers someone who signs up: the default group, and those that it allows."""

    choices: group_choices.Choices = field(default_factory=lambda: Groups().choices(None))
    offers: dict[str | None, _Offer] = field(default_factory=dict)

    def offer(self, group: str | None) -> _Offer:
        if group not in self.offers:
            self.offers[group] = _Offer(price_list.rows_in(self.choices[group] if group else UNGROUPED))
        return self.offers[group]


@routes.get("/")
def index() -> str:
    return pages.render("front.html", may_sign_up=login.sign_up_mode() != "closed")


@routes.get("/prices")
def prices() -> str:
    if not display.site()["public_prices"]:
        raise NotFound
    shop = pages.routing_table().derived(_shop)
    group = group_choices.asked(shop.choices)
    offer, groups = shop.offer(group), group_choices.options(shop.choices)
    page = pages.numbered(matching(offer.rows))
    return pages.render("front_prices.html", page=page, cells_of=offer.cells_of, group=group, groups=groups)


def matching(rows: list[PriceListRow]) -> list[PriceListRow]:
    """The models whose names have every word of the visitor's search."""
    words = pages.argument("search").casefold().split()
    return [row for row in rows if all(word in row["model"].casefold() for word in words)]


def _shop(_table: RoutingTable) -> _Shop:
    return _Shop()
