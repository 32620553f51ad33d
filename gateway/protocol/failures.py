"""Classifies an upstream's error, whichever vendor's JSON shape it has."""

import re
from typing import Any, Literal

from gateway.protocol import wire

Kind = Literal[
    "bad_request", "overflow", "too_large", "stale_state", "bad_key", "no_quota", "rate_limit", "no_model", "server"
]
MAX_MESSAGE = 2000
_REFUSED = (400, 415, 422)


class UpstreamError(Exception):
    """A failure reported by an upstream. `kind` says what went wrong, in the same terms for every vendor."""

    def __init__(
        self,
        kind: Kind,
        message: str,
        *,
        status: int | None = None,
        code: str | None = None,
        param: str | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.status = status
        self.code = code
        self.param = param
        self.retry_after = retry_after


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_OVERFLOW = _any_of(
    "context_length_exceeded|too_many_prompt_tokens|exceed_context_size|model_context_window_exceeded",
    "(prompt|input) (is )?too long|maximum (context|prompt) length|context (size|length|window) (has been )?exceeded",
    "exceed(s|ed)? (the )?(model's )?(maximum |available )?(context|model token limit)|prompt exceeds max length",
    r"input token count.{0,40}exceeds|range of input length|reduce the length of the (messages|input|prompt)",
    "longer than the (model's context|maximum model) length|exceeded max_(seq_len|prompt_tokens)",
    "max_new_tokens.{0,3} must be <=|too many (input )?tokens|larger than the model's context",
    "input (length|tokens?).{0,30}exceed|more than.{0,20}max_seq_len|total length of all messages is too long",
    "number of (prompt |input )?tokens.{0,60}(exceed|greater than)|too large for model with|超过最大长度|超长",
)
_NO_QUOTA = _any_of(
    "insufficient[_ ](user_)?(quota|balance|credits?|funds)|credit_balance_exhausted|billing_error|arrearage",
    "spend_limit|usage_limit_exceeded|specified (workspace )?api usage limits|credit balance is too low",
    "credits are depleted|exceeded_current_quota|balance is insufficient|余额不足",
)
_BAD_KEY = _any_of(
    "api_key_invalid|invalid_api_key|authentication_error|(incorrect|invalid) (x-)?api[ -]?key",
    "api key (is )?(not valid|invalid|expired)|organization has been disabled",
)
_STALE_STATE = _any_of(
    "invalid_encrypted_content|encrypted.content.{0,80}(verif|decrypt|invalid)|decrypt.{0,40}encrypted.content",
    "signature.{0,40}thinking|thinking.{0,40}signature|bound to a different conversation",
    "thinking.{0,80}cannot be modified|(invalid|corrupt\\w*).{0,20}(thought.signature|redacted_thinking)",
    "thought.signature.{0,20}(not valid|invalid)|of type 'reasoning' was provided without",
)
_MODERATED = _any_of("moderation|flagged|content.(policy|filter)|safety|usage guidelines")
# An error about the request can quote the request. Such text is ignored, or a customer could put a key into cooldown
# by sending the words of a key or quota error.
_ABOUT_REQUEST = _any_of(
    "(unknown|unrecognized|unexpected|unsupported) (name|field|key|param|request|value)|extra inputs",
    r"input (should|tag)|invalid (value|type|schema|json)|^[\w-]+(\[\d+\]|\.\w+)\S*:",
)
_QUOTED = re.compile(r"(?<!\w)(['\"`]).*\1", re.DOTALL)
_NO_MODEL = _any_of("model_not_found|model (does )?not exist|not a valid model|invalid model")
# The status to assume for an error that arrives inside a 200 reply and states none.
_STATUS_OF_WORDS = (
    (_any_of("rate.?limit|slow_down|resource_exhausted"), 429),
    (_any_of("overloaded"), 529),
    (_any_of("invalid_request|invalid_prompt|invalid_argument"), 400),
    (_any_of("not_found"), 404),
)


def read_error(status: int, body: bytes, retry_after: float | None = None) -> UpstreamError:
    """Classify an HTTP reply whose status is not a success."""
    try:
        payload = wire.loads(body)
    except ValueError:
        text = body.decode(errors="replace").strip()
        payload = f"HTTP {status}" if not text or text.startswith("<") else text
    return error_in(payload, status, retry_after)


def error_in(payload: Any, status: int | None = None, retry_after: float | None = None) -> UpstreamError:
    """Classify the error in a parsed body or stream event."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    outer = payload if isinstance(payload, dict) else {"message": payload}
    error = next((outer[name] for name in ("error", "base_resp") if isinstance(outer.get(name), dict)), outer)
    if wrapped := _wrapped_in(error):
        error = {**error, **wrapped}
    said = next(filter(None, map(error.get, ("message", "error", "detail", "msg", "status_msg"))), error)
    message = (said if isinstance(said, str) else wire.to_text(said))[:MAX_MESSAGE]
    details = wire.to_text(error.get("details"))[: 4 * MAX_MESSAGE]
    words = [str(error.get(name, ""))[:100] for name in ("code", "type", "status")]
    labels = " ".join([*words, *re.findall(r'"(?:reason|error_code)":"(\w+)"', details)])
    status = status or _status_in(error, labels)
    code, param = error.get("code"), error.get("param")
    delay = re.search(r'"retryDelay":"(\d{1,9}(?:\.\d+)?)s"', details)
    trusted_text = message
    if status in _REFUSED and _ABOUT_REQUEST.search(message):
        trusted_text = ""
    elif status in _REFUSED or status == 404:
        trusted_text = _QUOTED.sub("", message)
    return UpstreamError(
        _kind(status, f"{labels} {message}", f"{labels} {trusted_text}"),
        message,
        status=status,
        code=code[:100] if isinstance(code, str) else None,
        param=param[:200] if isinstance(param, str) else None,
        retry_after=float(delay[1]) if retry_after is None and delay else retry_after,
    )


def _wrapped_in(error: wire.Json) -> wire.Json:
    """Find a vendor's error nested inside a host's.

    OpenRouter's own message is only "Provider returned error", and Vertex may quote a whole error body as its message.
    """
    raw = error["metadata"].get("raw") if isinstance(error.get("metadata"), dict) else None
    text = raw or error.get("message")
    if not isinstance(text, str):
        return {}
    inner = wire.to_object(text) or {}
    found = inner.get("error") if isinstance(inner.get("error"), dict) else inner
    if found and isinstance(found.get("message"), str):
        return {name: found[name] for name in ("message", "type", "param") if found.get(name)}
    return {"message": raw} if raw else {}


def _status_in(error: wire.Json, labels: str) -> int:
    for name in ("code", "status_code", "status"):
        if type(error.get(name)) is int and 400 <= error[name] < 600:
            return error[name]
    return next((status for words, status in _STATUS_OF_WORDS if words.search(labels)), 500)


def _kind(status: int, said: str, trusted_text: str) -> Kind:
    if status == 402 or _NO_QUOTA.search(trusted_text):
        return "no_quota"
    if status == 429:
        # A prompt above the per-minute token limit: no wait will cure it.
        return "too_large" if "request too large" in said.lower() else "rate_limit"
    if _OVERFLOW.search(said):
        return "overflow"
    if status == 403 and _MODERATED.search(said):
        return "bad_request"
    if status == 404 or _NO_MODEL.search(trusted_text):
        return "no_model"
    if status in (401, 403) or _BAD_KEY.search(trusted_text):
        return "bad_key"
    if status == 413:
        return "too_large"
    if status in _REFUSED:
        return "stale_state" if _STALE_STATE.search(said) else "bad_request"
    return "server"
