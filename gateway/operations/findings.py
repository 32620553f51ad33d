"""What a check of `gateway doctor` found."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Finding:
    state: str
    check: str
    detail: str
    advice: str | None = None


ok, warn, fail = (partial(Finding, state) for state in ("ok", "warn", "fail"))
