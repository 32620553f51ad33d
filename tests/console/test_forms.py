"""What the forms do, sent as the pages themselves would send them."""

import json
import re

import pytest

from gateway.console import downloads, pages
from tests.console.visitor import HOSTILE, PASSWORD, VENDOR_KEY
from tests.support import Error, Raw

ADMIN = "/console/admin"


def _path(page):
    return page.form("/settings")[0].removesuffix("/settings")


def _shown_once(page):
    return re.search(r"<pre>(.*?)</pre>", page.html, re.S)[1]


def test_a_provider_is_added_tested_and_its_models_ticked(world, vendor):
    keys = " 'first-key-0123456789-aaaa'\r\n\r\nBearer second-key-0123456789-bbbb\r\n"
    page = world.admin.send(f"{ADMIN}/providers/new", "/new", name="relay", base_url=f" {vendor.url()}/ ", keys=keys)
    assert "...aaaa" in page.text and "...bbbb" in page.text and "first-key" not in page.html
    vendor.reply(Raw({"data": [{"id": "one"}, {"id": "two"}, {"id": HOSTILE}]}))
    listed = world.admin.send(page, "/list")
    assert HOSTILE in listed.text and "<script>alert" not in listed.html
    assert "No price" in world.admin.send(listed, "/import", models=["one"]).text
    assert world.gateway.json("route", "one")["provider"] == "relay"
    vendor.reply(Error(401, f"{HOSTILE} first-key-0123456789-aaaa"))
    tested = world.admin.send(page, "/test")
    assert re.search(r"aaaa Failed .* HTTP 401.*bbbb OK", tested.text) and HOSTILE in tested.text
    assert "first-key" not in tested.html and "<script>alert" not in tested.html


def test_saving_a_form_as_it_stands_changes_nothing(world):
    flags = "--flag=thinking=[]", "--flag=inputs=image,pdf", "--flag=top_k=off", "--flag=reasoning_field=none"
    rules = "--long-context=200k input=6 output=22.5", "--service-tiers=priority=2"
    world.run("model", "set", world.model, *flags, *rules, "--context-window=200k")
    world.run("provider", "set", HOSTILE, *flags, "--idle-timeout=7.5", "--header=X-Own: secret", "--input-price=1")
    limits = "--daily-spend=2.5", "--models=a*,b", "--expires=2099-01-01", "--requests-per-minute=60"
    name = world.user(None, *limits)[0]
    world.run("key", "add", name, *limits)
    user, key = world.gateway.json("user", "show", name), world.gateway.json("key", "list", name)[0]

    def shown():
        commands = ("model", "show", world.model), ("provider", "show", HOSTILE), ("payment", "show", "epay")
        return [world.gateway.json(*args) for args in (*commands, ("user", "show", name), ("key", "list", name))]

    before = shown()
    for page, ending in (
        ("/models/1", "/targets/1"),
        ("/models/1", "/settings"),
        ("/providers/1", "/settings"),
        ("/settings/payments", "/epay"),
        (f"/users/{user['id']}", "/settings"),
        (f"/keys/{key['id']}", "/settings"),
    ):
        assert "Saved." in world.admin.send(ADMIN + page, ending).text, page
    assert shown() == before


def test_a_model_gets_prices_a_fallback_and_an_alias(world):
    fields = {"name": " priced ", "input_price": "$1,000", "output_price": " 2 ", "context_window": "128k"}
    page = world.admin.send(f"{ADMIN}/models/new", "/new", **fields, flags="top_k=off\r\nprefill=off")
    assert "is the name of" in page.text
    page = world.admin.send(page, "/targets", upstream_model="spare")
    first = next(action for action, _ in page.forms if re.search(r"/targets/\d+$", action))
    world.admin.send(page, first, flags="prefill=off")
    world.admin.send(f"{ADMIN}/models/new", "/alias", name="short", alias_of="priced")
    route = world.gateway.json("route", "short")
    assert (route["prices"]["input"], route["context_window"], route["fallbacks"][0]["model"]) == (
        "1000",
        128000,
        "spare",
    )
    assert world.gateway.json("model", "show", "priced")["targets"][0]["flags"].keys() == {"context_window", "prefill"}


def test_a_refused_form_names_the_cause_and_keeps_what_was_typed_but_no_secret(world):
    page = world.admin.send(f"{ADMIN}/providers/new", "/new", name="kept", base_url="no url", keys=VENDOR_KEY)
    assert page.status == 400 and "must begin with http" in page.problem
    assert (page.form("/new")[1]["name"], VENDOR_KEY in page.html) == ("kept", False)


