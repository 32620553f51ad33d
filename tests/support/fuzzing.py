"""Seeded mutations, and the limits under which they run. FUZZ_ROUNDS and FUZZ_SEED make a longer or another run.

def case(dice):
    return parse(damaged(dice, SAMPLE))       # true if it was taken, false if it was refused as it should be

fuzz(case, 500)
"""

import json
import os
import random
import signal

import pytest

from .memory import capped

SEED = int(os.environ.get("FUZZ_SEED", 0))
JUNK = [None, True, 0, 1, -1, 1.5, 10**30, "", " ", "x", "\ud83d", "a\nb", "{", "null", [], [None], [[]], [{}], {}]
JUNK += [{"type": "x"}, ["x"], "x" * 3000]
MEMORY = 512 * 2**20
HANG_SECONDS = 20  # of processor time, for a case that takes a millisecond
_BYTES = [b"", b"\n", b"\r", b"\0", b"\xff", b'"', b"\0" * 4, b"\xff" * 4, b"[" * 300]


def fuzz(case, rounds):
    """Calls `case` with dice of its own each time. Some of the cases must be taken, and some refused."""

    def hung(*_):
        pytest.fail(f"case {number} of seed {SEED} took too long")

    before, outcomes = signal.signal(signal.SIGPROF, hung), []
    try:
        with capped(MEMORY):
            for number in range(int(os.environ.get("FUZZ_ROUNDS", rounds))):
                signal.setitimer(signal.ITIMER_PROF, HANG_SECONDS)
                outcomes.append(bool(case(random.Random(f"{SEED} {number}"))))
    except Exception as error:
        error.add_note(f"case {len(outcomes)} of seed {SEED}")
        raise
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert 0.05 < sum(outcomes) / len(outcomes) < 0.98, "the mutations reach both outcomes"


def places(node):
    """Every (container, key) inside a value."""
    keys = list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    for key in keys:
        yield node, key
        yield from places(node[key])


def mutated(dice, value, donor=None, junk=JUNK):
    """A copy of a JSON object or array with a few values removed, replaced, or grafted on from `donor`."""
    grafts, value = list(places(donor or value)), _copied(value)
    for _ in range(dice.choice([1, 1, 2, 4])):
        if not value:
            break
        (node, key), (stranger, name), roll = dice.choice(list(places(value))), dice.choice(grafts), dice.random()
        if roll < 0.2:
            del node[key]
        elif roll < 0.5:
            node[str(name) if isinstance(node, dict) else key] = _copied(stranger[name])
        else:
            node[key] = _copied(dice.choice(junk))
    return value


def damaged(dice, data, pieces=()):
    """Bytes with a few runs overwritten, inserted or removed, and sometimes cut short."""
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 4])):
        at, piece = dice.randrange(len(data) + 1), dice.choice(dice.choice([pieces or _BYTES, [*_BYTES, None]]))
        piece = dice.randbytes(2) if piece is None else piece
        data[at : at + dice.choice([0, 1, len(piece), 8])] = piece
    return bytes(data[: dice.randrange(len(data) + 1)] if dice.random() < 0.1 else data)


def in_pieces(dice, data):
    """The same bytes, as a network might deliver them."""
    cuts = sorted(dice.randrange(len(data) + 1) for _ in range(dice.randrange(4)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True) if data[start:end]]


def _copied(value):
    return json.loads(json.dumps(value))
