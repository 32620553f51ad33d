"""A form does only what its user saw and meant, however old it is and however often it is sent."""

import pytest

from tests.console.visitor import HOSTILE, PASSWORD
from tests.support import Gateway

ADMIN = "/console/admin"
PAYMENTS = f"{ADMIN}/settings/payments"


def _user_page(world, name):
    return world.admin.get(f"{ADMIN}/users/{world.gateway.json('user', 'show', name)['id']}")


def _balance(world, name):
    return world.gateway.json("user", "show", name)["balance"]


def test_saving_a_limit_leaves_alone_what_another_administrator_changed(world):
    name = world.user(None, "--monthly-spend=9")[0]
    page = _user_page(world, name)
    world.run("user", "set", name, "--disable", "--unlimited", "--monthly-spend=3", "--group", HOSTILE, "--rename=anew")
    world.admin.send(page, "/settings", daily_spend="5")
    user = world.gateway.json("user", "show", "anew")
    assert (user["enabled"], user["unlimited"], user["group"]) == (False, True, HOSTILE)
    assert user["limits"] == {"daily_spend": "5", "monthly_spend": "3"}


def test_a_refused_form_still_knows_what_its_user_first_saw(world):
    name = world.user()[0]
    page = _user_page(world, name)
    world.run("user", "set", name, "--disable")
    refused = world.admin.send(page, "/settings", daily_spend="lots", total_spend="7")
    world.admin.send(refused, "/settings", daily_spend="5")
    user = world.gateway.json("user", "show", name)
    assert (user["enabled"], user["limits"]) == (False, {"daily_spend": "5", "total_spend": "7"})


def test_another_currency_needs_a_rate_and_a_rate_keeps_its_currency(world):
    def stripe():
        return tuple(world.gateway.json("payment", "show", "stripe")[name] for name in ("currency", "rate"))

    in_dollars = world.admin.send(PAYMENTS, "/stripe", key="sk_test_made_up")
    refused = world.admin.send(in_dollars, "/stripe", currency="CNY")
    assert "Give a rate too" in refused.problem and stripe() == ("usd", "1")
    in_yuan = world.admin.send(refused, "/stripe", rate="7.2")
    assert stripe() == ("cny", "7.2")
    assert "Give a rate too" in world.admin.send(in_yuan, "/stripe", currency="EUR").problem
    world.admin.send(in_dollars, "/stripe", rate="1.1")
    assert stripe() == ("usd", "1.1")


def test_a_refund_that_is_sent_again_is_taken_once(world):
    name = world.user()[0]
    world.run("order", "add", name, "10", "--via", "epay")
    order = world.gateway.json("order", "list")[0]["id"]
    world.run("order", "mark-paid", order)
    page = world.admin.get(f"{ADMIN}/orders/{order}")
    first, again = (world.admin.send(page, "/refund", amount="5") for _ in range(2))
    assert "is taken back" in first.text and "nothing more was done" in again.text and _balance(world, name) == "5"
    world.admin.send(again, "/refund", amount="1")
    assert _balance(world, name) == "4"


@pytest.mark.parametrize(
    ("path", "ending", "fields"),
    [
        ("/console/top-up", "/order", {"amount": "3"}),
        ("/console/keys", "/new", {}),
        (f"{ADMIN}/codes", "/new", {"amount": "5"}),
        (f"{ADMIN}/users", "/new", {"name": "twice", "credit": "5"}),
        (f"{ADMIN}/users/2", "/credit", {"amount": "5"}),
    ],
)
def test_a_form_that_makes_something_is_carried_out_once(world, path, ending, fields):
    page, before = world.admin.get(path), world.state()
    assert world.admin.send(page, ending, **fields).status == 200
    after = world.state()
    assert "nothing more was done" in world.admin.send(page, ending, **fields).text
    assert before != after == world.state()


def test_the_page_of_something_removed_does_not_act_on_its_successor(world):
    def add(name):
        world.run("user", "add", name)
        world.run("key", "add", name)
        world.run("provider", "add", name, "--base-url", world.vendor.url(), "--key", name)
        world.run("model", "add", name, "--provider", name)

    add("first")
    tables = {"users": "users", "keys": "api_keys", "providers": "providers", "models": "mappings"}
    old = [
        world.admin.get(f"{ADMIN}/{area}/{world.gateway.sql(f'SELECT MAX(id) FROM {table}')[0][0]}")
        for area, table in tables.items()
    ]
    for kind in ("user", "model", "provider"):
        world.run(kind, "remove", "first")
    add("second")
    before = world.state()
    forms = [(action, fields) for page in old for action, fields in page.forms if action.startswith(ADMIN)]
    assert len(forms) > 15
    for action, fields in forms:
        page = world.admin.post(action, fields | {"amount": "5"})
        assert (page.status, "may have been removed" in page.text) == (404, True), action
    assert world.state() == before


def test_an_id_is_not_reused_after_a_restore(tmp_path):
    first, second = Gateway(tmp_path / "first"), Gateway(tmp_path / "second")
    for name in ("stays", "goes"):
        first.run("user", "add", name)
    gone = first.json("user", "show", "goes")["id"]
    first.run("user", "remove", "goes")
    second.run("restore", first.run("backup"))
    second.run("user", "add", "next")
    assert second.json("user", "show", "next")["id"] > gone


def test_enabling_an_account_does_not_bring_its_logins_back(world):
    name, visitor = world.user()
    for switch in ("--disable", "--enable"):
        world.run("user", "set", name, switch)
    assert not visitor.signed_in
    visitor.sign_in(name, PASSWORD)
    assert visitor.signed_in


def test_only_the_operator_enables_a_key_that_the_operator_disabled(world):
    name, owner = world.user(None, "--credit", "1")
    key = world.run("key", "add", name)
    path = f"/console/keys/{world.gateway.json('key', 'show', key)['id']}"
    own_choice = owner.send(path, "/settings", enabled=None)
    world.run("key", "set", key, "--disable")
    assert "only the operator" in owner.send(own_choice, "/settings", enabled="on").problem
    assert "only the operator" in owner.send(path, "/settings", name="renamed").text
    assert world.call(key, world.model).status_code == 401
    world.run("key", "set", key, "--enable")
    owner.send(owner.send(path, "/settings", enabled=None), "/settings", enabled="on")
    assert world.call(key, world.model).status_code == 200
