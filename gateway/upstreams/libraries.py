"""The clouds' optional libraries. Each is imported at its first use, so a gateway without that cloud pays nothing."""

import importlib
import logging
from typing import Any

from gateway.base import extras, tasks
from gateway.protocol.failures import UpstreamError

_PACKAGES = {"aws": "botocore", "vertex": "google.auth"}
_loaded: dict[str, Any] = {}


def load(extra: str, module: str) -> Any:
    """A module of an extra's package. A missing one fails the attempt, so that another target can serve."""
    name = f"{_PACKAGES[extra]}.{module}"
    if name not in _loaded:
        try:
            _loaded[name] = tasks.offload(lambda: importlib.import_module(name))
        except ImportError:
            raise UpstreamError("server", extras.missing(extra)) from None
        logging.getLogger(_PACKAGES[extra]).setLevel(logging.WARNING)  # debug lines quote credentials
    return _loaded[name]


def require(extra: str) -> None:
    """Refuse a setting that could not work without an extra."""
    extras.require(extra, _PACKAGES[extra])
