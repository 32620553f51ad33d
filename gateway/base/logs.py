"""The process's log: one JSON object to a line, on standard error. It never holds a key or a prompt."""

import json
import logging
import re
import sys
import time
from contextlib import suppress
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import msgspec

_KEYS = re.compile(r"sk-gw-[\w-]+|(?<=[?&]key=)[^&\s'\"\\]+|(?<=://)[^/\s:@]*:[^/\s@]+(?=@)")
_encode = msgspec.json.Encoder().encode

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)
_logger = logging.getLogger("gateway")


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _KEYS.sub("[key]", super().format(record))


class _Json(_Plain):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": _stamp(int(record.created)), "level": record.levelname.lower(), "pid": record.process}
        if current := request_id.get():
            line["request_id"] = current
        return json.dumps(line | {"message": super().format(record)}, ensure_ascii=False, separators=(",", ":"))


def configure(level: str = "info") -> None:
    formatter = _Plain("%(asctime)s %(levelname)s %(message)s", "%H:%M:%S") if sys.stderr.isatty() else _Json()
    if not _logger.handlers:
        _logger.addHandler(logging.StreamHandler())
    _logger.setLevel(level.upper())
    # gunicorn quotes request lines, which may hold a Gemini client's key.
    for name in ("gateway", "gunicorn.error"):
        for handler in logging.getLogger(name).handlers:
            handler.setFormatter(formatter)
    for handler in logging.getLogger("gunicorn.access").handlers:
        handler.setFormatter(_Plain())


def event(fields: dict[str, Any]) -> None:
    """An info line for the request path, where `logging` would cost several times as much."""
    if _logger.isEnabledFor(logging.INFO):
        with suppress(OSError, ValueError):  # a full disk must not fail the request
            line = _encode({"time": _stamp(int(time.time())), "level": "info", **fields}).decode()
            sys.stderr.write((_KEYS.sub("[key]", line) if "sk-gw-" in line else line) + "\n")


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
