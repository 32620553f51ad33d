"""Where imported channels lead. No call is made, so these may have the vendors' own addresses."""

import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from gateway.routing.table import RoutingTable

from . import sites


def served(gateway, model="m", kind="chat"):
    gateway.open()
    return RoutingTable().route(model, kind).targets


@pytest.mark.parametrize(
    ("program", "urls"),
    [
        (
            "new-api",
            {
                (1, ""): "https://api.openai.com/v1/chat/completions",
                (1, " https://relay.example/a/ "): "https://relay.example/a/v1/chat/completions",
                (4, ""): "http://localhost:11434/v1/chat/completions",
                (8, "https://x.example/{model}/chat/completions?v=1"): "https://x.example/m/chat/completions?v=1",
                (14, "https://api.deepseek.com/anthropic"): "https://api.deepseek.com/anthropic/v1/messages",
                (17, ""): "https://dashscope.aliyuncs.com/compatible-mode/v1/chat/completions",
                (24, ""): "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent",
                (26, ""): "https://open.bigmodel.cn/api/paas/v4/chat/completions",
                (26, "glm-coding-plan"): "https://open.bigmodel.cn/api/coding/paas/v4/chat/completions",
                (42, ""): "https://api.mistral.ai/v1/chat/completions",
                (45, ""): "https://ark.cn-beijing.volces.com/api/v3/chat/completions",
            },
        ),
        (
            "one-api",
            {
                (8, "https://relay.example"): "https://relay.example/v1/chat/completions",
                (29, ""): "https://api.groq.com/openai/v1/chat/completions",
                (40, ""): "https://ark.cn-beijing.volces.com/api/v3/chat/completions",
                (45, ""): "https://api.x.ai/v1/chat/completions",
                (50, "https://x.example/inference"): "https://x.example/inference/chat/completions",
            },
        ),
    ],
)
def test_each_type_leads_where_it_did(carry, cli, program, urls):
    carry(program=program, channels=[{"type": number, "base_url": url} for number, url in urls])
    assert [target.url() for target in served(cli)] == list(urls.values())


def test_a_channel_that_cannot_be_carried_is_reported_and_costs_no_other(carry, cli):
    broken = [
        {"type": 57},
        {"type": 999},
        {"type": 60, "base_url": ""},
        {"base_url": "some-plan"},
        {"base_url": "https://user:secret-1@relay.example"},
        {"key": "secret-2\nsecret-3"},
        {"model_mapping": "{"},
        {"type": 33, "key": "secret-4"},
    ]
    report = carry(channels=[{"name": f"c{number}", **one} for number, one in enumerate([*broken, {}])])
    assert len(sites.notes(report, "provider")) == len(broken) and "secret-" not in json.dumps(report)
    assert [target.upstream.name for target in served(cli)] == ["c8"]


def test_order_weights_mappings_and_keys(carry, cli):
    pool = {"is_multi_key": True, "multi_key_status_list": {"0": 2, "2": 1}}
    report = carry(
        channels=[
            {"priority": -1, "model_mapping": {"m": "a", "a": "b", "b": "b"}},
            {"priority": 7, "weight": 5, "key": '["x", "y", "z"]', "channel_info": pool},
            {
                "priority": 7,
                "key": "x\r\n",
                "channel_info": pool,
                "models": "m, loop",
                "model_mapping": {"loop": "o", "o": "loop"},
            },
        ]
    )
    assert [
        (one.priority, one.weight, one.model, [key.secret for key in one.upstream.keys]) for one in served(cli)
    ] == [
        (1, 15, "m", ["y", "z"]),
        (1, 10, "m", []),
        (2, 10, "b", ["k"]),
    ]
    assert "loop at channel 3 (c)" in sites.notes(report, "dead")


def test_overrides_are_carried_or_named(carry, cli):
    steps = [
        {"mode": "set", "path": "thinking.type", "value": "disabled"},
        {"mode": "set", "path": "top_p", "value": 0.5, "keep_origin": True},
        {"mode": "delete", "path": "user"},
        {"mode": "set", "path": "model", "value": "real"},
        {"mode": "set", "path": "seed", "value": 1, "conditions": [{"path": "model"}]},
        {"mode": "set", "path": "messages.0.role", "value": "user"},
        {"mode": "set", "path": "stream", "value": False},
    ]
    headers = {"X-Key": "k {api_key}", "X-Ip": "{client_header:X-Ip}", "re:^x-": "", "*": "", "Host": "a"}
    setting = {"proxy": "http://127.0.0.1:9", "system_prompt": "Be brief."}
    report = carry(channels=[{"param_override": {"operations": steps}, "header_override": headers, "setting": setting}])
    [target] = served(cli)
    assert (target.model, target.upstream.headers, target.upstream.proxy) == (
        "real",
        {"x-key": "k {key}"},
        setting["proxy"],
    )
    assert target.body_patches == ({"thinking": {"type": "disabled"}, "top_p?": 0.5, "user": None},)
    said = sites.notes(report, "provider_setting")["channel 1 (c)"]
    assert all(
        name in said for name in ("seed", "messages.0.role", "stream", "X-Ip", "re:^x-", "Host", "system_prompt")
    )


def test_clouds_keep_their_deployments_regions_and_credentials(carry, cli):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "p-1",
        "client_email": "a@p.example",
        "private_key": pem.decode(),
    }
    claude, azure = "claude-sonnet-4-5-20250929", {"type": 3, "models": "gpt-4.1", "other": "2024-10-21"}
    carry(
        channels=[
            azure | {"created_time": sites.PAST},
            azure | {"created_time": sites.FAR},
            {
                "type": 33,
                "models": claude,
                "key": "ID|SECRET|eu-west-1\nAPIKEY|us-east-1",
                "channel_info": {"is_multi_key": True},
            },
            {
                "type": 41,
                "models": f"{claude},gemini-2.5-pro",
                "key": account,
                "other": {"default": "global", claude: "us-east5"},
            },
        ]
    )
    assert [target.url().removeprefix(sites.NOWHERE) for target in served(cli, "gpt-4.1")] == [
        f"/openai/deployments/{name}/chat/completions?api-version=2024-10-21" for name in ("gpt-41", "gpt-4.1")
    ]
    europe, america, vertex = served(cli, claude)
    assert (europe.model, europe.upstream.keys[0].secret) == (f"eu.anthropic.{claude}-v1:0", "ID:SECRET")
    assert america.url().startswith("https://bedrock-runtime.us-east-1.amazonaws.com/model/us.anthropic.")
    assert "/projects/p-1/locations/us-east5/publishers/anthropic/models/claude-sonnet-4-5@20250929" in vertex.url()
    assert "/locations/global/" in served(cli, "gemini-2.5-pro")[0].url()


def test_a_gateway_in_use_keeps_its_own_groups_targets_and_rules(carry, cli):
    cli.run("group", "add", "default", "--multiplier", "9")
    cli.run("provider", "add", "c", "--base-url", sites.NOWHERE, "--key", "own")
    cli.run("model", "add", "m", "--provider", "c", "--priority", "5")
    carry(users=[{}], channels=[{}])
    assert [(target.upstream.name, target.priority) for target in served(cli)] == [("c", 5), ("c-2", 6)]
    groups = {
        group["name"]: (group["multiplier"], group["providers"], group["default"])
        for group in cli.json("group", "list")
    }
    assert groups == {"default": ("9", None, False), "default-2": ("1", ["c-2"], False)}
    assert RoutingTable().tiers == {"prefix": True, "default": True}
