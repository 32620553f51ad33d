"""The front page, the public price list, and the site's time zone and currency on pages."""

import re

import pytest

from gateway.routing import price_list
from tests.console.visitor import HOSTILE

SETTINGS = "/console/admin/settings"
MODEL = "<script>alert(1)</script> model"


@pytest.fixture(autouse=True)
def _as_installed(world):
    if not world.gateway.sql("SELECT 1 FROM mappings WHERE name = ?", MODEL):
        prices = "--input-price=3", "--output-price=15", "--upstream-cost=input=1.11 output=2.22"
        world.run("model", "add", MODEL, "--provider", HOSTILE, "--upstream-model=deepseek-v4-pro", *prices)
    world.run("site", "set", "--no-public-prices", "--time-zone=none", "--currency=none", "--sign-up=closed")


def _links(page):
    return {given.get("href") for tag, given in page.tags if tag == "a"}


def test_the_front_page_has_the_name_and_the_notice_and_offers_only_what_is_open(world):
    world.run("site", "set", "--name", "Acme AI", "--notice", HOSTILE)
    page = world.visitor().get("/", follow=False)
    assert page.status == 200 and "Acme AI" in page.text and HOSTILE in page.text and "<script>alert" not in page.html
    assert "Set-Cookie" not in page.headers and not {"/prices", "/console/sign-up"} & _links(page)
    assert world.visitor().get("/prices").status == 404
    world.admin.send(SETTINGS, "/site", mode="open", public_prices="on")
    assert {"/prices", "/console/sign-up", "/console"} <= _links(world.visitor().get("/"))


def test_a_client_with_a_wrong_base_url_still_gets_json(world):
    client = world.app.test_client()
    for reply in (client.post("/", json={}), client.get("/", headers={"Accept": "application/json"})):
        assert (reply.status_code, reply.is_json) == (404, True)


def test_the_language_chosen_on_the_front_page_holds_there_and_in_the_console(world):
    visitor = world.visitor()
    visitor.client.set_cookie("language", "en", path="/console")  # as an earlier release set it
    [switch] = [link for link in _links(visitor.get("/")) if "language=zh" in link]
    assert "进入控制台" in visitor.get(switch).text and "登录" in visitor.get("/console").text


def test_the_public_list_has_the_priced_models_and_nothing_of_the_operators(world):
    for name, *options in (("Cheap-Mini", "--input-price=1", "--output-price=2"), ("no-price-yet",)):
        world.run("model", "add", name, "--provider", HOSTILE, *options)
    world.run("site", "set", "--public-prices")
    stranger = world.visitor()
    page = stranger.get("/prices")
    assert MODEL in page.text and "$15.00" in page.text and "<script>alert" not in page.html
    assert not [secret for secret in ("no-price-yet", "deepseek", "1.11") if secret in page.html]
    found = stranger.get("/prices/?search=+MINI+cheap").text
    assert "Cheap-Mini" in found and MODEL not in found
    assert "No model has such a name." in stranger.get("/prices?search=%00absent&page=x").text
    world.run("model", "set", "Cheap-Mini", "--disable")
    assert "Cheap-Mini" not in stranger.get("/prices").text
    world.admin.send(SETTINGS, "/site", public_prices=None)
    assert stranger.get("/prices").status == 404


def test_the_public_list_is_worked_out_once_for_each_configuration(world, monkeypatch):
    world.run("site", "set", "--public-prices")
    made, real = [], price_list.rows_in
    monkeypatch.setattr(price_list, "rows_in", lambda *given, **more: made.append(1) or real(*given, **more))
    for number in range(6):
        assert world.visitor(("en", "zh")[number % 2]).get(f"/prices?search={number}").status == 200
    assert len(made) == 1
    world.run("site", "set", "--currency=EUR", "--currency-rate=0.9")
    assert "$15.00 ≈ €13.50" in world.visitor().get("/prices").text and len(made) == 2


def test_the_display_currency_stands_beside_dollars_and_changes_no_amount(world):
    paths = ("/overview", "/prices", "/account", "/top-up?charges=1", f"/requests/{world.ids['request_id']}")
    assert not [path for path in paths if "≈" in world.customer.get(f"/console{path}").text]
    assert not world.admin.send(SETTINGS, "/currency", currency=" rmb ", currency_rate="７.２").problem
    shown = ("$10.99 ≈ CN¥79.16", "$3.00 ≈ CN¥21.60", "$10.994 ≈ CN¥79.16", "-$0.006 ≈ -CN¥0.0432", "≈ CN¥0.0432")
    for path, amounts in zip(paths, shown, strict=True):
        assert amounts in world.customer.get(f"/console{path}").text, path
    assert world.gateway.json("user", "show", world.name)["balance"] == "10.994"


def test_another_currency_needs_a_rate_of_its_own(world):
    world.run("site", "set", "--currency=CNY", "--currency-rate=7.2")
    assert "how many JPY" in world.admin.send(SETTINGS, "/currency", currency="JPY").problem
    assert "how many CNY" in world.admin.send(SETTINGS, "/currency", currency_rate="0").problem
    assert "three letters" in world.admin.send(SETTINGS, "/currency", currency="yuan!").problem
    assert world.gateway.json("site", "show")["currency_rate"] == "7.2"
    world.admin.send(SETTINGS, "/currency", currency="")
    assert "Choose a currency" in world.admin.send(SETTINGS, "/currency", currency_rate="7").problem
    assert world.gateway.json("site", "show")["currency"] == ""


def test_rows_and_filters_are_in_the_sites_zone_once_it_has_one(world):
    path = f"/console/keys/{world.ids['key_id']}"
    world.run("key", "set", str(world.ids["key_id"]), "--expires", "2099-06-30T20:00Z")
    world.gateway.sql("UPDATE users SET created_at = 1801439970 WHERE name = ?", world.name)
    assert "2027-01-31 23:59:30 UTC" in world.customer.get("/console/account").text
    assert "such as Asia/Shanghai" in world.admin.send(SETTINGS, "/time-zone", time_zone="Mars").problem
    world.admin.send(SETTINGS, "/time-zone", time_zone="kolkata")
    assert re.search('title="Asia/Kolkata">2027-02-01 05:29:30<', world.customer.get("/console/account").html)
    assert "From (Asia/Kolkata)" in world.customer.get("/console/requests").text
    assert 'value="2099-07-01T01:30:00+05:30"' in world.customer.get(path).html
    assert world.gateway.json("site", "show")["time_zone"] == "Asia/Kolkata"


@pytest.mark.parametrize(
    ("zone", "language", "shown"),
    [
        ("none", "en", "Mon-Fri 16:30-24:00 UTC "),
        ("Asia/Shanghai", "zh", "周二-周六 00:30-08:00 UTC+08:00"),
        ("UTC-03:30", "en", "Mon-Fri 13:00-20:30 UTC-03:30"),
    ],
)
def test_time_prices_are_listed_by_the_sites_clock(world, zone, language, shown):
    world.run("model", "set", MODEL, "--time-prices=Mon-Fri 16:30-24:00=0.5")
    world.run("site", "set", "--public-prices", "--time-zone", zone)
    assert shown in world.visitor(language).get("/prices").text


def test_a_model_of_another_kind_is_listed_with_every_price_that_it_is_charged_by(world):
    prices = "--input-price=5", "--output-price=40", "--cache-read-price=1.25"
    world.run("model", "add", "painter", "--provider", HOSTILE, "--kind=image", *prices)
    world.run("site", "set", "--public-prices")
    assert re.findall(r"\$[\d.]+", world.visitor().get("/prices?search=painter").text) == ["$5.00", "$40.00", "$1.25"]
