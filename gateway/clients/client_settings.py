"""Settings that point a coding agent or an SDK at this gateway."""

import json
import shlex
from collections.abc import Callable

from gateway import store
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.clients import shells
from gateway.clients.libraries import LIBRARIES
from gateway.clients.setup import ClientSettings, Setup, quoted
from gateway.protocol import host_fields
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import ANTHROPIC, GEMINI, RESPONSES
from gateway.routing.table import RoutingTable

KEY_PLACEHOLDER = "YOUR_GATEWAY_KEY"
# Gemini CLI sends its routing, search and compaction requests to these models, whichever one is chosen. Beside each
# are the names by which its settings can send those requests elsewhere.
GEMINI_SIDE_MODELS = {
    "gemini-3.5-flash-lite": ("flash-lite", "chat-compression-3.1-flash-lite"),
    "gemini-3-flash-preview": ("gemini-3-flash-base", "chat-compression-3-flash", "agent-history-provider-summarizer"),
    "gemini-3.1-pro-preview-customtools": (
        "chat-compression-default",
        "chat-compression-3-pro",
        "loop-detection-double-check",
    ),
}
_OTHER_NAMES = {
    "claude": "claude-code",
    "gemini": "gemini-cli",
    "google": "google-genai",
    "pydanticai": "pydantic-ai",
    **dict.fromkeys(("vercel", "vercel-ai", "vercel-ai-sdk"), "ai-sdk"),
    **dict.fromkeys(("agents", "agents-sdk", "openai-agents-sdk"), "openai-agents"),
    **dict.fromkeys(("app", "generic", "other"), "openai-compatible"),
}
_GEMINI_WINDOW = 1_048_576  # what Gemini CLI assumes of every model
_OPENCODE_SDKS = {ANTHROPIC: "anthropic", RESPONSES: "openai", GEMINI: "google"}


def for_client(
    client: str, table: RoutingTable, model: str | None = None, key: str | None = None, shell: str = "sh"
) -> ClientSettings:
    """The settings that make a client use a model here: the one named, or else the default one."""
    name = client.strip().lower().replace("_", "-").replace(" ", "-")
    name = _OTHER_NAMES.get(name, name)
    if name not in CLIENTS:
        raise InputError("The client must be one of {known}.", code="unknown_client", known=", ".join(CLIENTS))
    default = table.default()
    model = (model or "").strip() or (default["name"] if default else "")
    try:
        found = table.route(model).targets if model else ()
    except GatewayError as error:
        raise InputError(error.message) from None
    target = next((target for target in found if target.upstream.active), found[0] if found else None)
    key = (key or "").strip() or KEY_PLACEHOLDER
    setup = Setup(store.settings().public_url, key, model, target, table, shells.find(shell))
    settings = CLIENTS[name](setup)
    if model and not setup.window and name in ("claude-code", "codex", "gemini-cli", "opencode"):
        settings.notes.append(
            Message(
                "The model's context window is not known, so the client may compact too late.",
                code="client_window_unknown",
                hint=f"The operator can set it: gateway model set {shlex.quote(model)} --context-window TOKENS",
            )
        )
    return settings


def _claude_code(setup: Setup) -> ClientSettings:
    env = {"ANTHROPIC_BASE_URL": setup.url, "ANTHROPIC_AUTH_TOKEN": setup.key}
    if setup.model:
        roles = ("MODEL", *(f"DEFAULT_{family}_MODEL" for family in ("FABLE", "OPUS", "SONNET", "HAIKU")))
        env |= {f"ANTHROPIC_{role}": setup.model for role in roles}
    if setup.window:
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(setup.window)
    target = setup.target
    is_claude = target and target.format == ANTHROPIC and "claude" in target.model.lower()
    if target and is_claude and host_fields.takes_field(target.profile, "safeguards"):
        return ClientSettings(env, command="claude")
    note = Message(
        "Auto mode needs safety verdicts that only Anthropic gives, so use another permission mode.",
        code="client_no_auto_mode",
    )
    return ClientSettings(env, command="claude --permission-mode acceptEdits", notes=[note])


