"""A channel's changes to each request, as extra headers and a merge patch for the body."""

import re
from collections.abc import Callable
from typing import Any

from gateway.importers.one_api.connections import json_object
from gateway.importers.one_api.tables import Channel
from gateway.protocol import body_patch
from gateway.protocol.wire import Json
from gateway.services import providers

Lost = Callable[[str], None]  # takes what could not be carried
_FIELD_PATH = re.compile(r"[A-Za-z_][\w-]*(\.[A-Za-z_][\w-]*)*")  # with no index into a list
_SWITCHES = ("system_prompt", "thinking_to_content", "force_format", "pass_through_body_enabled")


def headers(channel: Channel, lost: Lost) -> dict[str, str]:
    found = (
        {"OpenAI-Organization": channel.open_ai_organization.strip()} if channel.open_ai_organization.strip() else {}
    )
    for name, value in json_object(channel, "header_override").items():
        text = str(value).strip().replace("{api_key}", "{key}")
        if name.strip() == "*" or "{client_header:" in text or not providers.is_valid_header(name.strip(), text):
            lost(f"the header override {name}")
        else:
            found[name.strip()] = text
    return found


def body(channel: Channel, lost: Lost) -> Json:
    """A channel's parameter overrides as a merge patch. It may set `model`, which the caller takes out."""
    given = json_object(channel, "param_override")
    operations = given.get("operations")
    patch = {name: value for name, value in given.items() if name != "operations"}
    for step in operations if isinstance(operations, list) else ():
        step = step if isinstance(step, dict) else {}
        mode, path = step.get("mode"), str(step.get("path") or "")
        if mode in ("set", "delete") and _FIELD_PATH.fullmatch(path) and not step.get("conditions"):
            keeps = body_patch.DEFAULT_MARK if mode == "set" and step.get("keep_origin") else ""
            _put(patch, (path + keeps).split("."), step.get("value") if mode == "set" else None)
        else:
            lost(
                f"the parameter override that does `{mode}` on `{path}`{' if conditions hold' * ('conditions' in step)}"
            )
    for name, value in list(patch.items()):
        if body_patch.reserved_in({name: value}) and not (name == "model" and isinstance(value, str)):
            lost(f"the parameter override of {name}")
            del patch[name]
    return patch


def note_others(channel: Channel, lost: Lost) -> None:
    setting = json_object(channel, "setting") | ({"system_prompt": True} if channel.system_prompt.strip() else {})
    for name in filter(setting.get, _SWITCHES):
        lost(f"its {name}")
    if channel.status_code_mapping.strip() not in ("", "{}", "null"):
        lost("its status_code_mapping")


def _put(patch: Json, path: list[str], value: Any) -> None:
    for name in path[:-1]:
        if not isinstance(patch.get(name), dict):
            patch[name] = {}
        patch = patch[name]
    patch[path[-1]] = value
