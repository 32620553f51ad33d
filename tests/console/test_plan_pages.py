"""Offering, buying and refunding a plan in the console."""

import pytest

from tests.support import Turn, Usage

PLAN = {"rename": "Monthly", "price": "20", "days": "30", "allowances": "5h=10, 7d=100"}


def test_a_plan_is_offered_bought_once_and_refunded(world):
    assert world.admin.send("/console/admin/plans", "/new", **PLAN).status == 200
    plan_id = world.gateway.json("plan", "show", "monthly")["id"]
    name, customer = world.user(None, "--credit", "50")
    old_page = customer.get("/console/plans")
    assert "$10.00 every 5 hours · $100.00 every 7 days" in old_page.text
    world.admin.send(f"/console/admin/plans/{plan_id}", "/set", price="25")
    assert "has changed since you saw it" in customer.send(old_page, f"/{plan_id}/buy").problem
    page = customer.get("/console/plans")
    for _ in range(2):
        bought = customer.send(page, f"/{plan_id}/buy")
    assert [tag for tag, _ in bought.tags].count("progress") == 2
    assert world.gateway.json("user", "show", name)["balance"] == "25"
    customer.send(bought, "/overflow", overflow=None)
    assert world.gateway.sql("SELECT 1 FROM users WHERE name = ? AND NOT plan_overflow", name)
    [held] = world.gateway.json("plan", "holders", name)
    page = world.admin.get(f"/console/admin/plans/subscriptions/{held['id']}")
    for _ in range(2):
        world.admin.send(page, "/refund", amount="5")
    assert world.gateway.json("user", "show", name)["balance"] == "30"
    income = sum(float(row["income"]) for row in world.gateway.json("plan", "report"))
    assert f"Plan income ${income:.2f}" in world.admin.get("/console/admin").text


def test_a_plan_that_is_paid_online_waits_for_its_order(world):
    world.run("plan", "add", "Online", "--price=3", "--days=1", "--allowance=1d=5")
    name, customer = world.user()
    page = customer.send(
        "/console/plans", f"/{world.gateway.json('plan', 'show', 'Online')['id']}/buy", via="epay:alipay"
    )
    assert "Online" in page.text and "Pay 21.60 CNY" in page.text
    assert world.gateway.json("plan", "holders", name) == []


def _holder(world, plan, *options):
    """A customer who was granted a new plan: the name, the visitor, and the paths of the plan and the subscription."""
    world.run("plan", "add", plan, "--price=3", "--days=1", "--allowance=1d=5", *options)
    name, customer = world.user(None, "--credit", "50")
    world.run("plan", "grant", name, plan)
    [held], plan_id = world.gateway.json("plan", "holders", name), world.gateway.json("plan", "show", plan)["id"]
    return name, customer, f"/console/admin/plans/{plan_id}", f"/console/admin/plans/subscriptions/{held['id']}"


def test_the_audit_trail_has_a_plans_values_and_follows_its_holders_rename(world):
    name, _, plan, _ = _holder(world, "Audited")
    world.admin.send(plan, "/set", price="4", allowances="1d=6")
    shown = world.admin.get("/console/admin/audit?search=Audited").text
    assert "price: 3 → 4" in shown and "allowances: 1d=5 → 1d=6" in shown and "plan: Audited" in shown
    world.run("user", "set", name, "--rename", "Newname")
    assert "plan grant" in world.admin.get("/console/admin/audit?search=Newname+granted").text


def test_old_pages_of_a_plan_spend_nothing_that_their_user_did_not_see(world):
    name, customer, plan, subscription = _holder(world, "Stale")
    own_page, plan_page, held_page = customer.get("/console/plans"), *map(world.admin.get, (plan, subscription))
    world.run("plan", "overflow", name, "off")
    customer.send(own_page, "/overflow")
    world.admin.send(held_page, "/overflow")
    assert world.gateway.sql("SELECT 1 FROM users WHERE name = ? AND NOT plan_overflow", name)
    world.run("plan", "set", "Stale", "--price=30")
    assert "has changed since you saw it" in world.admin.send(plan_page, "/grant", user=name, paid="on").problem
    world.admin.send(plan, "/grant", user=name, paid="on")
    assert world.gateway.json("user", "show", name)["balance"] == "20"


def test_a_resent_button_refills_or_replaces_nothing(world):
    subscription, user = _holder(world, "Refilled")[3], f"/console/admin/users/{world.ids['user_id']}"
    for path, form in ((subscription, "/reset"), (user, "/password-link"), ("/console/admin/settings", "/token")):
        page = world.admin.get(path)
        assert ["already been sent" in world.admin.send(page, form).text for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("change", "said"), [("refund", "was taken back"), ("revoke", "ended this plan")])
def test_an_order_for_a_plan_says_what_became_of_the_plan(world, change, said):
    name, customer, plan, _ = _holder(world, f"To {change}")
    customer.send("/console/plans", f"/{plan.rpartition('/')[2]}/buy", via="epay:alipay")
    order_id = world.gateway.json("order", "list", name)[0]["id"]
    page = world.admin.get(f"/console/admin/orders/{order_id}")
    assert f"Give the plan To {change} to {name}" in page.html
    world.admin.send(page, "/mark-paid")
    assert "The plan is yours" in customer.get(f"/console/orders/{order_id}").text
    world.run("plan", change, world.gateway.json("plan", "holders", name)[0]["id"])
    shown = customer.get(f"/console/orders/{order_id}").text
    assert said in shown and "The plan is yours" not in shown


def _spend(world, key):
    """The operator's page of a request that cost $3."""
    world.vendor.reply(Turn("Hi", usage=Usage(1_000_000, 0)))
    return world.admin.get(f"/console/admin/requests/{world.call(key, world.model).headers['X-Request-Id']}")


def test_a_refund_is_offered_only_for_what_the_balance_paid(world):
    key = world.run("key", "add", _holder(world, "Shared")[0])
    assert "Refund this request" not in _spend(world, key).text
    assert "Refund $1.00 to" in _spend(world, key).html


def test_a_customer_sees_a_plans_group_its_local_price_and_that_it_is_spent(world):
    world.run("group", "add", "members", "--multiplier", "2")
    world.run("site", "set", "--currency=CNY", "--currency-rate=7")
    name, customer, _, _ = _holder(world, "Members", "--group", "members")
    assert "Group members ×2" in customer.get("/console/account").text
    offer = customer.get("/console/plans").text
    assert "All that its group has" in offer and "$3.00 for 1 days ≈ CN¥21.00" in offer
    _spend(world, world.run("key", "add", name))
    assert "are refused" not in customer.get("/console/overview").text
    world.run("plan", "overflow", name, "off")
    assert "An allowance is spent" in customer.get("/console/overview").text
