"""What `gateway connect` prints. The real coding agents run on it in tests/agents."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Gateway

WINDOW = ["--context-window", "128000"]
ODD_NAME = 'it\'s "$(odd)" 模型'


@pytest.fixture
def commands(tmp_path):
    return Gateway(tmp_path, GATEWAY_PUBLIC_URL="https://llm.example")


@pytest.mark.heavy  # each SDK takes seconds to import
@pytest.mark.parametrize("client", ["openai", "anthropic", "google-genai", "curl"])
def test_the_text_for_an_sdk_runs_as_pasted(gateway, vendor, client):
    route = gateway.route(vendor, CHAT, name=None if client == "google-genai" else f"{ODD_NAME} {client}")
    script = gateway.run("connect", client, "--model", route.model, "--key", route.key)
    env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath])}
    done = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, timeout=120, check=False)
    assert "Hello." in done.stdout, done.stderr


@pytest.mark.parametrize("format", FORMATS)
def test_claude_code_is_left_in_auto_mode_only_on_anthropic(commands, vendor, format):
    model = commands.route(vendor, format, model=WINDOW).model
    settings = commands.json("connect", " Claude Code ", "--model", model)
    assert settings["command"] == ("claude" if format == MESSAGES else "claude --permission-mode acceptEdits")
    env = settings["env"]
    assert (env["ANTHROPIC_BASE_URL"], env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"]) == ("https://llm.example", "128000")
    assert {value for name, value in env.items() if name.endswith("_MODEL")} == {model}


def test_codex_gets_valid_toml_that_compacts_inside_the_window(commands, vendor):
    commands.route(vendor, CHAT, name=ODD_NAME, model=WINDOW)
    config = tomllib.loads(commands.json("connect", "codex")["files"]["~/.codex/config.toml"])
    assert (config["model"], config["model_providers"]["gateway"]["base_url"]) == (ODD_NAME, "https://llm.example/v1")
    assert config["model_auto_compact_token_limit"] < config["model_context_window"] == 128_000


def test_gemini_cli_redirects_only_the_side_requests_that_the_gateway_has_no_model_for(commands, vendor):
    model = commands.route(vendor, CHAT).model
    commands.route(vendor, GEMINI, name="gemini-3-flash-preview")
    config = json.loads(commands.json("connect", "gemini-cli")["files"]["~/.gemini/settings.json"])
    moved = {one["match"]["model"]: one["modelConfig"]["model"] for one in config["modelConfigs"]["customOverrides"]}
    assert (moved["chat-compression-default"], "gemini-3-flash-base" in moved) == (model, False)


@pytest.mark.parametrize(
    ("format", "package"),
    [(CHAT, "openai-compatible"), (RESPONSES, "openai"), (MESSAGES, "anthropic"), (GEMINI, "google")],
)
def test_opencode_speaks_the_models_own_format(commands, vendor, format, package):
    model = commands.route(vendor, format, model=WINDOW).model
    [content] = commands.json("connect", "opencode")["files"].values()
    provider = json.loads(content)["provider"]["gateway"]
    assert (provider["npm"], provider["models"][model]["limit"]["context"]) == (f"@ai-sdk/{package}", 128_000)


def test_an_unknown_window_and_cursors_standing_are_stated(commands, vendor):
    commands.route(vendor, CHAT, "unheard-of")
    assert "--context-window" in commands.run("connect", "codex")
    assert "not been run against Cursor" in commands.run("connect", "cursor")


def test_powershell_gets_its_own_variables_and_quoting(commands, vendor):
    commands.route(vendor, CHAT, name=ODD_NAME)
    text = commands.run("connect", "langchain", "--shell", " PowerShell ", "--key", "it's\u2019$key")
    assert text.startswith(
        "$env:OPENAI_BASE_URL = 'https://llm.example/v1'\n$env:OPENAI_API_KEY = 'it''s\u2019\u2019$key'"
    )
    assert json.dumps(ODD_NAME, ensure_ascii=False) in text.partition("@'\n")[2].partition("\n'@ | python -")[0]
    assert commands.run("connect", "curl", "--shell", "pwsh").startswith("Invoke-RestMethod -Method Post")
    assert "sh, powershell" in commands.refusal("connect", "curl", "--shell", "cmd")


def test_any_other_app_is_told_what_to_type_into_its_settings(commands, vendor):
    model = commands.route(vendor, CHAT, model=WINDOW).model
    text = commands.run("connect", "OpenAI compatible", "--key", "the-key")
    for line in ("Base URL: https://llm.example/v1", "API key: the-key", f"Model: {model}", "Context window: 128000"):
        assert line in text


def test_an_unknown_client_is_told_the_choices(commands):
    result = commands.invoke("connect", "notepad")
    assert (result.exit_code != 0, "claude-code, codex" in result.output) == (True, True)
