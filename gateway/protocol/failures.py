"""Reads an upstream's error, whichever vendor's JSON shape it has, and finds its rule in `failure_rules.py`."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from gateway.protocol import wire
from gateway.protocol.failure_rules import NAMES_FIELD, RULES, STATUS_OF_CODE, WEB_PAGE, Rule
from gateway.protocol.failure_rules import Kind as Kind

MAX_MESSAGE = 2000
MAX_SEARCHED = 2 * 2**20  # searching a larger request would stall other streams
_MAX_QUOTATIONS = 8
_QUOTATION = re.compile(r"\w+://[^\s'\"`]*\w|(?<=['\"`])[^\s'\"`][^'\"`]{7,}(?=['\"`])")
_LINK = re.compile(r"https?://[^\s'\"`]*\w")
_MESSAGE_FIELDS = ("message", "error_description", "error", "detail", "msg", "status_msg")
_LEADS_TO_COOLDOWN = ("bad_key", "no_quota", "no_model")

Outage = Literal["target", "host"]


@dataclass(frozen=True)
class Report:
    """What an upstream said of a failure."""

    status: int
    codes: frozenset[str]
    message: str
    is_secondhand: bool  # it came inside a 200, or inside another host's error
    sent: bytes | None = field(repr=False)  # the request in lower case, or None if it cannot be searched

    def request_has(self, text: str) -> bool:
        return wire.storable(text).encode().lower() in (self.sent or b"")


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
        outage: Outage | None = "target",
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message
        self.public_message = message  # for customers, once the pipeline has taken the provider's name out
        self.status = status
        self.code = code
        self.param = param
        self.retry_after = retry_after
        self.outage = outage  # what a "server" failure suggests is down, if anything
        self.one_model = status == 403  # the key may still serve other models
        self.report: Report | None = None
        self.reply: tuple[list[tuple[str, str]], bytes] | None = None  # the headers and body of an HTTP refusal


class SilenceError(UpstreamError):
    """The upstream sent nothing for longer than its limit."""


def read_error(
    status: int, body: bytes, retry_after: float | None = None, *, sent: bytes = b"", code: str = ""
) -> UpstreamError:
    """Classify an HTTP reply whose status is not a success. `sent` is what it may echo; `code` is a header's."""
    try:
        payload = wire.loads(body)
    except ValueError:
        text = body.decode(errors="replace").strip()
        code = WEB_PAGE if text.startswith("<") else code
        payload = f"HTTP {status}" if not text or text.startswith("<") else text
    return _read(payload, status, retry_after, sent.lower() if len(sent) <= MAX_SEARCHED else None, code)


def error_in(payload: Any, status: int | None = None, retry_after: float | None = None) -> UpstreamError:
    """Classify the error in a parsed body or stream event."""
    return _read(payload, status, retry_after, b"", "")


def classify(error: UpstreamError, vendor: str | None = None, model: str = "") -> None:
    """Set an error's kind. Its reader does not know the target, so the pipeline calls this again with that."""
    if report := error.report:
        error.kind, error.one_model = next(filter(None, (_verdict(rule, report, vendor, model) for rule in RULES)))


def _verdict(rule: Rule, report: Report, vendor: str | None, model: str) -> tuple[Kind, bool] | None:
    """The kind of failure and whether it concerns one model only, or None if the rule does not fit."""
    if (
        (rule.statuses and report.status not in rule.statuses)
        or (rule.codes and rule.codes.isdisjoint(report.codes))
        or rule.vendor not in (None, vendor)
    ):
        return None
    found = rule.words and rule.words.search(report.message)
    if rule.words and not found:
        return None
    if rule.quotes_link and not _quotes_link(report):
        return None
    if found and model and any(name and name.lower() != model.lower() for name in found.groupdict().values()):
        return None
    if rule.kind in _LEADS_TO_COOLDOWN and (found or rule.may_be_provoked):
        quoted = [found[0]] if found else [text for text in _QUOTATION.findall(report.message) if text not in model]
        if any(map(report.request_has, quoted[:_MAX_QUOTATIONS])):
            return None if found else ("bad_request", False)
        if report.is_secondhand or report.sent is None:
            return "declined", False
    return rule.kind, rule.one_model


def _quotes_link(report: Report) -> bool:
    """Whether an error quotes a link from the request. A request that cannot be searched may hold any link."""
    links = _LINK.findall(report.message)[:_MAX_QUOTATIONS]
    return any(report.sent is None or report.request_has(link) for link in links)


def _read(payload: Any, status: int | None, retry_after: float | None, sent: bytes | None, code: str) -> UpstreamError:
    if isinstance(payload, list) and payload:
        payload = payload[0]
    outer = payload if isinstance(payload, dict) else {"message": payload}
    own: wire.Json = next((outer[name] for name in ("error", "base_resp") if isinstance(outer.get(name), dict)), outer)
    codes = _codes_in(own) | {code.lower()}
    if outer.get("base_resp") is own:
        codes.add(f"base_resp:{own.get('status_code')}")
    wrapped = _wrapped_in(own)
    error = {**own, **wrapped}
    said = next(filter(None, map(error.get, _MESSAGE_FIELDS)), error)
    message = (said if isinstance(said, str) else wire.to_text(said))[:MAX_MESSAGE]
    param = error["param"][:200] if isinstance(error.get("param"), str) else None
    if param not in (None, "", "None", "model"):
        codes.add(NAMES_FIELD)
    stated = status or _status_in(own, codes)
    delays = (re.fullmatch(r"(\d{1,9}(?:\.\d+)?)s", str(detail.get("retryDelay"))) for detail in _details(own))
    failure = UpstreamError(
        "server",
        message,
        status=stated or (400 if NAMES_FIELD in codes or _status_in({}, _codes_in(wrapped)) == 400 else 500),
        code=own["code"][:100] if isinstance(own.get("code"), str) else None,
        param=param,
        retry_after=next((float(delay[1]) for delay in delays if delay), None) if retry_after is None else retry_after,
        outage="target" if stated else None,
    )
    failure.report = Report(failure.status or 500, frozenset(codes), message, bool(wrapped) or not status, sent)
    classify(failure)
    return failure


def _details(error: wire.Json) -> list[wire.Json]:
    details = error.get("details")
    return [one for one in (details if isinstance(details, list) else [details]) if isinstance(one, dict)]


def _codes_in(error: wire.Json) -> set[str]:
    """The values that only the vendor can have chosen. Anything deeper may be a copy of the request."""
    values = [error.get(name) for name in ("code", "type", "status")]
    values += [detail.get(name) for detail in _details(error) for name in ("reason", "error_code")]
    return {str(value)[:100].lower() for value in values if isinstance(value, str | int)}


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


def _status_in(error: wire.Json, codes: set[str]) -> int | None:
    for name in ("code", "status_code", "status"):
        if type(error.get(name)) is int and 400 <= error[name] < 600:
            return error[name]
    return next((status for words, status in STATUS_OF_CODE if any(map(words.search, codes))), None)
