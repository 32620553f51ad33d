"""Keeps from a strict host the betas and fields that it would refuse, as its profile lists them."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from gateway.protocol import hints
from gateway.protocol.codec import Dropped
from gateway.protocol.errors import invalid
from gateway.protocol.profiles import Profile
from gateway.protocol.wire import Json

_TOOL_SEARCH = "tool-search-tool-2025-10-19"
# The fields that each of Anthropic's betas brings. A path goes through lists, and `=` names one value of a field.
_FIELDS_OF = {
    "context-management-2025-06-27": ("context_management",),
    "effort-2025-11-24": ("output_config.effort",),
    "fine-grained-tool-streaming-2025-05-14": ("tools.eager_input_streaming",),
    _TOOL_SEARCH: ("tools.defer_loading",),
    "advanced-tool-use-2025-11-20": ("tools.input_examples", "tools.allowed_callers"),
    "prompt-caching-scope-2026-01-05": tuple(
        f"{holder}.cache_control.scope" for holder in ("system", "tools", "messages.content")
    ),
    "task-budgets-2026-03-13": ("output_config.task_budget",),
    "thinking-display-updates-2026-08-18": ("thinking.display=updates",),
    "per-turn-control-2026-07-01": ("messages.output_config",),
    "dangerous-tool-use-2026-09-03": ("safeguards",),
    "fast-mode-2026-02-01": ("speed",),
}
_STANDS_IN = {"advanced-tool-use": _TOOL_SEARCH}  # where only a part of a beta is offered, under another name
_ESSENTIAL = ("mcp_servers", "container", "inference_geo")  # without one of these, the request means something else
_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8})$")


def is_strict(profile: Profile) -> bool:
    return bool(profile.refused_fields) or profile.betas is not None or profile.body_fields is not None


def fit(body: Json, header: str, profile: Profile, kept: Collection[str], dropped: Dropped) -> str:
    """Remove from a body what its host refuses, and return what to send of the client's `anthropic-beta` header.

    The top-level fields in `kept` are the operator's own.
    """
    asked = [beta for piece in header.split(",") if (beta := piece.strip())]
    for path in profile.refused_fields:
        if path not in hints.BY_NAME:  # those are gone already, or have been replaced
            _remove(body, path, dropped)
    betas = asked if profile.betas is None else _fit_betas(body, asked, profile.betas, dropped)
    for name in [name for name in body if not (takes_field(profile, name) or name in kept)]:
        if name in _ESSENTIAL and body[name]:
            raise invalid(name, "this model's host does not take it")
        if body.pop(name) is not None:
            dropped[name[:100]] = None
    return ",".join(betas)


def takes_field(profile: Profile, name: str) -> bool:
    """Whether the host takes a top-level field: one on its list, or one that comes with a beta on its list."""
    if profile.body_fields is None or name in profile.body_fields:
        return True
    return any(name in paths and _is_listed(beta, profile.betas or ()) for beta, paths in _FIELDS_OF.items())


def _fit_betas(body: Json, asked: Iterable[str], listed: tuple[str, ...], dropped: Dropped) -> list[str]:
    betas = []
    for beta in asked:
        sent = beta if _is_listed(beta, listed) else _STANDS_IN.get(_DATE.sub("", beta), "")
        if _is_listed(sent, listed):
            betas.append(sent)
        else:
            dropped[f"anthropic-beta.{beta[:60]}"] = None
    for beta, paths in _FIELDS_OF.items():
        if not _is_listed(beta, listed):
            for path in paths:
                _remove(body, path, dropped)
        elif not _is_listed(beta, [_DATE.sub("", sent) for sent in betas]) and any(_holders(body, p) for p in paths):
            betas.append(beta)  # a cloud may still want the beta for a field that Anthropic has released
    return list(dict.fromkeys(betas))


def _is_listed(beta: str, listed: Iterable[str]) -> bool:
    """Whether a beta is on a list, where a name without a date stands for each of its dates."""
    return not {beta, _DATE.sub("", beta)}.isdisjoint(listed)


def _remove(body: Json, path: str, dropped: Dropped) -> None:
    field = path.partition("=")[0]
    for holder in _holders(body, path):
        if holder.pop(field.rpartition(".")[2]) is not None:
            dropped[field] = None
    if body.get("output_config") == {}:
        del body["output_config"]


def _holders(body: Json, path: str) -> list[Json]:
    """The objects that hold the field at a path."""
    path, _, value = path.partition("=")
    *parents, name = path.split(".")
    level = [body]
    for parent in parents:
        level = [child for holder in level for child in _objects(holder.get(parent))]
    return [holder for holder in level if name in holder and (not value or holder[name] == value)]


def _objects(value: Any) -> Iterator[Json]:
    return (item for item in (value if isinstance(value, list) else [value]) if isinstance(item, dict))
