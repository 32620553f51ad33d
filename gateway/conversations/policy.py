"""The operator's settings for stored responses, and each account's use of its quota."""

import time
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from gateway import store
from gateway.base.messages import Message
from gateway.base.parsing import DAY
from gateway.protocol.errors import GatewayError
from gateway.store import local, options
from gateway.store.opening import STORED_RESPONSES_OPTION

_ADD = """INSERT INTO stored_totals (user_id, size) VALUES (?, ?)
          ON CONFLICT (user_id) DO UPDATE SET size = stored_totals.size + excluded.size"""


class Policy(Struct, frozen=True):
    """The site's settings for stored responses."""

    enabled: bool = False
    days: int = 7
    quota_mb: int = 200  # for each account

    def expiry(self) -> float:
        """When something that is saved now expires."""
        return time.time() + self.days * DAY

    def require_enabled(self, param: str | None, status: int = 400) -> None:
        if not self.enabled:
            message = Message(
                "{field}: this gateway stores no responses or conversations. Send the whole history with "
                '"store": false. Its operator can turn on the setting "Stored responses" in the console.',
                code="stored_responses_off",
                hint="The command is `gateway stored-responses set --enable`.",
                field=param or "store",
            )
            raise GatewayError(status, message, code="stored_responses_off", param=param)

    def has_room(self, user_id: int, adding: int) -> bool:
        """Whether the account may store more. Much of what it adds may be stored already, so that is not summed."""
        used = store.rows("SELECT size FROM stored_totals WHERE user_id = ?", (user_id,))
        return max(used[0][0] if used else 0, adding) < self.quota_mb * 2**20

    def full(self) -> GatewayError:
        message = Message(
            "This does not fit in the account's {quota} MB for stored responses and conversations. Delete some, "
            'wait for them to expire, or send the request with "store": false.',
            code="storage_quota_exceeded",
            quota=self.quota_mb,
        )
        return GatewayError(400, message, code="storage_quota_exceeded", param="store")


@dataclass
class _Cached:
    version: int | None = None
    policy: Policy = field(default_factory=Policy)


def read() -> Policy:
    return msgspec.convert(options.get(STORED_RESPONSES_OPTION, {}), Policy)


def save(chosen: Policy) -> None:
    options.put(STORED_RESPONSES_OPTION, msgspec.structs.asdict(chosen))


def current(config_version: int) -> Policy:
    """The settings, which a worker reads again only when the configuration has changed."""
    cached = local.instance(_Cached)
    if cached.version != config_version:
        cached.policy, cached.version = read(), config_version
    return cached.policy


def count(user_id: int, size: int) -> None:
    """Add to an account's total, or take from it. Call inside a write."""
    store.execute(_ADD, (user_id, size))


def total_size() -> int:
    return int(store.rows("SELECT COALESCE(SUM(size), 0) FROM stored_totals")[0][0])
