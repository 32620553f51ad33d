"""The front page and the public price list. Anyone can ask for them, so the list is worked out only once."""

from dataclasses import dataclass, field

from flask import Blueprint, get_template_attribute
from werkzeug.exceptions import NotFound

from gateway.accounts import login
from gateway.console import display, language, pages
from gateway.routing import price_list
from gateway.routing.price_list import PriceListRow
from gateway.routing.table import RoutingTable
from gateway.store import local

routes = Blueprint("front", __name__)


@dataclass
class _Offer:
    """The priced models of one configuration, and the HTML of each in every way in which it has been shown."""

    table: RoutingTable | None = None
    rows: list[PriceListRow] = field(default_factory=list)
    cells: dict[tuple[str, ...], str] = field(default_factory=dict)

    def cells_of(self, row: PriceListRow) -> str:
        site = display.site()
        key = (language.chosen(), site["currency"], site["currency_rate"], site["time_zone"], row["model"])
        if key not in self.cells:
            self.cells[key] = get_template_attribute("price_table.html", "cells")(row)
        return self.cells[key]


@dataclass
class _Latest:
    offer: _Offer = field(default_factory=_Offer)


@routes.get("/")
def index() -> str:
    return pages.render("front.html", may_sign_up=login.sign_up_mode() != "closed")


@routes.get("/prices")
def prices() -> str:
    if not display.site()["public_prices"]:
        raise NotFound
    offer = _offer()
    page = pages.numbered(matching(offer.rows))
    return pages.render("front_prices.html", page=page, cells_of=offer.cells_of)


def matching(rows: list[PriceListRow]) -> list[PriceListRow]:
    """The models whose names have every word of the visitor's search."""
    words = pages.argument("search").casefold().split()
    return [row for row in rows if all(word in row["model"].casefold() for word in words)]


def _offer() -> _Offer:
    latest, table = local.instance(_Latest), pages.routing_table()
    if latest.offer.table is not table:
        latest.offer = _Offer(table, [row for row in price_list.price_list() if row["prices"]])
    return latest.offer
