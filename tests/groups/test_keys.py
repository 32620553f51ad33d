"""Keys that are limited to addresses, and keys that were adopted."""

import secrets

import pytest
import requests

from gateway.accounts import addresses
from gateway.base.errors import InputError
from tests.support import CHAT, FORMATS, post


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        (" 203.0.113.7/32 ,\r\n198.51.100.9/24；2001:DB8::/32", ("203.0.113.7", "198.51.100.0/24", "2001:db8::/32")),
        ("::ffff:203.0.113.7 ２０３.0.113.7", ("203.0.113.7",)),
        (" None ", None),
    ],
)
def test_addresses_are_read_as_people_type_them(typed, stored):
    assert addresses.parse(typed) == stored


@pytest.mark.parametrize(
    "typed", [",", "example.com", "203.0.113", "203.0.113.7/33", "203.0.113.*", "12", "203.0.113.7 " * 101]
)
def test_anything_else_is_refused(typed):
    with pytest.raises(InputError):
        addresses.parse(typed)


def test_only_the_proxys_listener_takes_an_address_from_a_header(site):
    user, _ = site.customer()
    remote = site.key(user, "--addresses", "198.51.100.0/24,2001:db8::/32")
    local = site.key(user, "--addresses", "127.0.0.1")
    proxy = "http://" + site.settings["GATEWAY_PROXY_BIND"]

    def status(url, key, address, header="CF-Connecting-IP"):
        return post(CHAT, url, key, "both", headers={header: address}).status_code

    for header in ("CF-Connecting-IP", "X-Forwarded-For", "X-Real-IP"):
        assert [status(site.url, key, "198.51.100.1", header) for key in (remote, local)] == [403, 200]
    for address in ("198.51.100.1", "::ffff:198.51.100.1", "2001:db8::1"):
        assert [status(proxy, key, address) for key in (remote, local)] == [200, 403]
    # The proxy's own address is loopback, and is nobody's.
    for address in ("203.0.113.7", "", "nonsense", "198.51.100.1, 127.0.0.1"):
        assert [status(proxy, key, address) for key in (remote, local)] == [403, 403]
    assert status(proxy, remote, "198.51.100.1", "X-Forwarded-For") == 403


def test_every_route_that_takes_a_key_checks_its_address(site):
    key = site.key(site.customer()[0], "--addresses", "203.0.113.7")
    paths = ("/v1/models", "/v1/models/both", "/v1/account", "/api/usage/token", "/v1/responses/resp_1")
    assert [site.get(key, path).status_code for path in paths] == [403] * len(paths)
    assert "127.0.0.1" in site.get(key, paths[0]).text
    for path in ("/v1/messages/count_tokens", "/v1/embeddings", "/v1/responses"):
        assert requests.post(site.url + path, json={}, headers={"x-api-key": key}, timeout=30).status_code == 403
    assert site.refused(key, "both") == "address_not_allowed"
    site.run("key", "set", key, "--addresses", "none")
    assert site.served(key, "both") == ("direct", 1)


@pytest.mark.parametrize("prefix", ["sk-", ""])
def test_an_adopted_key_works_in_every_spelling_that_it_did(site, prefix):
    (user, _), core = site.customer(), secrets.token_hex(23) + "Zz"
    assert site.run("key", "add", user, "--key", "-", input=f"{prefix}{core}\r\n") == prefix + core
    for spelt in (core, f"sk-{core}"):
        assert [post(format, site.url, spelt, "both").status_code for format in FORMATS] == [200] * 4
        for header in (spelt, f"bearer {spelt}"):
            assert requests.get(f"{site.url}/v1/models", headers={"Authorization": header}, timeout=30).ok
        assert requests.get(f"{site.url}/v1beta/models", {"key": spelt}, timeout=30).ok
        assert site.json("key", "show", spelt)["user"] == user
        assert "exists" in site.refusal("key", "add", user, "--key", spelt)
    for wrong in (core.lower(), core[:-1], core + "0", f"sk-sk-{core}", f"SK-{core}"):
        assert site.call(wrong, "both").status_code == 401
    assert site.refused(f"sk-{core}-3", "both") == "key_suffix_not_allowed"
    site.sql("UPDATE users SET is_admin = TRUE WHERE name = ?", user)
    assert site.served(f"sk-{core}-3", "both") == site.served(f"{core}-3", "both") == ("direct", 1)
    site.run("key", "remove", core)
    assert {site.call(spelt, "both").status_code for spelt in (core, f"sk-{core}", f"{core}-3")} == {401}
    assert "exists" in site.refusal("key", "add", user, "--key", core)
    assert core[8:-4] not in str(site.sql("SELECT * FROM audit_events") + site.sql("SELECT * FROM api_keys"))


def test_a_key_with_dashes_works_only_as_it_is(site):
    key = site.key(site.customer()[0], "--key", "sk-Ab3_x-" + secrets.token_hex(8))
    assert requests.get(f"{site.url}/v1/models", headers={"x-litellm-api-key": f"Bearer {key}"}, timeout=30).ok
    assert [site.call(spelt, "both").status_code for spelt in (key, key[3:], key + "-1")] == [200, 401, 401]
    assert len(site.json("key", "show", key)["hint"].replace("...", "")) < len(key) / 3


@pytest.mark.parametrize("key", ["", "sk-1234", "a" * 20 + " " + "b" * 20, "密" * 20, "a" * 513])
def test_what_is_not_one_long_key_cannot_be_adopted(site, key):
    user, _ = site.customer()
    assert "key" in site.refusal("key", "add", user, "--key", key)
    assert len(site.json("key", "list", user)) == 1
