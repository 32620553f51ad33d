"""Keys, codes, orders, requests and audit entries are found by what a person has at hand."""

from urllib.parse import urlencode

from tests.console.visitor import HOSTILE

ADMIN = "/console/admin"


def _found(visitor, path, search):
    return visitor.get(f"{path}?{urlencode({'search': search})}").text


def _trail(world, search):
    return _found(world.admin, f"{ADMIN}/audit", search).partition("Subject Details")[2]


def test_a_key_is_found_by_its_label_its_end_or_itself_but_only_among_ones_own(world):
    name, customer = world.user()
    key = world.run("key", "add", name, "--name", "Work Laptop")
    world.run("key", "add", name, "--name", "phone")
    for search in ("laptop", f"...{key[-4:]}", f" {key} "):
        for visitor, path in ((customer, "/console/keys"), (world.admin, f"{ADMIN}/keys")):
            found = _found(visitor, path, search)
            assert "Work Laptop" in found and "phone" not in found
    assert "Nothing fits the search" in _found(customer, "/console/keys", world.key)


def test_a_code_is_found_by_its_start_its_note_or_its_user(world):
    code, other = (world.run("code", "add", "1", "--note", note) for note in ("Spring sale", "gift"))
    name = world.user()[0]
    world.run("code", "redeem", name, code)
    for search in (code.lower(), code[:5], "spring SALE", name):
        found = _found(world.admin, f"{ADMIN}/codes", search)
        assert f"{code[:5]}-..." in found and other[:5] not in found, search


def test_an_order_that_was_not_credited_is_found_by_its_receipt(world):
    link = world.run("order", "add", world.name, "10", "--via", "epay")
    order = world.gateway.json("order", "list")[0]["id"]
    receipt = world.epay.pay(link)["trade_no"]
    world.epay.records[order]["money"] = "0.01"
    world.gateway.invoke("order", "check", order)
    found = _found(world.admin, f"{ADMIN}/orders", receipt)
    assert order in found and "Mark as paid" in found


def test_requests_are_found_by_an_alias_any_letter_case_or_part_of_a_models_name(world):
    name, customer = world.user(None, "--credit", "1")
    key, made = world.run("key", "add", name), {}
    for model in ("Orca-2", "Orca-2-mini", "pike"):
        world.run("model", "add", model, "--provider", HOSTILE, "--input-price=1", "--output-price=2")
        made[model] = world.call(key, model).headers["X-Request-Id"]
    world.run("model", "alias", "fish", "pike")
    world.run("model", "alias", "supper", "fish")
    searches = {" orca-2 ": ["Orca-2"], "RCA": ["Orca-2", "Orca-2-mini"], "Supper": ["pike"], "fis": ["pike"], "%": []}
    for typed, models in searches.items():
        query = urlencode({"model": typed, "user": name})
        for text in (
            customer.get(f"/console/requests?{query}").html,
            world.admin.client.get(f"{ADMIN}/requests.csv?{query}").text,
            world.run("log", "list", "--user", name, "--model", typed),
        ):
            assert [model for model, request_id in made.items() if request_id in text] == models, typed


def test_the_trail_has_old_and_new_values_and_is_found_by_ordinary_words(world):
    world.run("user", "add", "zoe", "--daily-spend", "5")
    for options in (["--disable", "--daily-spend", "7"], ["--enable"]):
        world.run("user", "set", "zoe", *options)
    for search in ("disable zoe", "ZOE Disabled", "停用 zoe"):
        found = _trail(world, search)
        assert "enabled: on → off" in found and "daily_spend: 5 → 7" in found and "off → on" not in found
    assert "off → on" in _trail(world, "enable zoe") and "on → off" not in _trail(world, "enable zoe")
    world.run("user", "remove", "zoe")
    assert "user remove zoe" in _trail(world, "delete zoe")


def test_the_trail_follows_a_rename_but_not_into_a_namesakes_past(world):
    world.run("user", "add", "ivy", "--rpm", "111")
    world.run("user", "remove", "ivy")
    world.run("group", "add", "ivy")
    visitor = world.user("ivy", "--rpm", "222")[1]
    visitor.send("/console/keys", "/new", name="tablet")
    for old, new in (("ivy", "holly"), ("holly", "hazel")):
        world.run("user", "set", old, "--rename", new)
    found = _trail(world, "hazel")
    assert "minute: none → 222" in found and "tablet" in found and "rename: ivy → holly" in found
    assert "→ 111" not in found and "group add" not in found


def test_a_user_named_command_line_is_not_taken_for_it(world):
    visitor = world.user("command line")[1]
    visitor.send("/console/keys", "/new", name="impostor")
    world.run("key", "add", "command line", "--name", "genuine")
    user_id = world.gateway.json("user", "show", "command line")["id"]
    assert f"command line User #{user_id} key add" in _trail(world, "impostor")
    assert "The command line key add" in _trail(world, "genuine")
