"""Keys that another gateway issued: which can be adopted, and the ways in which their holders write them.

new-api and one-api take a key with or without `sk-`, and let an administrator add a suffix such as `-12`.
"""

import re

from gateway.base import inputs
from gateway.base.errors import InputError

SHORTEST, LONGEST = 16, 512
_LOOSE = re.compile(r"(?:sk-)?([A-Za-z0-9]{32,64})(-.*)?")


def spellings(presented: str) -> dict[str, bool]:
    """The texts under which a key may be stored, its own first, each with whether a suffix was cut off for it."""
    found = {presented: False}
    if loose := _LOOSE.fullmatch(presented):
        found |= dict.fromkeys((f"sk-{loose[1]}", loose[1]), loose[2] is not None)
    return found


def parse(pasted: str) -> str:
    """A key to adopt. Only its digest will be stored, and a fast one, so a short key could be guessed from that."""
    found = inputs.secrets([pasted])
    if len(found) != 1 or not SHORTEST <= len(found[0]) <= LONGEST:
        raise InputError(
            "Give one key of {least} to {most} characters, with no space or comma in it.",
            code="bad_adopted_key",
            least=SHORTEST,
            most=LONGEST,
        )
    return found[0]
