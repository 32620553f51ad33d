"""What the forms do only in a browser: revealing a password, picking models, and fitting long names."""

import pytest

from tests.console.test_browser import Person, _claim, _first_link
from tests.console.visitor import PASSWORD

pytestmark = pytest.mark.heavy
LONG = "accounts/some-organisation/models/a-very-long-model-name-235b-a22b-instruct-2507-fp8"
_CUT = "[...document.querySelectorAll('td .ellipsis')].filter((name) => name.scrollWidth > name.clientWidth).length"


@pytest.mark.parametrize(("locale", "width"), [("en", 1600), ("en", 1280), ("zh-CN", 375)])
def test_passwords_pickers_and_changing_several_models(start_gateway, vendor, new_page, locale, width):
    gateway, operator = start_gateway(GATEWAY_WORKERS=1), Person(new_page, locale, width)
    page = operator.page
    gateway.run("provider", "add", "p1", "--base-url", vendor.url(), "--key", "k")
    for name in ("m1", "m2", LONG):
        gateway.run("model", "add", name, "--provider", "p1")

    page.goto(link := _first_link(gateway))
    operator.fill(password=PASSWORD)
    for shown_as in ("text", "password"):
        page.locator("[data-reveal]").click()
        assert page.locator("[name=password]").get_attribute("type") == shown_as
    _claim(operator, link)

    operator.go("Models")
    operator.sees("tbody", LONG)
    assert operator.on_phone or page.evaluate(_CUT) == 0
    for name in ("m1", "m2"):
        page.get_by_role("checkbox", name=name, exact=True).check()
    operator.press("Price or remove the ticked models…")
    operator.fill(input_price="1", output_price="2")
    operator.press("Set these prices")
    operator.sees("[role=status]", "2")
    assert [bool(row["targets"][0]["prices"]) for row in gateway.json("model", "list")] == [True, True, False]

    operator.go("API keys")
    page.locator("form details summary").first.click()
    page.locator("[name=pick_model]").select_option("m2")
    assert page.locator("[name=models]").input_value() == "m2"
    operator.press("Create the key")
    key = page.locator("#shown-once pre").first.inner_text()
    gateway.run("key", "add", "owner")

    operator.go("Connect")
    operator.sees("#client", "ANTHROPIC_MODEL=m1")
    page.locator("[data-fill]").fill(key)
    operator.sees("#client", "ANTHROPIC_MODEL=m2")
    operator.sees("#client", key)
    operator.go("Providers")
    operator.press("p1", "link")
    operator.go("Routing")
    operator.look()
