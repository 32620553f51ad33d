"""The changes with which a request is sent again to a target that has refused it."""

from dataclasses import dataclass, field

from gateway.protocol import hints
from gateway.protocol.failures import UpstreamError
from gateway.relay.attempts import Attempt

SAFE_CAP = 4096  # output tokens that nearly every model allows
MAX_HINT_RETRIES = 3  # most vendors name one field at a time


@dataclass
class Remedies:
    """What one request has changed for one target. No change is tried twice."""

    without_reasoning: bool = False
    smaller_cap: bool = False
    without_hints: frozenset[str] = frozenset()
    lasting: list[str] = field(default_factory=list)  # those of the hints that the target would refuse in any request
    hint_retries: int = 0

    def add(self, failed: Attempt, error: UpstreamError, *, limit_is_known: bool) -> bool:
        """Make the change that may cure this failure. Returns False if there is none."""
        named = hints.named_in(error, self._optional(failed))
        if blameless := hints.wrongly_blamed(error, self.without_hints, named):
            self.lasting = [name for name in self.lasting if name not in blameless]
        if error.kind == "stale_state" and not self.without_reasoning:
            self.without_reasoning = True
        elif self.hint_retries < MAX_HINT_RETRIES and named:
            self.without_hints = self.without_hints.union(named) - (blameless & {hints.USAGE_OPTION})
            self.lasting += [name for name in named if hints.is_lasting(error, name)]
            self.hint_retries += 1
        elif not (self.smaller_cap or limit_is_known) and _may_refuse_cap(failed, error):
            self.smaller_cap = True
        else:
            return False
        return True

    def _optional(self, failed: Attempt) -> frozenset[str]:
        return failed.hints - self.without_hints - failed.candidate.target.required_hints


def _may_refuse_cap(failed: Attempt, error: UpstreamError) -> bool:
    """Whether a cap that we chose may be more than the model takes."""
    about_tokens = error.kind in ("bad_request", "overflow") and "token" in f"{error.param} {error.message}".lower()
    return about_tokens and (failed.lowered_limit or 0) > SAFE_CAP
