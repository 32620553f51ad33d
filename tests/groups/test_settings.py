"""Setting groups up, by command and through the admin API."""

import pytest
import requests

from gateway.accounts import users
from gateway.base.errors import InputError
from gateway.services import api_keys
from gateway.services.actors import Actor


@pytest.fixture
def admin(site):
    headers = {"Authorization": f"Bearer {site.run('admin', 'token')}"}
    return lambda method, path, **body: requests.request(
        method, f"{site.url}/admin{path}", json=body or None, headers=headers, timeout=30
    )


def test_the_admin_api_sets_all_that_commands_do(site, admin):
    settings = {"providers": ["cheap"], "models": ["both"], "allows": {"direct": "1.25", "cheap": None}}
    made = admin("POST", "/groups", name="scripted", multiplier=0.9, **settings).json()
    assert made == site.json("group", "show", "scripted")
    assert made.items() >= (settings | {"multiplier": "0.9", "first_of": [], "default": False}).items()
    admin("POST", "/users", name="scripted", credit=5, group="scripted")
    old = "sk-" + "scripted" * 6
    key = admin("POST", "/keys", user="scripted", key=old, group="direct", addresses=["127.0.0.0/8"]).json()
    assert (key["key"], key["group"], key["addresses"]) == (old, "direct", ["127.0.0.0/8"])
    assert site.served(old, "only-direct") == ("direct", 1.25)
    listed = admin("GET", "/prices?user=scripted&group=direct").json()["data"]
    assert listed == site.json("price", "list", "--user", "scripted", "--group", "direct")
    assert admin("PATCH", f"/keys/{key['id']}", addresses=[]).status_code == 400
    assert admin("PATCH", f"/keys/{key['id']}", group=None, addresses=None).json()["group"] is None
    assert site.served(old, "both") == ("cheap", 0.9)
    admin("PATCH", "/groups/scripted", providers=[])
    assert site.refused(old, "both") == "model_not_allowed"
    admin("PATCH", "/groups/scripted", providers=None, models=None, allows=None)
    assert site.served(old, "only-direct") == ("direct", 0.9)
    for wrong in ({"allows": ["cheap"]}, {"allows": {"cheap": -1}}, {"providers": [1]}, {"default": "yes"}):
        assert admin("PATCH", "/groups/scripted", **wrong).status_code == 400


def test_a_group_keeps_its_providers_and_choices_when_they_are_renamed(site, vendor):
    provider, other = site.provider(vendor, "openai_chat"), site.member()
    user = site.member("--providers", provider, "--allows", f"{other}=3")
    site.run("provider", "set", provider, "--rename", "renamed")
    site.run("group", "set", other, "--rename", "renamed")
    shown = site.json("group", "show", user)
    assert (shown["providers"], shown["allows"]) == (["renamed"], {"renamed": "3"})


def test_a_group_in_use_cannot_be_removed(site):
    site.run("group", "add", "passing", "--default")
    site.run("group", "add", "trying", "--first-of", "passing")
    user = site.member("--allows", "passing=0")
    key = site.key(user, "--group", "passing")
    assert "still has the keys" in site.refusal("group", "remove", "passing")
    site.run("key", "remove", key)
    assert "is the default" in site.refusal("group", "remove", "passing")
    site.run("group", "set", "passing", "--no-default")
    assert "that trying tries" in site.refusal("group", "remove", "passing")
    for name in ("trying", "passing"):
        site.run("group", "remove", name)
    site.run("group", "add", "passing")
    assert site.json("group", "show", user)["allows"] == {}


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (("--providers", "cheap,nobody"), "no provider named 'nobody'"),
        (("--providers", ","), "List at least one"),
        (("--allows", "nobody"), "no group named 'nobody'"),
        (("--allows", "cheap="), "multiplier must be"),
        (("--first-of", "faulty"), "cannot both"),
        (("--first-of", "cheap", "--multiplier", "2"), "cannot have its own"),
        (("--first-of", "cheap", "--allows", "faulty=2"), "cannot have its own"),
    ],
)
def test_a_faulty_group_is_not_made(site, options, said):
    assert said in site.refusal("group", "add", "faulty", *options)
    assert "faulty" not in site.run("group", "list")


def test_a_customer_cannot_adopt_a_key(site):
    site.open()
    user = users.find(site.customer()[0])
    with pytest.raises(InputError, match="operator"):
        api_keys.add(Actor(user.name, user.id), user, key="a" * 48)
