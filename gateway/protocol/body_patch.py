"""The operator's JSON merge patches (RFC 7386) for the body that goes upstream."""

from collections.abc import Iterator, Sequence
from typing import Any

from gateway.protocol.wire import Json

Path = tuple[str, ...]
DEFAULT_MARK = "?"  # after a field's name, it makes the value a default for requests that lack the field
_GEMINI_CONFIGS = ("generationConfig", "generation_config")
_LIMITS: tuple[Path, ...] = (
    *((name,) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")),
    *((config, name) for config in _GEMINI_CONFIGS for name in ("maxOutputTokens", "max_output_tokens")),
    ("inferenceConfig", "maxTokens"),
)
_HOLDERS = {path[0] for path in _LIMITS if len(path) > 1}
# The gateway has chosen these before it prices a request and reads its reply.
_RESERVED: tuple[Path, ...] = (
    *((name,) for name in ("model", "stream", "n")),
    *((config, name) for config in _GEMINI_CONFIGS for name in ("candidateCount", "candidate_count")),
)


def merge(body: Any, patch: Any) -> Any:
    """A patched copy. Objects are merged, null removes a field, and anything else replaces it."""
    if not isinstance(patch, dict):
        return patch
    merged = dict(body) if isinstance(body, dict) else {}
    for name, value in patch.items():
        if name.endswith(DEFAULT_MARK):
            merged.setdefault(name.removesuffix(DEFAULT_MARK), value)
        elif value is None:
            merged.pop(name, None)
        else:
            merged[name] = merge(merged.get(name), value)
    return merged


def apply(body: Json, patches: Sequence[Json], credit_limit: int | None) -> Json:
    """The body after each patch in turn, still within any output limit that was imposed for lack of credit."""
    patched = body
    for patch in patches:
        patched = merge(patched, patch)
    if patches and credit_limit is not None:
        imposed = dict(_found(body, _LIMITS))
        most = max(filter(None, imposed.values()), default=credit_limit)
        for path, value in (imposed | dict(_found(patched, _LIMITS))).items():
            capped: Any = min(value, most) if type(value) is int and value > 0 else most
            for name in reversed(path):
                capped = {name: capped}
            patched = merge(patched, capped)
    return patched


def output_limit(patches: Sequence[Json], asked: int | None) -> int | None:
    """The most that a request for `asked` tokens may produce once patched. None if nothing is known to limit it."""
    for patch in patches:
        given = list(_touched(patch, _LIMITS).values())
        if counts := [value for value in given if type(value) is int and value > 0]:
            asked = asked and max(asked, *counts)
        elif given or any(config in patch and not isinstance(patch[config], dict) for config in _HOLDERS):
            asked = None
    return asked


def reserved_in(patch: Json) -> list[str]:
    """The fields of a patch that it may not change."""
    return [".".join(path) for path in _touched(patch, _RESERVED)]


def _touched(patch: Json, paths: Sequence[Path]) -> dict[Path, Any]:
    """What a patch does at these paths, its defaults included."""
    return dict(_found(merge({}, patch), paths)) | dict(_found(patch, paths))


def _found(body: Json, paths: Sequence[Path]) -> Iterator[tuple[Path, Any]]:
    for path in paths:
        holder = body if len(path) == 1 else body.get(path[0])
        if isinstance(holder, dict) and path[-1] in holder:
            yield path, holder[path[-1]]
