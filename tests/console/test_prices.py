"""Prices, bills and margins on the console's pages and in the admin API."""

import pytest

from tests.support import CHAT, MESSAGES, Turn, Usage, hello

RULES = {"other_prices": "request=0.01 reasoning=20", "time_prices": "Mon-Sun 00:00-24:00=2", "markup": "25"}


@pytest.fixture
def route(world):
    return world.gateway.route(world.vendor, CHAT)


@pytest.fixture
def api(world):
    headers = {"Authorization": f"Bearer {world.run('admin', 'token')}"}
    return lambda method, path, body=None: world.app.test_client().open(path, method=method, json=body, headers=headers)


def page_of(world, table, name):
    [(row_id,)] = world.gateway.sql(f"SELECT id FROM {table} WHERE name = ?", name)
    return f"/console/admin/{'models' if table == 'mappings' else table}/{row_id}"


def target_form(world, route):
    return f"/targets/{world.gateway.json('model', 'show', route.model)['targets'][0]['id']}"


def call(world, key, model, **fields):
    body, client = hello(CHAT) | {"model": model} | fields, world.app.test_client()
    return client.post("/v1/chat/completions", json=body, headers={"x-api-key": key}, buffered=True).headers[
        "X-Request-Id"
    ]


def test_forms_set_keep_and_clear_other_prices_hours_and_markup(world, route):
    stored = {"request": "0.01", "reasoning": "20", "time_prices": RULES["time_prices"], "markup": "25"}
    places = {
        (page_of(world, "mappings", route.model), target_form(world, route)): ("model", "target", "list", route.model),
        (page_of(world, "providers", route.provider), "/settings"): ("provider", "show", route.provider),
    }
    for form, command in places.items():
        for changes, expected in ((RULES, stored), ({}, stored), (dict.fromkeys(RULES, ""), {})):
            assert not world.admin.send(*form, **changes).problem
            shown = world.gateway.json(*command)
            prices = (shown[0] if isinstance(shown, list) else shown)["prices"]
            assert {name: prices[name] for name in stored if name in prices} == expected
        [*_, (detail,), _, _] = world.gateway.sql("SELECT detail FROM audit_events ORDER BY id")
        assert all(text in detail for text in RULES.values()), detail


def test_the_admin_api_takes_prices_as_they_are_shown_and_warns(route, api):
    hours = [{"hours": "Sat-Sun 01:00-04:00", "multiplier": "0.1"}]
    prices = {"other_prices": {"image.high": 0.2}, "tool.shell": "0.03", "time_prices": hours, "markup": 25}
    assert api("PATCH", f"/admin/models/{route.model}", {"prices": prices}).json["warnings"] == []
    (shown,) = (row["prices"] for row in api("GET", "/admin/prices").json["data"] if row["model"] == route.model)
    assert (shown["image.high"], shown["tool.shell"], shown["time_prices"]) == ("0.2", "0.03", hours)
    changed = api("PATCH", f"/admin/providers/{route.provider}", {"prices": {"upstream_cost": "input=0.3 output=4"}})
    assert "in some hours: cache_read $0.03 < $0.3, output $1.5 < $4" in changed.json["warnings"][-1]
    for junk in ([{}], [1], [{"hours": "soon", "multiplier": 2}]):
        assert api("PATCH", f"/admin/models/{route.model}", {"prices": {"time_prices": junk}}).status_code == 400


def test_a_models_page_warns_of_a_loss_a_cheap_cache_write_and_unpriced_search(world):
    route = world.gateway.route(world.vendor, MESSAGES)
    page = page_of(world, "mappings", route.model)
    world.run("model", "set", route.model, "--web-search")
    text = world.admin.send(page, target_form(world, route), input_price="4", upstream_cost="input=5 output=5").text
    assert all(part in text for part in ("input $4 < $5", "cache write ($3.75)", "has no search price"))
    assert "input $4 < $5" in world.admin.get(page_of(world, "providers", route.provider)).text
    chinese = world.visitor("zh")
    chinese.sign_in("owner")
    assert "的售价低于成本：input $4 < $5" in chinese.get(page).text


def test_the_price_list_shows_every_price_that_can_apply(world, route):
    rules = ["--long-context=200k input=6 output=22.5", "--service-tiers=priority=2", "--time-prices=1:00-4:00=2"]
    world.run("model", "set", route.model, *rules, "--price=minute=0.006", "--price=tool.shell=0.03")
    text = " ".join(world.customer.get(f"/console/prices?search={route.model}").text.split())
    for part in (
        "Audio length: $0.006 a minute",
        "Tool call shell: $0.03 each",
        "Prompts above 200K : Input $6.00 · Cache read $0.60 · Cache write $7.50",
        "priority, Prompts above 200K : Input $12.00 · Cache read $1.20",
        "Mon-Sun 01:00-04:00 UTC : every price × 2",
    ):
        assert part in text


def test_a_requests_page_has_every_line_and_a_lowered_limit(world, route):
    world.run("model", "set", route.model, "--price=request=0.01", "--time-prices=0:00-24:00=2")
    name, customer = world.user(None, "--credit", "0.1")
    world.vendor.reply(lambda request: Turn("Hi", usage=Usage(10, request.json["max_tokens"])))
    request_id = call(world, world.run("key", "add", name), route.model, max_tokens=50_000)
    limit, shown = world.vendor.last.json["max_tokens"], world.gateway.json("log", "show", request_id)
    assert (shown["output_limit"], shown["may_be_cut"]) == (limit, True)
    text = customer.get(f"/console/requests/{request_id}").text
    for part in (
        f"limit to {limit:,} tokens",
        "may have been cut",
        "Request fee 1 × $0.02 each $0.02",
        "of 2 for that hour",
    ):
        assert part in text


def test_only_the_operator_sees_what_was_denied_and_the_remedy(world, route, api):
    name, customer = world.user(None, "--credit", "1")
    request_id = call(world, world.run("key", "add", name), route.model, service_tier="priority")
    remedy = f"gateway model set {route.model} --service-tiers priority=MULTIPLIER"
    shown = api("GET", f"/admin/requests/{request_id}").json
    assert (shown["unpriced"], shown["remedy"]) == (["tier.priority"], remedy)
    assert remedy in world.admin.get(f"/console/admin/requests/{request_id}").text
    assert "gateway model" not in customer.get(f"/console/requests/{request_id}").text


def test_the_dashboard_and_the_admin_api_show_usage_by_upstream_key(world, route, api):
    world.run("model", "set", route.model, "--upstream-cost", "input=1 output=4")
    for key in (route.key, world.gateway.customer(None)[1]):
        world.vendor.reply(Turn("Hi", usage=Usage(10**6, 10**6)))
        call(world, key, route.model)
    (key,) = world.gateway.json("provider", "show", route.provider)["keys"]
    text = world.admin.get("/console/admin").text
    assert f"{route.provider} #{key['id']} {key['hint']} 2 $10.00 $5.00 $18.00 $13.00" in text
    assert "Revenue $18." in text and "$5.00 of it for unlimited accounts" in text
    (row,) = api("GET", f"/admin/usage?by=provider,hour&upstream_key={key['id']}").json["data"]
    assert (row["provider"], row["margin"]) == (route.provider, "13")
