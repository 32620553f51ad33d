"""From a name to a provider, a format and a URL, as `gateway route` explains it."""

import fnmatch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.routing import wildcards
from gateway.upstreams import urls
from gateway.upstreams.adapter import GENERATE, UpstreamCall
from gateway.upstreams.direct import Direct
from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES

from .conftest import add, entry, listed, load_catalog, picked, refusal

HOST = "https://relay.example"


def served(cli, name):
    return picked(cli.json("route", name), "tier", "provider", "model")


def test_a_mapping_beats_a_prefix_which_beats_the_default(cli):
    add(cli, "relay", HOST, "oldest", "claude-mine", "newest")
    for vendor in ("anthropic", "openai", "google"):
        add(cli, vendor, None)
    assert served(cli, "claude-mine") == ("exact", "relay", "claude-mine")
    prefixes = {"Claude-x": "anthropic", "gemini-x": "google"} | dict.fromkeys(
        ("gpt-x", "o1", "o4-x", "codex"), "openai"
    )
    for name, vendor in prefixes.items():
        assert served(cli, name) == ("prefix", vendor, name)
    assert served(cli, "other") == ("default", "relay", "oldest")
    cli.run("model", "set", "newest", "--default")
    assert served(cli, "other") == ("default", "relay", "newest")
    cli.run("model", "set", "newest", "--disable")
    assert served(cli, "other") == ("default", "relay", "oldest")
    assert "disabled" in refusal(cli, "route", "newest")


def test_a_prefix_needs_an_enabled_provider_and_key(cli):
    add(cli, "deepseek", None)
    add(cli, "siliconflow", None)
    assert served(cli, "deepseek-x")[1] == "siliconflow"
    cli.run("provider", "key", "set", "siliconflow", 2, "--disable")
    assert served(cli, "deepseek-x")[1] == "deepseek"
    cli.run("provider", "set", "deepseek", "--disable")
    assert "no model named" in refusal(cli, "route", "deepseek-x")


def test_rules_are_editable_and_tiers_switch_off(cli):
    add(cli, "relay", HOST, "only")
    cli.run("rule", "add", " Llama-* ", "--provider", "RELAY")
    assert ("llama-", "relay", True) in [
        picked(rule, "prefix", "provider", "active") for rule in cli.json("rule", "list")
    ]
    assert served(cli, "llama-4")[0] == "prefix"
    cli.run("rule", "tiers", "--no-prefix")
    assert served(cli, "llama-4")[0] == "default"
    assert cli.json("rule", "tiers", "--no-default") == {"prefix": False, "default": False}
    assert "no model named" in refusal(cli, "route", "llama-4")
    cli.run("rule", "tiers", "--prefix")
    cli.run("rule", "remove", "llama-")
    assert "no model named" in refusal(cli, "route", "llama-4")


def test_an_exact_name_wins_and_otherwise_the_context_suffix_goes(cli):
    add(cli, "relay", HOST, "m", "m-max", "m[2m]", "org/m:free")
    for asked, model in {"m[1m]": "m", "m[1M]": "m", "m-max": "m-max", "m[2m]": "m[2m]"}.items():
        assert served(cli, asked) == ("exact", "relay", model)
    assert served(cli, "org/m:free[1m]")[2] == "org/m:free"


def test_a_stray_slash_does_not_send_a_name_to_the_default_model(cli):
    add(cli, "relay", HOST, "dear", "cheap")
    for asked in ("cheap/", "/cheap", "maker/cheap/"):
        assert served(cli, asked) == ("exact", "relay", "cheap")


def test_alias_loops_are_refused(cli):
    add(cli, "relay", HOST, "m", "n", "all-*")
    cli.run("model", "alias", "a", "m")
    cli.run("model", "alias", "b", "a")
    assert "itself" in refusal(cli, "model", "alias", "a", "A")
    assert "loop" in refusal(cli, "model", "alias", "a", "b")
    assert "many models" in refusal(cli, "model", "alias", "c", "all-*")
    assert "aliases" in refusal(cli, "model", "remove", "m")
    cli.run("model", "alias", "claude-*", "b")
    cli.run("model", "alias", "claude-*haiku*", "n")
    assert [served(cli, name)[2] for name in ("claude-opus", "claude-3-haiku", "all-x")] == ["m", "n", "all-x"]


