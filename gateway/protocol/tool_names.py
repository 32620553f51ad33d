"""One spelling for the type of a vendor-run tool, which requests, replies and prices each write their own way."""

import re

from gateway.protocol.paid_tables import SAME_TOOL

MAX_NAME = 100
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_DATE = re.compile(r"_(\d{8}|\d{4}_\d\d_\d\d)$")


def base_name(kind: str) -> str:
    """A tool's type as the tables spell it: `googleMaps` gives `google_maps`, and `bash_20250124` gives `bash`."""
    name = _DATE.sub("", _WORD_START.sub("_", kind.strip()[:MAX_NAME]).lower().replace("-", "_"))
    return SAME_TOOL.get(name, name)


def tool_unit(kind: str) -> str:
    """The unit in which calls of a vendor-run tool are priced: `googleMaps` gives `tool.google_maps`."""
    return f"tool.{base_name(kind)}"
