"""The process's log. It never holds a key or a prompt."""

import logging
import re

_KEYS = re.compile(r"sk-gw-[\w-]+|(?<=[?&]key=)[^&\s'\"]+")


class _Redacting(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _KEYS.sub("[key]", super().format(record))


def configure() -> None:
    formatter = _Redacting("[%(asctime)s] [%(process)d] [%(levelname)s] %(message)s", "%Y-%m-%d %H:%M:%S %z")
    logger = logging.getLogger("gateway")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
    # gunicorn quotes request lines, which may hold a Gemini client's key.
    for name in ("gateway", "gunicorn.error"):
        for handler in logging.getLogger(name).handlers:
            handler.setFormatter(formatter)
    for handler in logging.getLogger("gunicorn.access").handlers:
        handler.setFormatter(_Redacting())
