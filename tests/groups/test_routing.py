"""A key is routed and priced by its group, and reaches nothing else."""

import pytest
import requests

from tests.groups.conftest import PRICES
from tests.support import MESSAGES, Error


def prices(site, *options):
    return {row["model"]: row["prices"]["input"] for row in site.json("price", "list", *options)}


def test_a_group_with_only_a_multiplier_reaches_everything(site):
    key = site.key(site.member("--multiplier", "0.8"))
    assert [site.served(key, model) for model in ("both", "only-cheap")] == [("direct", 0.8), ("cheap", 0.8)]


def test_each_key_is_routed_and_priced_by_its_own_group(site):
    user = site.member("--multiplier", "0.8", "--allows", "cheap, direct=1.2")
    plain, cheap, direct = site.key(user), site.key(user, "--group", " CHEAP "), site.key(user, "--group", "direct")
    assert [site.served(key, "both") for key in (plain, cheap, direct)] == [
        ("direct", 0.8),
        ("cheap", 0.5),
        ("direct", 1.2),
    ]
    assert site.refused(cheap, "only-direct") == "model_not_allowed"
    assert site.models(cheap) == ["both", "only-cheap"]
    assert [site.get(cheap, f"/v1/models/{name}").status_code for name in ("both", "only-direct")] == [200, 403]
    assert prices(site, "--user", user, "--group", "direct") == {"only-direct": "3.6", "both": "3.6"}
    assert prices(site, "--group", "direct") == {"only-direct": "6", "both": "6"}
    account = site.get(direct, "/v1/account").json()
    assert (account["multiplier"], account["key"]["group"]) == ("1.2", "direct")


def test_a_failure_never_falls_back_outside_the_group(site, vendor):
    broken = site.route(vendor, MESSAGES)
    site.run("model", "target", "add", broken.model, "--provider", "direct", "--priority", "2", *PRICES)
    vendor.always(lambda _: Error(500))
    sent = len(site.vendors["direct"].requests)
    assert site.call(site.key(site.member("--providers", broken.provider)), broken.model).status_code >= 500
    assert len(site.vendors["direct"].requests) == sent
    assert site.served(broken.key, broken.model) == ("direct", 1)
    site.run("model", "remove", broken.model)


@pytest.fixture
def other_names(site):
    site.run("model", "alias", "nick", "only-direct")
    site.run("model", "add", "wild-*", "--provider", "direct", *PRICES)
    site.run("model", "set", "only-direct", "--default")
    for prefix, provider in (("far-", "direct"), ("any-", "direct"), ("any-", "cheap")):
        site.run("rule", "add", prefix, "--provider", provider)
    yield ("nick", "wild-1", "far-1", "unheard-of", "ONLY-DIRECT", "maker/only-direct", "only-direct[1m]")
    site.run("model", "set", "only-direct", "--no-default")
    for kind, name in (("model", "nick"), ("model", "wild-*"), ("rule", "far-"), ("rule", "any-")):
        site.run(kind, "remove", name)


def test_no_other_name_leads_outside_the_group(site, other_names):
    free = site.key(site.member())
    by_provider, by_model = (
        site.key(site.member(*only)) for only in (("--providers", "cheap"), ("--models", "only-c*,both"))
    )
    for name in other_names:
        assert site.served(free, name) == ("direct", 1)
        assert site.refused(by_provider, name) == site.refused(by_model, name) == "model_not_allowed"
    assert [site.served(key, "any-1")[0] for key in (free, by_provider)] == ["direct", "cheap"]
    assert site.models(by_provider) == ["any-*", "both", "only-cheap"]
    assert site.models(by_model) == ["both", "only-cheap"]
    assert site.models(site.key(site.member("--models", "wild-1"))) == ["wild-1"]


def test_a_token_count_stays_in_the_group(site, vendor):
    counting = site.route(vendor, MESSAGES)
    site.run("model", "target", "add", counting.model, "--provider", "cheap", "--priority", "2", *PRICES)

    def count(key, model):
        body = {"model": model, "messages": [{"role": "user", "content": "Hi"}]}
        return requests.post(f"{site.url}/v1/messages/count_tokens", json=body, headers={"x-api-key": key}, timeout=30)

    key = site.key(site.member("--providers", "cheap"))
    assert [count(key, model).status_code for model in (counting.model, "only-direct")] == [200, 403]
    assert not vendor.requests
    assert count(counting.key, counting.model).ok
    assert len(vendor.requests) == 1
    site.run("model", "remove", counting.model)


