"""From the first start to an itemised bill, in Chromium, in each language and at each width, with no terminal.

With GATEWAY_TEST_SCREENSHOTS set to a folder, every page on the way is saved there.
"""

import itertools
import os
import re
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from gateway.console import language
from tests.console.sentences import english_in
from tests.console.visitor import PASSWORD, VENDOR_KEY
from tests.support import CHAT, MESSAGES, Raw, Turn, Usage, post
from tests.support.processors import Epay

pytestmark = pytest.mark.heavy
MODEL = "deepseek-v4-pro"
_OVERFLOW = (
    "Math.max(...[...document.querySelectorAll('html, .table')].map((box) => box.scrollWidth - box.clientWidth))"
)
_WORDS = """() => {
    const page = document.body.cloneNode(true);
    page.querySelectorAll("pre, code, textarea").forEach((node) => node.remove());
    return page.textContent;
}"""
_steps = itertools.count(1)


class Person:
    """Uses the pages by their English labels, whatever the language. Each page that it leaves must look right."""

    def __init__(self, new_page, locale, width, **options):
        self.page = new_page(locale=locale, viewport={"width": width, "height": 760}, **options)
        self.page.on("dialog", lambda dialog: dialog.accept())
        self.name, self.on_phone = f"{locale}-{width}", width < 860
        self.chinese = {one.id: one.string for one in language.catalog("pages") if one.id and locale != "en"}

    def says(self, english, **values):
        return self.chinese.get(english, english) % values

    def look(self):
        self.page.wait_for_load_state()
        if folder := os.environ.get("GATEWAY_TEST_SCREENSHOTS"):
            self.page.screenshot(path=Path(folder, f"{self.name}-{next(_steps):03}.png"), full_page=True)
        assert self.page.evaluate(_OVERFLOW) == 0, self.page.url
        assert not (self.chinese and english_in(self.page.evaluate(_WORDS))), self.page.url

    def press(self, label, role="button", within="body", **values):
        found = self.page.locator(within).get_by_role(role, name=self.says(label, **values), exact=True).first
        found.wait_for()
        self.look()
        found.click()

    def go(self, label):
        if self.on_phone:
            self.press("Menu")
        self.press(label, "link", "#menu")

    def fill(self, within="body", **values):
        for name, value in values.items():
            self.page.locator(within).locator(f"[name={name}]").first.fill(value)

    def sees(self, place, text):
        from playwright.sync_api import expect

        expect(self.page.locator(place).first).to_contain_text(self.chinese.get(text, text))

    def save(self, within="main"):
        with self.page.expect_navigation():
            self.press("Save", within=within)
        self.sees("[role=status]", "Saved.")


def _first_link(gateway):
    return gateway.url + re.search(r"/console/setup\S+", (gateway.data_dir / "first-start.txt").read_text())[0]


def _claim(operator, link):
    operator.page.goto(link)
    operator.fill(password=PASSWORD)
    operator.press("Create and sign in")
    operator.sees("h1", "Dashboard")


def _offer_a_model(operator, vendor):
    operator.press("Add a provider", "link")
    operator.fill(name="vendor", base_url="nowhere", keys=f"{VENDOR_KEY}\n")
    operator.press("Add the provider")
    operator.sees("[role=alert]", "http")
    operator.fill(base_url=vendor.url(CHAT))  # the key is still in its box
    operator.press("Add the provider")
    vendor.reply(Raw({"data": [{"id": MODEL}, {"id": "unwanted"}]}))
    operator.press("Choose models")
    operator.page.get_by_label(operator.says("Filter")).fill("DEEP")
    operator.page.get_by_label(operator.says("All that are shown")).check()
    operator.press("Add the ticked models")
    operator.press(MODEL, "link")
    operator.fill(input_price="$3", output_price="15", cache_read_price="0.30")
    operator.press("Save the target")
    operator.sees("[role=status]", "Saved.")
    operator.go("Providers")
    operator.press("vendor", "link")
    operator.press("Test the keys")
    operator.sees("#tested .badge", "OK")


def _open_the_shop(operator, epay):
    operator.go("Settings")
    operator.fill(site_name="Acme", notice="help@acme.example")
    operator.page.locator("[name=mode]").select_option("open")
    operator.page.locator("[name=public_prices]").check()
    operator.save()
    operator.fill(time_zone="shanghai")
    operator.save("#time-zone")
    operator.fill(currency="cny", currency_rate="7")
    operator.save("#currency")
    operator.press("Payments", "link")
    operator.fill("#epay", url=f"{epay.url}/shop", merchant=epay.merchant, key=epay.key, rate="7.2")
    operator.save("#epay")
    operator.press("Test the callback")
    operator.sees(
        "[role=status]", "The callback URL leads to this gateway from here, but no processor can reach that address."
    )


