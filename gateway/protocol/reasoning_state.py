"""Carries a vendor's reasoning state (signatures, encrypted reasoning) through a client of another format.

The state travels in an *envelope*: a string that the gateway puts in the client's signature field, and that the client
returns on its next turn. It is base64, because Google's SDK decodes and re-encodes signatures.

An envelope holds a *layout*: a list of reasoning states, text lengths and tool-call markers, in the order of the reply.
Messages and Responses clients return each reasoning block in place, so their layouts hold one state. Gemini and Chat
clients do not, so theirs describe the whole turn.
"""

import base64
from collections.abc import Iterable, Sequence
from typing import Any

from gateway.protocol import wire
from gateway.protocol.types import Block, Call, Part, Reasoning, ReasoningState, Text

Layout = list[Any]

FOREIGN_REASONING = "reasoning from another model"  # as it is named in the list of dropped fields
_MAGIC = b"gwseal"
_PREFIX = base64.b64encode(_MAGIC).decode()
_CALL = "call"


def is_envelope(text: str) -> bool:
    """Whether a signature is one of the gateway's envelopes rather than a vendor's own."""
    return text.startswith(_PREFIX)


def pack(layout: Layout) -> str:
    """Encode a layout as an envelope."""
    return base64.b64encode(_MAGIC + wire.dumps(layout)).decode()


def unpack(envelope: str) -> Layout:
    """Decode an envelope. A damaged one gives an empty layout, so the turn goes on without its reasoning state."""
    try:
        layout = wire.loads(base64.urlsafe_b64decode(envelope + "==")[len(_MAGIC) :])
    except ValueError:
        return []
    return layout if isinstance(layout, list) else []


def layout_of(blocks: Iterable[Block]) -> Layout:
    """The layout that records a reply's reasoning states and their positions among its text and calls."""
    layout: Layout = []
    for block in blocks:
        if isinstance(block, Text):
            layout.append(len(block.text))
        elif isinstance(block, Call):
            layout.append(_CALL)
        elif isinstance(block, Reasoning) and block.seal:
            layout.append([block.seal.issuer, block.seal.data])
    return layout


def states_in(layout: Layout) -> list[ReasoningState]:
    return [state for entry in layout if (state := _state_of(entry))]


def wrap(block: Reasoning) -> str:
    """The envelope for one reasoning block."""
    return pack(layout_of([block]))


def unwrap(text: str) -> ReasoningState | None:
    """The first reasoning state in an envelope, or None if there is none or the text is not an envelope."""
    return next(iter(states_in(unpack(text))), None) if is_envelope(text) else None


def restore(layout: Layout, parts: Sequence[Part]) -> tuple[Part, ...]:
    """Put a turn's reasoning states back among its text and calls, in the order in which they were issued."""
    texts = [part for part in parts if isinstance(part, Text)]
    text = "".join(part.text for part in texts)
    calls = (part for part in parts if isinstance(part, Call))
    restored: list[Part] = [part for part in parts if not isinstance(part, Text | Call)]
    # Text that the client changed no longer splits at the old offsets, so it stays in one piece.
    lengths = [entry for entry in layout if type(entry) is int]
    intact = sum(lengths) == len(text) and min(lengths, default=0) >= 0 and not any(part.cache for part in texts)
    offset = 0
    for entry in layout:
        if state := _state_of(entry):
            restored.append(Reasoning("", state))
        elif intact and type(entry) is int:
            restored.append(Text(text[offset : offset + entry]))
            offset += entry
        else:
            if not intact:
                restored += texts
                texts = []
            if entry == _CALL and (call := next(calls, None)):
                restored.append(call)
    return (*restored, *(() if intact else texts), *calls)


def _state_of(entry: Any) -> ReasoningState | None:
    match entry:
        case [str(issuer), dict(data)]:
            return ReasoningState(issuer, data)
    return None
