"""The site's time zone, in which days and months begin.

It is read afresh each time. A settlement that read it inside its transaction cannot disagree with the stored totals.
"""

import json
from datetime import tzinfo

from gateway.base import time_zones
from gateway.store import connections

OPTION = "time_zone"
_READ = f"SELECT value FROM settings WHERE name = '{OPTION}'"


def name() -> str:
    """Blank unless the operator has chosen one."""
    return next((json.loads(value) for (value,) in connections.rows(_READ)), "")


def get() -> tzinfo:
    return time_zones.load(name())
