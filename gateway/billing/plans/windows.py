"""When a plan's allowance starts afresh.

A window shorter than a day runs from its first use. A longer one steps from the start of the term. A window that
would leave less than half of its length before the term ends lasts to the end, so that none refills just before it.
"""

from msgspec import Struct

from gateway.base.parsing import DAY


class Window(Struct, frozen=True, kw_only=True):
    """One allowance as it stands at some moment."""

    plan: str
    seconds: int
    amount: int
    used: int
    starts_at: float | None  # with none, it waits for its first use
    resets_at: float | None  # with none, it has not begun, or it lasts to the end of the term

    @property
    def left(self) -> int:
        return max(self.amount - self.used, 0)


def start_of(seconds: int, term: tuple[float, float], last_start: float | None, now: float) -> float | None:
    """When the window that is in force began. `last_start` is the start of the one that was last used."""
    begins, ends = term
    if last_start is not None and now < (reset_of(seconds, last_start, ends) or float("inf")):
        return last_start
    if seconds < DAY:
        return None
    last_step = max((ends - begins - seconds / 2) // seconds, 0)
    return begins + min(max((now - begins) // seconds, 0), last_step) * seconds


def reset_of(seconds: int, starts_at: float, term_ends: float) -> float | None:
    return starts_at + seconds if term_ends - (starts_at + seconds) >= seconds / 2 else None