@pytest.mark.parametrize("only", [(), ("--providers", "cheap"), ("--models", "only-cheap")])
def test_a_request_cannot_name_a_second_model(site, only):
    user = site.member(*only)
    site.run("user", "set", user, "--unlimited")  # or the want of a price would stop it first
    assert site.call(site.key(user), "only-cheap", {"plugins": [{"id": "fusion"}]}).ok
    assert ("plugins" in site.vendors["cheap"].last.json) == (not only)


def test_a_key_follows_later_changes_to_groups(site):
    user = site.member("--allows", "cheap=0.25")
    key = site.key(user, "--group", "cheap")
    assert site.served(key, "both") == ("cheap", 0.25)
    site.run("group", "set", user, "--allows", "cheap")
    assert site.served(key, "both") == ("cheap", 0.5)
    site.run("group", "set", user, "--allows", "none")
    assert site.refused(key, "both") == "group_not_allowed"
    assert site.get(key, "/v1/models").status_code == 403
    assert site.json("key", "show", key)["state"] == "group_not_allowed"
    site.run("key", "set", key, "--name", "renamed all the same")
    site.run("user", "set", user, "--group", "cheap")
    assert site.served(key, "both") == ("cheap", 0.5)
    site.run("user", "set", user, "--group", "none")
    assert site.refused(key, "both") == "group_not_allowed"
    site.run("key", "set", key, "--group", "none")
    assert site.served(key, "both") == ("direct", 1)


def test_a_choice_is_not_passed_on_by_the_group_that_was_chosen(site):
    user = site.member("--allows", site.member("--allows", "cheap"))
    assert "may not be in the group cheap" in site.refusal("key", "add", user, "--group", "cheap")
    assert "may not be in the group cheap" in site.refusal("price", "list", "--user", user, "--group", "cheap")
    assert len(site.json("key", "list", user)) == 1


def test_removing_a_groups_last_provider_leaves_it_none(site, vendor):
    gone = site.provider(vendor, MESSAGES)
    key = site.key(site.member("--providers", gone))
    site.run("provider", "remove", gone)
    site.run("model", "add", "newer", "--provider", site.provider(vendor, MESSAGES), *PRICES)
    assert site.refused(key, "both") == site.refused(key, "newer") == "model_not_allowed"
    assert site.models(key) == []
    site.run("model", "remove", "newer")


def test_a_group_can_try_others_in_order(site):
    site.run("group", "add", "auto", "--first-of", "cheap,direct")
    user = site.member("--allows", "auto, cheap, direct=1.5")
    key = site.key(user, "--group", "auto")
    assert [site.served(key, model) for model in ("both", "only-direct")] == [("cheap", 0.5), ("direct", 1.5)]
    assert site.models(key) == ["both", "only-cheap", "only-direct"]
    assert prices(site, "--user", user, "--group", "auto") == {"only-cheap": "1.5", "both": "1.5", "only-direct": "4.5"}
    site.run("provider", "set", "cheap", "--disable")
    assert site.served(key, "both") == ("direct", 1.5)
    site.run("provider", "set", "cheap", "--enable")
    site.run("group", "set", user, "--allows", "auto, direct")
    assert site.served(key, "both") == ("direct", 2)
    assert site.refused(key, "only-cheap") == "model_not_allowed"


def test_the_default_group_holds_users_who_have_none(site):
    user, key = site.customer()
    site.run("group", "set", "direct", "--default")
    site.run("group", "set", "cheap", "--default")
    try:
        assert site.served(key, "both") == ("cheap", 0.5)
        assert site.json("user", "show", user)["multiplier"] == "0.5"
        assert [group["name"] for group in site.json("group", "list") if group["default"]] == ["cheap"]
    finally:
        site.run("group", "set", "cheap", "--no-default")
    assert site.served(key, "both") == ("direct", 1)


def test_a_large_request_is_judged_early_by_the_keys_group(site):
    free = site.member("--multiplier", "0", "--providers", "cheap")
    user, _ = site.customer("0")
    site.run("user", "set", user, "--group", site.member("--allows", free))
    large = {"messages": [{"role": "user", "content": "word " * 100_000}]}
    keys = site.key(user), site.key(user, "--group", free)
    assert [site.call(key, "both", large).status_code for key in keys] == [402, 200]


def test_each_running_plan_keeps_its_group_open_and_no_longer(site):
    user = site.member("--models=nothing")
    for group in ("direct", "cheap"):
        site.run("plan", "add", user + group, "--price=5", "--days=30", "--allowance=5h=1", "--group", group)
    first = site.json("plan", "grant", user, user + "direct")
    chosen, plain = site.key(user, "--group=direct"), site.key(user)
    site.run("plan", "grant", user, user + "cheap")
    assert [site.served(key, "both") for key in (chosen, plain)] == [("direct", 2), ("cheap", 0.5)]
    site.run("plan", "revoke", first["id"])
    assert site.refused(chosen, "both") == "group_not_allowed"