@given(st.text("ab*", max_size=6), st.text("ab", max_size=6))
def test_stars_match_as_in_a_shell(pattern, name):
    assert wildcards.matches(pattern.upper(), name) == fnmatch.fnmatchcase(name, pattern)


@pytest.mark.parametrize(
    ("format", "pasted", "path"),
    [
        (CHAT, ("", "/", "/v1", "/V1/", "//v1", "/v1/chat/completions", "/v1/models"), "/v1/chat/completions"),
        (CHAT, ("/chat/completions",), "/chat/completions"),
        (CHAT, ("/api/paas/v4",), "/api/paas/v4/chat/completions"),
        (CHAT, ("/models/chat/completions?api-version=1",), "/models/chat/completions?api-version=1"),
        (RESPONSES, ("", "/v1/responses/", "/v1/chat/completions"), "/v1/responses"),
        (MESSAGES, ("", "/v1", "/v1/messages", "/chat/completions"), "/v1/messages"),
        (MESSAGES, ("/anthropic", "/anthropic/v1/"), "/anthropic/v1/messages"),
        (
            GEMINI,
            ("", "/v1", "/v1beta/models", "/v1beta/models/x:streamGenerateContent?alt=sse"),
            "/v1beta/models/m:generateContent",
        ),
    ],
)
def test_urls_work_as_people_paste_them(format, pasted, path):
    for typed in pasted:
        call = UpstreamCall(operation=GENERATE, format=format, root=urls.root(HOST + typed, format), model="m")
        assert Direct().url(call) == HOST + path, typed


def test_each_rung_of_the_format_ladder_beats_those_below(cli):
    def format():
        return cli.json("route", "claude-new")["format"]

    add(cli, "relay", HOST, "claude-new", "known")
    assert format() == CHAT
    load_catalog(cli, relay=entry(HOST + "/v1", {"known": listed()}))
    assert format() == CHAT
    models = {"known": listed(), "other": listed(provider={"npm": "@ai-sdk/anthropic", "api": HOST + "/anthropic/v1"})}
    load_catalog(cli, relay=entry(HOST + "/v1", models))
    assert picked(cli.json("route", "claude-new"), "format", "url") == (MESSAGES, HOST + "/anthropic/v1/messages")
    cli.run("provider", "set", "relay", "--base-url", HOST + "/v1beta")
    assert format() == GEMINI
    cli.run("provider", "set", "relay", "--base-url", HOST + "/v1/responses", "--url", f"{GEMINI}={HOST}")
    load_catalog(cli, relay=entry(HOST + "/v1", {"claude-new": listed()}))
    assert format() == CHAT
    cli.run("provider", "set", "relay", "--format", RESPONSES)
    assert format() == RESPONSES
    cli.run("model", "set", "claude-new", "--format", " Google-Gemini ")
    assert format() == GEMINI


def test_a_model_too_new_for_the_catalog_is_served_where_most_others_are(cli):
    models = {"a": listed(), "b": listed(), "odd": listed(provider={"api": HOST + "/beta"})}
    load_catalog(cli, relay=entry(HOST + "/gateway", models))
    add(cli, "relay", HOST, "a", "new")
    for typed, root in (("", "/gateway"), ("/gateway/", "/gateway"), ("/mine/v1", "/mine/v1")):
        cli.run("provider", "set", "relay", "--base-url", HOST + typed)
        assert cli.json("route", "new")["url"] == f"{HOST}{root}/chat/completions"


