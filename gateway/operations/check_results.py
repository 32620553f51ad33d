"""The result of one of the checks of `gateway doctor`."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class CheckResult:
    state: str
    check: str
    detail: str
    advice: str | None = None


ok, warn, fail = (partial(CheckResult, state) for state in ("ok", "warn", "fail"))