def test_credit_is_added_once_for_each_form(world):
    page = world.admin.send(f"{ADMIN}/users", "/new", name="payer", password=PASSWORD, credit="$1")
    for _ in range(2):
        world.admin.send(page, "/credit", amount=" $1,000 ")
    assert (
        "more than the balance" in world.admin.send(_path(page), "/credit", amount="2000", direction="remove").problem
    )
    assert world.gateway.json("user", "show", "payer")["balance"] == "1001"
    assert "$1,001.00" in world.visitor().sign_in("payer").text


def test_an_administrator_cannot_lock_themselves_out(world):
    own = f"{ADMIN}/users/{world.gateway.json('user', 'show', 'owner')['id']}"
    for ending, changes in (("/settings", {"is_admin": None}), ("/settings", {"enabled": None}), ("/remove", {})):
        assert "yourself" in world.admin.send(own, ending, **changes).problem


def test_a_key_is_shown_once_works_and_is_revoked(world):
    _, customer = world.user(None, "--credit", "1")
    made = customer.send("/console/keys", "/new", name="laptop", daily_spend="$0.50")
    key = _shown_once(made)
    assert key not in customer.get("/console/keys").html and "$0.50" in made.text
    assert world.call(key, world.model).status_code == 200
    customer.send("/console/keys", "/revoke")
    assert world.call(key, world.model).status_code == 401


def test_a_filter_that_names_no_user_is_refused_in_place(world):
    for area in ("keys", "orders", "requests"):
        page = world.admin.get(f"{ADMIN}/{area}?user=nobdy")
        assert "no user named" in page.problem and 'value="nobdy"' in page.html, area


def test_the_bill_is_itemised_and_outlives_the_log(world):
    lines = "Input 1,000 × $3.00 $0.003 Output 200 × $15.00 $0.003 Charged $0.006"
    path = f"/console/requests/{world.ids['request_id']}"
    assert lines in world.customer.get(path).text
    world.gateway.sql("DELETE FROM request_log WHERE id = ?", world.ids["request_id"])
    assert lines in world.customer.get(path).text


