"""LiteLLM's config file. No call is made, so it may have the vendors' own addresses."""

import base64
import hashlib
import json

import pytest

from gateway.accounts import old_passwords
from gateway.importers import litellm
from gateway.importers.report import Report

from . import sites
from .test_channels import served

CONFIG = """\
# 配置
model_list:
  - model_name: chat
    litellm_params: &main
      model: openai/gpt-4o
      api_key: os.environ/TEST_VENDOR_KEY
      api_base: https://relay.example/v1
      rpm: 300
      temperature: 0.2
    model_info: {mode: chat, input_cost_per_token: 3e-6, output_cost_per_token: 0.000012}
  - model_name: chat
    litellm_params:
      <<: *main
      api_key: "literal-secret"
      rpm: 100
  - model_name: 本地/*
    litellm_params: {model: "ollama_chat/org/*", input_cost_per_token: 0, output_cost_per_token: 0}
router_settings:
  model_group_alias: {gpt-4: chat, small: 本地/Qwen3}
  fallbacks: [{chat: [small]}]
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.setenv("TEST_VENDOR_KEY", "from-environment")
    for name in ("OLLAMA_API_BASE", "OLLAMA_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"):
        monkeypatch.delenv(name, raising=False)

    def write(text=CONFIG, encoding="utf-8", name="config.yaml"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def test_shares_aliases_patterns_and_fallbacks(cli, config):
    report = cli.json("import", "litellm", config())
    found = [(one.priority, one.weight, one.model, one.upstream.keys[0].secret) for one in served(cli, "gpt-4")]
    assert found == [
        (1, 300, "gpt-4o", "from-environment"),
        (1, 100, "gpt-4o", "literal-secret"),
        (2, 1, "org/Qwen3", "none"),
    ]
    assert [(one.model, one.url()) for one in served(cli, "本地/Llama")] == [
        ("org/Llama", "http://127.0.0.1:11434/v1/chat/completions")
    ]
    assert served(cli, "chat")[0].prices.input == 3 * 10**9 and "chat (openai/gpt-4o)" in sites.notes(
        report, "catalog_price"
    )
    assert "many models" in cli.refusal("model", "alias", "x", "本地/*") and "secret" not in json.dumps(report)
    before = sites.everything(cli)
    cli.run("import", "litellm", config())
    assert sites.everything(cli) == before


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CONFIG, "utf-8-sig"),
        (CONFIG.replace("\n", "\r\n"), "utf-16"),
        ("\ufeff" + CONFIG, "utf-16-be"),
        (CONFIG.replace("\n", "\r"), "utf-8"),
        (CONFIG.replace("\n", "  \n\n").rstrip(), "utf-8"),
        (CONFIG.replace("\n", "\t\n"), "utf-8"),
        (f"---\n{CONFIG}...\n", "utf-8"),
        (CONFIG.replace(": ", ":\xa0"), "utf-8"),
        (CONFIG.replace("0.2", '"0.2"').replace("mode: chat", "mode: Chat"), "utf-8"),
    ],
    ids=range(9),
)
def test_it_reads_the_same_however_an_editor_saved_it(config, text, encoding):
    assert litellm.read(config(text, encoding), None, None, Report()) == litellm.read(config(), None, None, Report())


@pytest.mark.parametrize(
    ("text", "encoding", "said"),
    [
        (CONFIG, "gbk", "Save it as UTF-8"),
        (CONFIG.replace('"literal-secret"', "literal-secret: x"), "utf-8", "line 14"),
        ("", "utf-8", "no model_list"),
        ("model_list: {a: b}", "utf-8", "must be a list"),
        ("include: [config.yaml]", "utf-8", "includes itself"),
        ("include: [absent.yaml]", "utf-8", "No such file"),
        ("model_list: [{model_name: a, litellm_params: &p {model: [*p]}}]", "utf-8", "contains itself"),
        ("model_list: !!python/object/apply:os.getpid []", "utf-8", "line 1"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_is_refused_without_quoting_it(cli, config, text, encoding, said):
    refusal = cli.refusal("import", "litellm", config(text, encoding))
    assert said in refusal and "literal-secret" not in refusal


def test_included_files_extend_the_list_and_an_entry_that_lacks_something_is_reported(cli, config, monkeypatch):
    more = """
