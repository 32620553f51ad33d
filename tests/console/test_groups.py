"""Groups on the console's pages: the operator's forms, and the customer's choice."""

import re

import pytest

from tests.console.visitor import HOSTILE


@pytest.fixture
def shop(world, request):
    """A customer whose group allows `line` at a special multiplier, and does not allow `staff`."""
    line, own, staff = (f"{name} {request.node.name[-12:].strip('[]')}" for name in ("line", "own", "staff"))
    world.run("group", "add", line, "--multiplier", "2")
    world.run("group", "add", staff, "--multiplier", "0")
    world.run("group", "add", own, "--allows", f"{line}=1.5", "--models", "nothing")
    return *world.user(None, "--credit", "5", "--group", own), own, line, staff


def options(page):
    return [given["value"] for tag, given in page.tags if tag == "option"]


def test_the_operator_sets_a_group_up(world):
    for name in ("made", "other"):
        world.admin.send("/console/admin/settings/pricing", "/pricing/groups", name=name)
    made, other = (world.gateway.json("group", "show", name)["id"] for name in ("made", "other"))
    path = f"/console/admin/groups/{made}"

    def saved(page=path, **fields):
        assert not world.admin.send(page, "/settings", **fields).problem
        shown = world.gateway.json("group", "show", "made")
        return shown["providers"], shown["models"], shown["allows"]

    stale = world.admin.get(path)
    chosen = [HOSTILE], ["a*", "b"], {"other": "1.2"}
    assert saved(provider_1="on", models="a*, b", **{f"special_{other}": "1.2"}) == chosen
    assert saved(stale) == saved() == chosen
    assert saved(provider_1=None, **{f"special_{other}": ""}) == ([], ["a*", "b"], {"other": None})
    assert saved()[0] == []
    assert saved(all_providers="on", models="", **{f"allow_{other}": None}) == (None, None, {})
    saved(first_of="other")
    assert "cannot have its own" in world.admin.send(path, "/settings", multiplier="2").problem


def test_a_customer_chooses_a_group(world, shop):
    name, customer, own, line, staff = shop
    page = customer.get("/console/keys")
    assert {own, line} <= set(options(page))
    assert staff not in page.html
    assert "may not be in the group" in customer.send(page, "/keys/new", group=staff).problem
    assert "Only the operator" in customer.send(page, "/keys/new", key="a" * 48).problem
    made = customer.send(page, "/keys/new", group=line, addresses="127.0.0.1")
    key = re.search(r"sk-gw-\w{48}", made.html)[0]
    assert world.call(key, world.model).status_code == 200
    assert world.model in options(customer.send(made, "/connect/key"))
    [row] = world.gateway.json("key", "list", name)
    assert (row["group"], row["addresses"]) == (line, ["127.0.0.1"])

    path = f"/console/keys/{row['id']}"
    assert "may not be in the group" in customer.send(path, "/settings", group=staff).problem
    world.run("group", "set", own, "--allows", "none")
    assert "Group not allowed" in customer.send(path, "/settings", name="kept").text
    assert world.gateway.json("key", "show", key)["group"] == line
    assert "Group not allowed" not in customer.send(path, "/settings", group="", addresses="").text
    assert world.gateway.json("key", "show", key)["addresses"] is None


def test_a_refusal_does_not_tell_a_customer_whether_a_group_exists(world, shop):
    name, customer, _, line, staff = shop
    path = "/console/keys/{id}".format(**world.gateway.json("key", "show", world.run("key", "add", name)))
    for page, form in (("/console/keys", "/keys/new"), (path, "/settings")):
        answers = {typed: customer.send(page, form, group=typed) for typed in (staff, staff.upper(), "no such")}
        assert len({(got.status, got.problem.replace(typed, "")) for typed, got in answers.items()}) == 1
        assert not customer.send(page, form, group=f" {line.upper()} ").problem


@pytest.mark.parametrize(
    ("limit", "first", "second"),
    [
        ("addresses", "203.0.113.7", "0.0.0.0/0"),
        ("total_spend", "0", "9"),
        ("models", "a", "*"),
        ("expires", "1d", "9d"),
    ],
)
def test_a_customer_cannot_change_a_limit_that_the_operator_set(world, limit, first, second):
    name, customer = world.user()
    option = "--" + limit.replace("_", "-")
    key = world.run("key", "add", name, option, first)
    before = world.gateway.json("key", "show", key)
    path = f"/console/keys/{before['id']}"
    world.run("key", "set", key, "--name", before["name"])
    assert [given["name"] for tag, given in customer.get(path).tags if tag == "input" and "disabled" in given] == [
        limit
    ]
    for typed in (second, ""):
        assert "only the operator" in customer.send(path, "/settings", **{limit: typed}).problem
    refused = customer.send(path, "/settings", open_requests="many", **{limit: None})  # as a browser sends it
    assert refused.problem and refused.form("/settings")[1][limit] == customer.get(path).form("/settings")[1][limit]
    assert world.gateway.json("key", "show", key) == before

    for count in ("3", "4"):
        assert not customer.send(path, "/settings", open_requests=count).problem
    assert world.gateway.json("key", "show", key)["limits"] == before["limits"] | {"open_requests": 4}
    world.run("key", "set", key, option, "none")
    for typed in (first, second):
        assert not customer.send(path, "/settings", **{limit: typed}).problem
    world.run("key", "set", key, option, second)
    assert "only the operator" in customer.send(path, "/settings", **{limit: first}).problem