def test_the_log_and_its_export_page_through_every_request(world, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    monkeypatch.setattr(downloads, "BATCH", 2)
    name, customer = world.user(None, "--credit", "1")
    key = world.run("key", "add", name)
    sent = [world.call(key, world.model).headers["X-Request-Id"] for _ in range(5)][::-1]
    seen, links = [], ["/console/requests?outcome=ok"]
    while links:
        page = customer.get(links[0].replace("&amp;", "&"))
        seen += re.findall(r"/requests/(req_\w+)", page.html)
        links = re.findall(r'href="([^"]*outcome=ok[^"]*)">Next<', page.html)
    assert seen == sent == re.findall(r"req_\w+", customer.get("/console/requests.csv").html)
    assert "No request fits" in customer.get("/console/requests?outcome=failed").text
    assert "YYYY-MM-DD" in customer.get("/console/requests?since=soon").problem


def test_a_payment_whose_notice_is_lost_is_found_and_can_be_taken_back(world):
    name, customer = world.user()
    page = customer.send("/console/top-up", "/order", amount="$10", via="epay:wxpay")
    assert "Pay 72.00 CNY" in page.text
    receipt = world.epay.pay(next(given["href"] for _, given in page.tags if "submit.php" in given.get("href", "")))
    assert "$10.00 was added" in customer.send(page, "/check").text
    found = world.admin.get(f"{ADMIN}/orders?search={receipt['trade_no']}")
    world.admin.send(found, "/refund", amount="4")
    assert world.gateway.json("user", "show", name)["balance"] == "6"


def test_a_code_is_made_and_redeemed_once(world):
    first, second = _shown_once(world.admin.send(f"{ADMIN}/codes", "/new", amount="$5", count="2")).split()
    _, customer = world.user()
    assert "$5.00 was added" in customer.send("/console/top-up", "/code", code=first).text
    assert "has been used" in customer.send("/console/top-up", "/code", code=first).problem
    world.admin.send(f"{ADMIN}/codes", "/revoke")
    assert "revoked" in customer.send("/console/top-up", "/code", code=second).problem


def test_stripe_alerts_prices_and_the_token_are_set_without_a_terminal(world, vendor):
    settings = f"{ADMIN}/settings"
    world.admin.send(f"{settings}/payments", "/stripe", key="sk_test_made_up", webhook_secret="whsec_made_up")
    assert "Card (Stripe)" in world.customer.get("/console/top-up").text
    page = world.admin.send(f"{settings}/alerts", "/set", url=f"{vendor.origin}/hook", low_balance="$2")
    vendor.reply(Raw({}))
    assert "took the test" in world.admin.send(page, "/test").text and vendor.last.path == "/hook"
    world.admin.send(f"{settings}/pricing", "/markup", percent="20 %")
    world.admin.send(f"{settings}/pricing", "/groups/set?group_id=1", multiplier="0.5")
    assert world.run("price", "markup") == "20%"
    world.run("model", "add", "listed", "--provider", HOSTILE, "--input-price=3", "--output-price=15")
    assert "listed – $1.50 $7.50" in world.customer.get("/console/prices").text
    token = _shown_once(world.admin.send(settings, "/token"))
    assert world.app.test_client().get("/admin/catalog", headers={"x-api-key": token}).status_code == 200
    assert "Every balance" in world.admin.send(settings, "/verify").text


def test_the_catalog_is_refreshed_from_a_url_but_never_from_a_file(world, vendor, tmp_path):
    catalog = {"maker": {"name": "Maker", "npm": "@ai-sdk/openai-compatible", "models": {"m": {"id": "m"}}}}
    (tmp_path / "api.json").write_text(json.dumps(catalog))
    assert "http" in world.admin.send(f"{ADMIN}/routing", "/catalog", source=str(tmp_path / "api.json")).problem
    vendor.reply(Raw(catalog))
    assert "up to date" in world.admin.send(f"{ADMIN}/routing", "/catalog", source=f"{vendor.origin}/api.json").text
    world.admin.send(f"{ADMIN}/providers/1", "/settings", catalog_pin="Maker")
    assert "maker Pinned" in world.admin.get(f"{ADMIN}/routing").text


def test_the_audit_trail_has_commands_and_forms_but_no_secret(world):
    secrets = "--key=key-secret", "--header=X-Own: header-secret", "--proxy=http://me:proxy-secret@127.0.0.1:9"
    world.run("provider", "add", "audited", "--base-url=http://127.0.0.1:9", *secrets, "--input-price=7")
    world.run("key", "set", world.key, "--enable")
    world.run("user", "list")
    world.run("price", "markup")
    world.admin.send(f"{ADMIN}/users", "/new", name="audited", password="password-secret", credit="3")
    trail = world.gateway.sql("SELECT actor, action, subject, detail FROM audit_events ORDER BY id")
    assert [event[:2] for event in trail[-3:]] == [
        ("command line", "provider add"),
        ("command line", "key set"),
        ("owner", "user add"),
    ]
    assert "input_price=7" in trail[-3][3] and "credit=3" in trail[-1][3]
    assert not re.search(f"-secret|secret-|sk-gw|made_up|{PASSWORD}|{world.epay.key}", str(trail))
    world.admin.send(f"{ADMIN}/users/{world.gateway.json('user', 'show', 'audited')['id']}", "/settings", enabled=None)
    assert "enabled: on → off" in world.admin.get(f"{ADMIN}/audit?search=audited").text
    assert "provider add audited" in world.admin.get(f"{ADMIN}/audit?search=AUDITED").text


@pytest.mark.heavy
def test_junk_in_any_field_of_any_form_is_never_a_server_error(world):
    # These buttons have no field, end what the next form needs, or call out.
    skipped = ("/remove", "/revoke", "/sign-out", "/catalog", "/test", "/list", "/probe", "/stripe", "/1/password")
    forms = {
        (visitor, action): fields
        for path in world.pages()
        for visitor in [world.admin if "/admin" in path else world.customer]
        for action, fields in visitor.get(path).forms
        if not action.endswith(skipped)
    }
    assert len(forms) > 30
    for (visitor, action), fields in forms.items():
        token = visitor.token
        filled = {name: value or ("1" if name in ("name", "amount") else "") for name, value in fields.items()}
        for name in fields.keys() - {"csrf_token", "password"}:
            for junk in ("\x00nan", "9" * 30):
                reply = visitor.client.post(action, data=filled | {name: junk, "csrf_token": token})
                assert reply.status_code in (200, 303, 400, 429), (action, name, junk)
