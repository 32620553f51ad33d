"""A limit that one worker keeps in memory, for work that must be bounded without a write to the database."""

import time
from collections import Counter
from collections.abc import Hashable


class MinuteQuota:
    """Counts what each owner does, and starts afresh every minute."""

    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()
        self._until = 0.0

    def take(self, owner: Hashable, most: int) -> bool:
        """Count one more, and say whether it is within the most that this owner may have."""
        if (now := time.monotonic()) >= self._until:
            self._counts, self._until = Counter(), now + 60
        self._counts[owner] += 1
        return self._counts[owner] <= most
