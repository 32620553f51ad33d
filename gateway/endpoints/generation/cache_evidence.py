"""Evidence that a vendor has a conversation's prompt in its cache: the usage of the conversation's last request."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gateway.protocol import wire
from gateway.protocol.types import Call, Media, Message, Part, Request, Result, Text, Usage
from gateway.protocol.usage import Estimate
from gateway.store import memos
from gateway.store.memos import Memo

CACHE_SECONDS = 300  # the shortest time for which vendors keep an unused prompt


class _Cached(NamedTuple):
    """What the vendor had cached, or wrote to its cache, of a conversation's last request."""

    tokens: int
    messages: int  # how many that request had
    digest: str  # of those messages


class CacheEvidence:
    """What is known of one conversation's prompt at one upstream."""

    def __init__(self, request: Request, conversation: Callable[[], str], issuer: str) -> None:
        self._request, self._conversation, self._issuer = request, conversation, issuer

    def memos_of(self, used: Usage) -> list[Memo]:
        """What to remember of a reply's reported usage, if most of its prompt is now cached."""
        if 2 * (used.cache_read + used.written) <= used.prompt:
            return []
        messages = self._request.messages
        cached = _Cached(used.prompt, len(messages), _digest(self._request, messages))
        return [Memo(self._id(), wire.to_text(tuple(cached)), time.time() + CACHE_SECONDS)]

    def likely(self, estimate: Estimate) -> int:
        """The tokens that are cached if the conversation goes on as it did. That is enough for a hold."""
        cached = self._recall()
        return min(estimate.prompt, max(cached.tokens, estimate.seen_before)) if cached else 0

    def certain(self, estimate: Estimate) -> int:
        """The tokens of a prompt that begins with the very one that was cached. A charge needs this much proof."""
        cached = self._recall()
        continues = cached and _digest(self._request, self._request.messages[: cached.messages]) == cached.digest
        return min(estimate.prompt, cached.tokens) if cached and continues else 0

    def _recall(self) -> _Cached | None:
        return next((_Cached(*wire.loads(value.encode())) for value in memos.read([self._id()]).values()), None)

    def _id(self) -> str:
        return wire.digest(f"cached:{self._conversation()}:{self._issuer}")


def _digest(request: Request, messages: Sequence[Message]) -> str:
    """Cache marks move from turn to turn, so only the content counts."""
    texts = [text for message in messages for text in _texts(message.parts)]
    tools = [(tool.name, tool.description, tool.schema) for tool in request.tools]
    return hashlib.sha256(wire.dumps([tools, texts])).hexdigest()[:32]


def _texts(parts: Sequence[Part]) -> Iterator[str]:
    for part in parts:
        if type(part) is Text:
            yield part.text
        elif type(part) is Call:
            yield part.arguments
        elif type(part) is Result:
            yield from _texts(part.parts)
        elif type(part) is Media:
            yield part.url or f"{len(part.data)} {part.data[-1000:]}"
