"""The `x-ratelimit-*` headers, which tell a client of its own limits. A vendor's are never passed on."""

import math
import time
from contextlib import suppress

from gateway import store
from gateway.accounts.keys import Caller
from gateway.billing import rate_limits
from gateway.relay.admission import scopes_of


def of(caller: Caller) -> list[tuple[str, str]]:
    """The headers in OpenAI's form. A caller with no limit by the minute gets none, and costs no query."""
    headers = []
    if caller.user_limits or caller.key_limits:
        with suppress(*store.DB_ERRORS):  # the reply matters more than these
            for what, room in rate_limits.room(scopes_of(caller), time.time()).items():
                headers += [
                    (f"x-ratelimit-limit-{what}", str(room.limit)),
                    (f"x-ratelimit-remaining-{what}", str(room.remaining)),
                    (f"x-ratelimit-reset-{what}", f"{math.ceil(room.reset_seconds)}s"),
                ]
    return headers