model_list:
  - {model_name: sonnet, litellm_params: {model: claude-sonnet-4-6, temperature: 0.3, max_tokens: 9}}
  - {model_name: odd, litellm_params: {model: somewhere/x}}
  - {model_name: role, litellm_params: {model: bedrock/amazon.nova-pro-v1:0}}
  - {model_name: hourly, litellm_params: {model: ollama/x, input_cost_per_second: 0.1}}
"""
    config(more, name="more.yaml")
    report = cli.json("import", "litellm", path := config(f"include: [more.yaml]\n{CONFIG}"))
    assert list(sites.notes(report, "model")) == ["sonnet (entry 4)", "odd (entry 5)", "role (entry 6)"]
    assert list(sites.notes(report, "unpriced")) == ["hourly (ollama/x)"]

    monkeypatch.setenv("ANTHROPIC_API_KEY", "usual")
    listed = {
        "input_cost_per_token": 3e-6,
        "output_cost_per_token": 1.5e-5,
        "input_cost_per_token_above_200k_tokens": 6e-6,
    }
    price_map = config(json.dumps({"claude-sonnet-4-6": listed}), name="prices.json")
    assert (
        "max_tokens"
        in sites.notes(cli.json("import", "litellm", path, "--prices", price_map), "provider_setting")["sonnet"]
    )
    [target] = served(cli, "sonnet")
    assert (target.url(), target.upstream.keys[0].secret) == ("https://api.anthropic.com/v1/messages", "usual")
    assert target.body_patches == ({"temperature?": 0.3},) and target.prices.for_prompt(200_001).input == 6 * 10**9


@pytest.mark.parametrize(
    ("shared", "arguments", "is_same"),
    [
        ("path", (), False),
        ("vendor", (), False),
        ("master", (), False),
        ("path vendor", (), True),
        ("path master", (), True),
        ("master vendor", (), True),
        ("path vendor", ("--site", "staging"), False),
    ],
)
def test_one_thing_in_common_does_not_make_two_proxies_one(cli, config, shared, arguments, is_same):
    def proxy(model, path, vendor, master):
        params = {"model": f"openai/{model}", "api_key": vendor}
        settings = {"master_key": f"sk-{master * 20}"}
        text = json.dumps(
            {"model_list": [{"model_name": model, "litellm_params": params}], "general_settings": settings}
        )
        return config(text, name=f"{path}.yaml")

    cli.run("import", "litellm", proxy("a", "a", "a", "a"))
    second = proxy("b", *("a" if part in shared else "b" for part in ("path", "vendor", "master")))
    report = cli.json("import", "litellm", second, *arguments)
    assert bool(report["carried_before"]) == is_same
    assert bool(sites.notes(report, "ended")) == (is_same and "master" not in shared)
    assert not cli.json("import", "litellm", second.rename(second.with_name("moved.yaml")), *arguments)["carried"]


def test_a_short_master_key_is_left_out(cli, config):
    report = cli.json("import", "litellm", config(f"{CONFIG}general_settings: {{master_key: sk-1234}}"))
    assert "short" in sites.notes(report, "setting")["the master key"] and "keys" not in report["carried"]


def test_its_password_hashes_are_understood():
    salt = b"0123456789abcdef"
    stored = (
        "scrypt:" + base64.b64encode(salt + hashlib.scrypt(b"pw", salt=salt, n=16_384, r=8, p=1, dklen=32)).decode()
    )
    assert (
        old_passwords.is_one(stored) and old_passwords.matches(stored, "pw") and not old_passwords.matches(stored, "no")
    )