def _codex(setup: Setup) -> ClientSettings:
    lines = [f"model = {quoted(setup.shown_model)}", 'model_provider = "gateway"']
    if setup.window:
        lines += [
            f"model_context_window = {setup.window}",
            f"model_auto_compact_token_limit = {setup.window * 4 // 5}",
        ]
    lines += ["", "[model_providers.gateway]", 'name = "gateway"', f"base_url = {quoted(setup.url + '/v1')}"]
    lines += ['env_key = "GATEWAY_API_KEY"', 'wire_api = "responses"', ""]
    return ClientSettings({"GATEWAY_API_KEY": setup.key}, {"~/.codex/config.toml": "\n".join(lines)}, "codex")


def _gemini_cli(setup: Setup) -> ClientSettings:
    env = {"GOOGLE_GEMINI_BASE_URL": setup.url, "GEMINI_API_KEY": setup.key}
    config: dict[str, object] = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    if setup.model:
        env["GEMINI_MODEL"] = setup.model
    if setup.window and setup.window * 0.7 < _GEMINI_WINDOW / 2:  # where it would compact by itself
        config["model"] = {"compressionThreshold": round(0.7 * setup.window / _GEMINI_WINDOW, 4)}
    unserved = [side for side in GEMINI_SIDE_MODELS if setup.model and not _is_named(side, setup.table)]
    if uses := [use for side in unserved for use in GEMINI_SIDE_MODELS[side]]:
        overrides = [{"match": {"model": use}, "modelConfig": {"model": setup.model}} for use in uses]
        config["modelConfigs"] = {"customOverrides": overrides}
    notes: list[str] = [
        Message(
            "Side requests for {side} go to {model}.",
            code="client_side_requests_moved",
            side=side,
            model=setup.model,
        )
        if side in unserved
        else Message("Side requests for {side} go to that model.", code="client_side_requests_kept", side=side)
        for side in GEMINI_SIDE_MODELS
    ]
    return ClientSettings(env, {"~/.gemini/settings.json": json.dumps(config, indent=2)}, "gemini", notes)


def _is_named(model: str, table: RoutingTable) -> bool:
    """Whether the gateway serves this name on purpose, not merely as it serves any unknown one."""
    try:
        return table.route(model).tier != "default"
    except GatewayError:
        return False


def _opencode(setup: Setup) -> ClientSettings:
    """OpenCode speaks all four formats, so it is given the model's own."""
    model, wire_format = setup.shown_model, setup.target.format if setup.target else ""
    entry: dict[str, object] = {"reasoning": not setup.target or setup.target.profile.thinking != ()}
    if setup.target:
        # OpenCode keeps attachments from a model that is not said to take them.
        inputs = [kind for kind in ("image", "pdf") if kind in setup.target.profile.inputs]
        entry["modalities"] = {"input": ["text", *inputs], "output": ["text"]}
    if setup.target and setup.window:
        entry["limit"] = {"context": setup.window, "output": setup.target.profile.output_limit or 8192}
    provider = {
        "npm": f"@ai-sdk/{_OPENCODE_SDKS.get(wire_format, 'openai-compatible')}",
        "options": {
            "baseURL": setup.url + ("/v1beta" if wire_format == GEMINI else "/v1"),
            "apiKey": "{env:GATEWAY_API_KEY}",
        },
        "models": {model: entry},
    }
    config = {"model": f"gateway/{model}", "small_model": f"gateway/{model}", "provider": {"gateway": provider}}
    files = {"~/.config/opencode/opencode.json": json.dumps(config, indent=2, ensure_ascii=False)}
    return ClientSettings({"GATEWAY_API_KEY": setup.key}, files, "opencode")


def _cursor(setup: Setup) -> ClientSettings:
    return ClientSettings(
        notes=[
            Message("In Cursor's Settings, under Models:", code="cursor_settings"),
            Message("  OpenAI API Key: {key}", code="cursor_key", key=setup.key),
            Message("  Override OpenAI Base URL: {url}/v1", code="cursor_url", url=setup.url),
            Message("  Add a custom model: {model}", code="cursor_model", model=setup.shown_model),
            Message(
                "Cursor calls from its own servers, so the URL must be public HTTPS (GATEWAY_PUBLIC_URL).",
                code="cursor_public_url",
            ),
            Message("These steps follow reports and have not been run against Cursor.", code="cursor_untested"),
        ]
    )


CLIENTS: dict[str, Callable[[Setup], ClientSettings]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini-cli": _gemini_cli,
    "opencode": _opencode,
    "cursor": _cursor,
    **LIBRARIES,
}
