"""Settings that point a coding agent or an SDK at this gateway."""

import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field

from gateway import store
from gateway.base.errors import InputError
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
class _Asked:
    url: str
    key: str
    model: str
    target: Target | None
    table: RoutingTable

    @property
    def window(self) -> int | None:
        return self.target.profile.context_window if self.target else None


def for_client(client: str, table: RoutingTable, model: str | None = None, key: str | None = None) -> ClientSettings:
    """With no model named, the default one."""
    name = client.strip().lower().replace("_", "-").replace(" ", "-")
    name = {"claude": "claude-code", "gemini": "gemini-cli", "google": "google-genai"}.get(name, name)
    if name not in CLIENTS:
        raise InputError(f"The client must be one of {', '.join(CLIENTS)}.")
    default = table.default()
    model = (model or "").strip() or (default["name"] if default else "")
    try:
        found = table.route(model).targets if model else ()
    except GatewayError as error:
        raise InputError(error.message) from None
    target = next((target for target in found if target.upstream.active), found[0] if found else None)
    asked = _Asked(store.settings().public_url, (key or "").strip() or KEY_PLACEHOLDER, model, target, table)
    settings = CLIENTS[name](asked)
    if model and not asked.window and name in ("claude-code", "codex", "gemini-cli", "opencode"):
        settings.notes.append(
            "The model's context window is not known, so the client may compact too late. The operator can set it: "
            f"gateway model set {shlex.quote(model)} --context-window TOKENS"
        )
    return settings


def _claude_code(asked: _Asked) -> ClientSettings:
    env = {"ANTHROPIC_BASE_URL": asked.url, "ANTHROPIC_AUTH_TOKEN": asked.key}
    if asked.model:
        roles = ("MODEL", *(f"DEFAULT_{family}_MODEL" for family in ("FABLE", "OPUS", "SONNET", "HAIKU")))
        env |= {f"ANTHROPIC_{role}": asked.model for role in roles}
    if asked.window:
        env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(asked.window)
    if asked.target and asked.target.format == ANTHROPIC and "claude" in asked.target.model.lower():
        return ClientSettings(env, command="claude")
    note = "Auto mode needs safety verdicts that only Anthropic gives, so use another permission mode."
    return ClientSettings(env, command="claude --permission-mode acceptEdits", notes=[note])


def _codex(asked: _Asked) -> ClientSettings:
    lines = [f"model = {_quoted(asked.model or 'MODEL')}", 'model_provider = "gateway"']
    if asked.window:
        lines += [f"model_context_window = {asked.window}", f"model_auto_compact_token_limit = {asked.window * 4 // 5}"]
    lines += ["", "[model_providers.gateway]", 'name = "gateway"', f"base_url = {_quoted(asked.url + '/v1')}"]
    lines += ['env_key = "GATEWAY_API_KEY"', 'wire_api = "responses"', ""]
    return ClientSettings({"GATEWAY_API_KEY": asked.key}, {"~/.codex/config.toml": "\n".join(lines)}, "codex")


def _gemini_cli(asked: _Asked) -> ClientSettings:
    env = {"GOOGLE_GEMINI_BASE_URL": asked.url, "GEMINI_API_KEY": asked.key}
    config: dict[str, object] = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    if asked.model:
        env["GEMINI_MODEL"] = asked.model
    if asked.window and asked.window * 0.7 < _GEMINI_WINDOW / 2:  # where it would compact by itself
        config["model"] = {"compressionThreshold": round(0.7 * asked.window / _GEMINI_WINDOW, 4)}
    unserved = [side for side in GEMINI_SIDE_MODELS if asked.model and not _is_named(side, asked.table)]
    if uses := [use for side in unserved for use in GEMINI_SIDE_MODELS[side]]:
        overrides = [{"match": {"model": use}, "modelConfig": {"model": asked.model}} for use in uses]
        config["modelConfigs"] = {"customOverrides": overrides}
    notes = [
        f"Side requests for {side} go to {asked.model if side in unserved else 'that model'}."
        for side in GEMINI_SIDE_MODELS
    ]
    return ClientSettings(env, {"~/.gemini/settings.json": json.dumps(config, indent=2)}, "gemini", notes)