def test_prices_show_each_group_that_may_be_chosen(world, shop):
    _, customer, own, line, staff = shop
    world.run("group", "set", own, "--default")
    for visitor, path in ((customer, "/console/prices"), (world.visitor(), "/prices")):
        page = visitor.get(path)
        assert (f"{line} ×1.5" in page.text, world.model in page.text, staff in page.html) == (True, False, False)
        assert "$4.50" in visitor.get(f"{path}?group={line}").text
        assert visitor.get(f"{path}?group={staff}").status == 404
    assert customer.get("/console/connect").status == 200
    world.run("group", "set", own, "--no-default")
    assert "$3.00" in world.visitor().get("/prices").text


def test_connect_follows_the_group_of_a_link_from_prices(world, shop):
    name, customer, own, line, staff = shop
    prices = customer.get(f"/console/prices?group=+{line.upper()}")
    [link] = [given["href"] for tag, given in prices.tags if tag == "a" and "connect?" in given["href"]]
    world.run("key", "add", name)
    page = customer.get(link)
    assert (world.model in options(page), "First create a key" in page.text) == (True, True)
    assert customer.get(f"/console/keys?group={line}").form("/keys/new")[1]["group"] == line
    world.run("key", "add", name, "--group", line)
    world.run("key", "add", name, "--group", own)
    page = customer.get(link)
    assert (world.model in options(page), "First create a key" in page.text) == (True, False)
    assert "may use no chat model" in customer.get("/console/connect").text
    assert customer.get(f"/console/connect?group={staff}").status == 404


def test_connect_describes_the_model_at_the_keys_own_provider(world, vendor):
    for provider, window, verb in (("small", "32000", ["add"]), ("large", "64000", ["target", "add"])):
        world.run("provider", "add", provider, "--base-url", vendor.url(), "--key", "made-up-key")
        prices = "--input-price=1", "--output-price=1", "--context-window", window
        world.run("model", *verb, "twice", "--provider", provider, *prices)
        world.run("group", "add", provider, "--providers", provider)
    world.run("group", "set", "small", "--allows", "large")
    name, customer = world.user(None, "--group", "small")
    assert "32000" in customer.get("/console/connect?model=twice").text
    world.run("key", "add", name, "--group", "large")
    assert "64000" in customer.get("/console/connect?model=twice").text


def test_a_plans_group_adds_to_the_choices(world, shop):
    name, customer, own, line, staff = shop
    key = world.gateway.json("key", "show", world.run("key", "add", name, "--group", line))
    world.run("plan", "add", staff, "--price=5", "--days=30", "--allowance=5h=1", "--group", staff)
    world.run("plan", "grant", name, staff)
    page = customer.get(f"/console/keys/{key['id']}")
    assert options(page)[:4] == ["", staff, own, line]
    assert "Group not allowed" not in page.text
    assert "$4.50" in customer.get(f"/console/prices?group={line}").text
    assert world.model in options(customer.get("/console/connect"))


def test_the_operator_adopts_a_key(world):
    name, old = world.user(None, "--credit", "1")[0], "sk-" + "Adopted1" * 6
    assert not world.admin.send("/console/admin/keys", "/keys/new", user=name, key=old).problem
    assert world.call(old[3:], world.model).status_code == 200
    again = world.admin.send("/console/admin/keys", "/keys/new", user=name, key=old)
    assert "exists" in again.problem
    assert old not in again.html


def test_an_old_list_of_groups_undoes_no_change_and_spares_a_namesake(world):
    world.run("group", "add", "listed")
    old, query = world.admin.get("/console/admin/settings/pricing"), "?group_id={id}"
    query = query.format(**world.gateway.json("group", "show", "listed"))
    world.admin.send(old, f"/set{query}", multiplier="2")
    world.admin.send(old, f"/set{query}")
    assert world.gateway.json("group", "show", "listed")["multiplier"] == "2"
    world.run("group", "remove", "listed")
    world.run("group", "add", "listed", "--multiplier", "3")
    for form in ("/set", "/remove"):
        assert "may have been removed" in world.admin.send(old, form + query, multiplier="9").problem
    assert world.gateway.json("group", "show", "listed")["multiplier"] == "3"


def test_a_customer_is_told_of_a_key_whose_group_was_withdrawn(world, shop):
    name, customer, own, line, _ = shop
    world.run("key", "add", name, "--name", "laptop", "--group", line)
    assert "requests are refused" not in customer.get("/console/overview").text
    world.run("group", "set", own, "--allows", "none")
    assert "The key laptop is in a group that you may no longer use" in customer.get("/console/overview").text
    assert '<span class="badge warn">Group not allowed</span>' in customer.get("/console/keys").html


def test_the_default_group_counts_the_users_who_have_no_group(world):
    world.run("group", "add", "everyone", "--default")
    before = world.gateway.json("group", "show", "everyone")
    world.run("user", "add", "ungrouped")
    shown = world.admin.get(f"/console/admin/groups/{before['id']}").text
    world.run("group", "set", "everyone", "--no-default")
    assert f"Users: {before['users'] + 1} " in shown