def _sign_up_and_pay(customer, gateway):
    customer.page.goto(gateway.url)
    customer.sees(".welcome", "help@acme.example")
    customer.press("Prices")
    customer.fill(search="V4 pro")
    customer.press("Search")
    customer.sees("#prices tbody", "¥105.00")
    customer.press("Acme", "link")
    customer.press("Create an account")
    customer.fill(name="小明", password=PASSWORD)
    customer.press("Create an account")
    customer.press("Add credit", "link")
    customer.press("$20")
    customer.press("Continue")
    customer.press("Pay %(price)s %(currency)s", price="144.00", currency="CNY")
    customer.page.get_by_role("button", name="Pay", exact=True).click()  # on the processor's own page
    customer.sees(".notice.good", "$20.00")


def _make_a_key(customer):
    customer.go("API keys")
    customer.press("Create the key")
    key = customer.page.locator("#shown-once pre").inner_text()
    customer.look()
    customer.page.locator("#shown-once form button").click()
    customer.sees("#client", f"ANTHROPIC_AUTH_TOKEN={key}")
    customer.press("curl")
    customer.sees("#client", re.compile(f"curl .*{key}", re.S))
    customer.go("API keys")
    customer.sees("tbody", key[-4:])
    assert key not in customer.page.content()
    return key


def _read_the_bill(customer):
    customer.go("Requests")
    customer.sees("tbody", MODEL)
    customer.look()
    customer.page.locator("tbody a").click()
    customer.sees("#bill tfoot", re.compile(r"\$0.0075.*¥0.0525"))
    lines = [" ".join(line.split()) for line in customer.page.locator("#bill tbody tr").all_inner_texts()]
    assert lines == [
        f"{customer.says('Input')} 1,000 × $3.00 $0.003",
        f"{customer.says('Cache read')} 5,000 × $0.30 $0.0015",
        f"{customer.says('Output')} 200 × $15.00 $0.003",
    ]
    shown = customer.page.locator("main time").first
    at = datetime.fromisoformat(shown.get_attribute("datetime"))
    assert shown.inner_text() == f"{at + timedelta(hours=8):%Y-%m-%d %H:%M:%S}"  # the site's clock, not the browser's


def _open_every_page(person):
    for label in person.page.locator("#menu .item").all_text_contents():
        person.go(label)
        person.page.locator("#menu [aria-current=page]", has_text=label).wait_for(state="attached")
    person.look()


@pytest.mark.parametrize("width", [375, 1280])
@pytest.mark.parametrize("locale", ["en", "zh-CN"])
def test_from_the_first_start_to_an_itemised_bill(start_gateway, vendor, new_page, locale, width):
    gateway, operator = start_gateway(), Person(new_page, locale, width)
    customer = Person(new_page, locale, width, color_scheme="dark", timezone_id="America/New_York")
    _claim(operator, link := _first_link(gateway))
    _offer_a_model(operator, vendor)
    with Epay() as epay:
        _open_the_shop(operator, epay)
        _sign_up_and_pay(customer, gateway)
    key = _make_a_key(customer)
    vendor.reply(Turn("Hello.", usage=Usage(1000, 200, cache_read=5000)))
    assert post(MESSAGES, gateway.url, key, MODEL).ok
    _read_the_bill(customer)

    operator.go("Dashboard")
    operator.sees(".stats", "$0.0075")
    operator.page.locator(".chart canvas").nth(5).wait_for()
    _open_every_page(operator)
    _open_every_page(customer)
    customer.go("API keys")
    customer.press("Revoke")
    customer.page.get_by_role("status").wait_for()
    assert post(MESSAGES, gateway.url, key, MODEL).status_code == 401

    assert [model["name"] for model in gateway.json("model", "list")] == [MODEL]
    assert gateway.json("user", "show", "小明")["balance"] == "19.9925"
    gateway.run("ledger", "verify")
    assert link.partition("=")[2] not in gateway.log() and "Traceback" not in gateway.log()


def test_a_language_chosen_on_the_front_page_holds_in_the_console(start_gateway, new_page):
    visitor = Person(new_page, "en", 375)
    visitor.page.goto(start_gateway(GATEWAY_WORKERS=1).url)
    visitor.press("简体中文", "link")
    visitor.press("登录")
    visitor.sees("article h1", "登录")


def test_secure_cookies_still_work_on_loopback(start_gateway, new_page):
    gateway = start_gateway(GATEWAY_PUBLIC_URL="https://gateway.example", GATEWAY_WORKERS=1)
    _claim(operator := Person(new_page, "en", 1280), _first_link(gateway))
    assert [cookie["secure"] for cookie in operator.page.context.cookies()] == [True]