def _is_named(model: str, table: RoutingTable) -> bool:
    """Whether the gateway serves this name on purpose, not merely as it serves any unknown one."""
    try:
        return table.route(model).tier != "default"
    except GatewayError:
        return False


def _opencode(asked: _Asked) -> ClientSettings:
    """OpenCode speaks all four formats, so it is given the model's own."""
    model, wire_format = asked.model or "MODEL", asked.target.format if asked.target else ""
    entry: dict[str, object] = {"reasoning": not asked.target or asked.target.profile.thinking != ()}
    if asked.target:
        # OpenCode keeps attachments from a model that is not said to take them.
        inputs = [kind for kind in ("image", "pdf") if kind in asked.target.profile.inputs]
        entry["modalities"] = {"input": ["text", *inputs], "output": ["text"]}
    if asked.target and asked.window:
        entry["limit"] = {"context": asked.window, "output": asked.target.profile.output_limit or 8192}
    provider = {
        "npm": f"@ai-sdk/{_OPENCODE_SDKS.get(wire_format, 'openai-compatible')}",
        "options": {
            "baseURL": asked.url + ("/v1beta" if wire_format == GEMINI else "/v1"),
            "apiKey": "{env:GATEWAY_API_KEY}",
        },
        "models": {model: entry},
    }
    config = {"model": f"gateway/{model}", "small_model": f"gateway/{model}", "provider": {"gateway": provider}}
    files = {"~/.config/opencode/opencode.json": json.dumps(config, indent=2, ensure_ascii=False)}
    return ClientSettings({"GATEWAY_API_KEY": asked.key}, files, "opencode")


def _cursor(asked: _Asked) -> ClientSettings:
    return ClientSettings(
        notes=[
            "In Cursor's Settings, under Models:",
            f"  OpenAI API Key: {asked.key}",
            f"  Override OpenAI Base URL: {asked.url}/v1",
            f"  Add a custom model: {asked.model or 'MODEL'}",
            "Cursor calls from its own servers, so the URL must be public HTTPS (GATEWAY_PUBLIC_URL).",
            "These steps follow reports and have not been run against Cursor.",
        ]
    )


def _openai(asked: _Asked) -> ClientSettings:
    call = f'openai.OpenAI().responses.create(model={_quoted(asked.model or "MODEL")}, input="Hello").output_text'
    return ClientSettings(
        {"OPENAI_BASE_URL": f"{asked.url}/v1", "OPENAI_API_KEY": asked.key}, command=_python("import openai", call)
    )


def _anthropic(asked: _Asked) -> ClientSettings:
    arguments = (
        f'model={_quoted(asked.model or "MODEL")}, max_tokens=1024, messages=[{{"role": "user", "content": "Hello"}}]'
    )
    call = f"anthropic.Anthropic().messages.create({arguments}).content"
    return ClientSettings(
        {"ANTHROPIC_BASE_URL": asked.url, "ANTHROPIC_API_KEY": asked.key}, command=_python("import anthropic", call)
    )


def _google_genai(asked: _Asked) -> ClientSettings:
    call = f'client.models.generate_content(model={_quoted(asked.model or "MODEL")}, contents="Hello").text'
    command = _python("from google import genai; client = genai.Client()", call)
    return ClientSettings({"GOOGLE_GEMINI_BASE_URL": asked.url, "GEMINI_API_KEY": asked.key}, command=command)


def _curl(asked: _Asked) -> ClientSettings:
    body = json.dumps({"model": asked.model or "MODEL", "messages": [{"role": "user", "content": "Hello"}]})
    words = ["curl", f"{asked.url}/v1/chat/completions", "-H", f"Authorization: Bearer {asked.key}"]
    return ClientSettings(command=shlex.join([*words, "-H", "Content-Type: application/json", "-d", body]))


def _quoted(text: str) -> str:
    """A string literal that TOML and Python read alike."""
    return json.dumps(text, ensure_ascii=False)


def _python(setup: str, expression: str) -> str:
    return shlex.join(["python", "-c", f"{setup}; print({expression})"])


CLIENTS: dict[str, Callable[[_Asked], ClientSettings]] = {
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
