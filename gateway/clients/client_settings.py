"""Settings that point a coding agent or an SDK at this gateway."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway import store
from gateway.base.errors import InputError
from gateway.base.messages import Message
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import ANTHROPIC, GEMINI, RESPONSES
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Target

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
_GEMINI_WINDOW = 1_048_576  # what Gemini CLI assumes of every model
_OPENCODE_SDKS = {ANTHROPIC: "anthropic", RESPONSES: "openai", GEMINI: "google"}


@dataclass(frozen=True)
class ClientSettings:
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    command: str = ""
    notes: list[str] = field(default_factory=list)

    def as_text(self) -> str:
        """Each piece as it is to be pasted."""
        pieces = ["\n".join(f"export {name}={shlex.quote(value)}" for name, value in self.env.items())]
        pieces += [f"# {path}\n{content.strip()}" for path, content in self.files.items()]
        pieces += ["\n".join(f"# {note}" for note in self.notes), self.command]
        return "\n\n".join(filter(None, pieces))


@dataclass(frozen=True)
class _Setup:
    """What a client's settings are made from."""

    url: str
    key: str
    model: str
    target: Target | None
    table: RoutingTable

    @property
    def window(self) -> int | None:
        return self.target.profile.context_window if self.target else None


def for_client(client: str, table: RoutingTable, model: str | None = None, key: str | None = None) -> ClientSettings:
    """The settings that make a client use a model here: the one named, or else the default one."""
    name = client.strip().lower().replace("_", "-").replace(" ", "-")
    name = {"claude": "claude-code", "gemini": "gemini-cli", "google": "google-genai"}.get(name, name)
    if name not in CLIENTS:
        raise InputError("The client must be one of {known}.", code="unknown_client", known=", ".join(CLIENTS))
    default = table.default()
    model = (model or "").strip() or (default["name"] if default else "")
    try:
        found = table.route(model).targets if model else ()
    except GatewayError as error:
        raise InputError(error.message) from None
    target = next((target for target in found if target.upstream.active), found[0] if found else None)
    setup = _Setup(store.settings().public_url, (key or "").strip() or KEY_PLACEHOLDER, model, target, table)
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


def _claude_code(setup: _Setup) -> ClientSettings:
    env = {"ANTHROPIC_BASE_URL": setup.url, "ANTHROPIC_AUTH_TOKEN": setup.key}
    if setup.model:
        roles = ("MODEL", *(f"DEFAULT_{family}_MODEL" for family in ("FABLE", "OPUS", "SONNET", "HAIKU")))
        env |= {f"ANTHROPIC_{role}": setup.model for role in roles}
    if setup.window:
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(setup.window)
    if setup.target and setup.target.format == ANTHROPIC and "claude" in setup.target.model.lower():
        return ClientSettings(env, command="claude")
    note = Message(
        "Auto mode needs safety verdicts that only Anthropic gives, so use another permission mode.",
        code="client_no_auto_mode",
    )
    return ClientSettings(env, command="claude --permission-mode acceptEdits", notes=[note])


def _codex(setup: _Setup) -> ClientSettings:
    lines = [f"model = {_quoted(setup.model or 'MODEL')}", 'model_provider = "gateway"']
    if setup.window:
        lines += [
            f"model_context_window = {setup.window}",
            f"model_auto_compact_token_limit = {setup.window * 4 // 5}",
        ]
    lines += ["", "[model_providers.gateway]", 'name = "gateway"', f"base_url = {_quoted(setup.url + '/v1')}"]
    lines += ['env_key = "GATEWAY_API_KEY"', 'wire_api = "responses"', ""]
    return ClientSettings({"GATEWAY_API_KEY": setup.key}, {"~/.codex/config.toml": "\n".join(lines)}, "codex")


def _gemini_cli(setup: _Setup) -> ClientSettings:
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


def _opencode(setup: _Setup) -> ClientSettings:
    """OpenCode speaks all four formats, so it is given the model's own."""
    model, wire_format = setup.model or "MODEL", setup.target.format if setup.target else ""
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


def _cursor(setup: _Setup) -> ClientSettings:
    return ClientSettings(
        notes=[
            Message("In Cursor's Settings, under Models:", code="cursor_settings"),
            Message("  OpenAI API Key: {key}", code="cursor_key", key=setup.key),
            Message("  Override OpenAI Base URL: {url}/v1", code="cursor_url", url=setup.url),
            Message("  Add a custom model: {model}", code="cursor_model", model=setup.model or "MODEL"),
            Message(
                "Cursor calls from its own servers, so the URL must be public HTTPS (GATEWAY_PUBLIC_URL).",
                code="cursor_public_url",
            ),
            Message("These steps follow reports and have not been run against Cursor.", code="cursor_untested"),
        ]
    )


def _openai(setup: _Setup) -> ClientSettings:
    call = f'openai.OpenAI().responses.create(model={_quoted(setup.model or "MODEL")}, input="Hello").output_text'
    return ClientSettings(
        {"OPENAI_BASE_URL": f"{setup.url}/v1", "OPENAI_API_KEY": setup.key},
        command=_python("import openai", call),
    )


def _anthropic(setup: _Setup) -> ClientSettings:
    arguments = (
        f'model={_quoted(setup.model or "MODEL")}, max_tokens=1024, messages=[{{"role": "user", "content": "Hello"}}]'
    )
    call = f"anthropic.Anthropic().messages.create({arguments}).content"
    return ClientSettings(
        {"ANTHROPIC_BASE_URL": setup.url, "ANTHROPIC_API_KEY": setup.key},
        command=_python("import anthropic", call),
    )


def _google_genai(setup: _Setup) -> ClientSettings:
    call = f'client.models.generate_content(model={_quoted(setup.model or "MODEL")}, contents="Hello").text'
    command = _python("from google import genai; client = genai.Client()", call)
    return ClientSettings({"GOOGLE_GEMINI_BASE_URL": setup.url, "GEMINI_API_KEY": setup.key}, command=command)


def _curl(setup: _Setup) -> ClientSettings:
    body = json.dumps({"model": setup.model or "MODEL", "messages": [{"role": "user", "content": "Hello"}]})
    words = ["curl", f"{setup.url}/v1/chat/completions", "-H", f"Authorization: Bearer {setup.key}"]
    return ClientSettings(command=shlex.join([*words, "-H", "Content-Type: application/json", "-d", body]))


def _quoted(text: str) -> str:
    """A string literal that TOML and Python read alike."""
    return json.dumps(text, ensure_ascii=False)


def _python(setup: str, expression: str) -> str:
    return shlex.join(["python", "-c", f"{setup}; print({expression})"])


CLIENTS: dict[str, Callable[[_Setup], ClientSettings]] = {
    "claude-code": _claude_code,
    "codex": _codex,
    "gemini-cli": _gemini_cli,
    "opencode": _opencode,
    "cursor": _cursor,
    "openai": _openai,
    "anthropic": _anthropic,
    "google-genai": _google_genai,
    "curl": _curl,
}