def test_a_base_url_for_another_format_is_an_error_that_names_the_setting(cli):
    add(cli, "my relay", HOST + "/anthropic", "m")
    cli.run("model", "set", "m", "--format", CHAT)
    assert "provider set 'my relay' --url openai_chat=URL" in refusal(cli, "route", "m")
    cli.run("provider", "set", "my relay", "--url", f"{CHAT}=https://other.example/")
    assert cli.json("route", "m")["url"] == "https://other.example/v1/chat/completions"


def test_a_named_vendor_outranks_the_path_and_a_bare_host_does_not(cli):
    url = "https://api.deepseek.com/anthropic"
    assert f"--format {MESSAGES}" in cli.invoke("provider", "add", "deepseek", "--base-url", url, "--key", "k").stderr
    assert picked(cli.json("route", "deepseek-x"), "format", "url") == (CHAT, url[:-10] + "/chat/completions")
    cli.run("provider", "set", "deepseek", "--base-url", HOST + "/anthropic")
    assert f"--format {MESSAGES}" in refusal(cli, "route", "deepseek-x")
    add(cli, "mine", url, "m")
    assert picked(cli.json("route", "m"), "format", "url") == (MESSAGES, url + "/v1/messages")


def test_a_vendor_is_known_by_any_spelling_of_its_url(cli):
    add(cli, "bare", "https://openrouter.ai", "a")
    add(cli, "versioned", " HTTPS://api.deepseek.com/v1/ ", "b")
    cli.run("model", "set", "b", "--format", MESSAGES)
    assert cli.json("route", "a")["url"] == "https://openrouter.ai/api/v1/chat/completions"
    assert cli.json("route", "b")["url"] == "https://api.deepseek.com/anthropic/v1/messages"


def test_a_key_goes_only_to_the_host_that_was_entered(cli):
    apis = ["https://other.example/v1", HOST + ":8443/v1", "http://relay.example/v1", "https://${HOST}/v1"]
    apis.append("https://other.example\\@relay.example/v1")
    models = {f"m{number}": listed(provider={"api": api}) for number, api in enumerate(apis)}
    load_catalog(cli, relay=entry(HOST + "/v1", models))
    add(cli, "relay", HOST, *models)
    assert {cli.json("route", model)["url"] for model in models} == {HOST + "/v1/chat/completions"}


def test_what_has_no_price_is_warned_of(cli):
    def warns(*args):
        result = cli.invoke(*args)
        assert result.exit_code == 0
        return "only unlimited accounts" in result.stderr

    load_catalog(cli, plan=entry(HOST + "/v1", {"free": listed(0)}))
    assert warns("provider", "add", "relay", "--base-url", HOST, "--key", "k")
    assert warns("model", "add", "free", "--provider", "relay")
    assert not warns("model", "set", "free", "--input-price", "0", "--output-price", "0")
    assert not warns("provider", "set", "relay", "--input-price", "1", "--output-price", "2")
    assert not warns("model", "add", "other", "--provider", "relay")


def test_settings_that_cannot_work_are_refused(cli):
    add(cli, "relay", HOST, "text-embedding-3", "m")
    assert served(cli, "other")[2] == "m"
    assert "cannot be the default" in refusal(cli, "model", "set", "text-embedding-3", "--default")
    assert "no vendor-run search" in refusal(cli, "model", "set", "m", "--web-search")
    cli.run("model", "set", "m", "--web-search", "--format", RESPONSES)
    assert "no vendor-run search" in refusal(cli, "model", "target", "add", "m", "--provider", "relay")
    assert "only target" in refusal(cli, "model", "target", "remove", "m", 2)
    assert "still serves" in refusal(cli, "provider", "remove", "relay")
    assert "holds a key" in refusal(cli, "provider", "set", "relay", "--base-url", HOST + "?key=secret")
    assert "FORMAT=URL" in refusal(cli, "provider", "set", "relay", "--url", CHAT)
    assert "base URL must" in refusal(cli, "provider", "set", "relay", "--base-url", "")
    assert [len(model["targets"]) for model in cli.json("model", "list")] == [1, 1]
