"""Evidence that a vendor has a conversation's prompt in its cache: the usage of the conversation's last request."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gateway.protocol import wire
from gateway.protocol.types import Call, Media, Part, Request, Result, Text, Usage
from gateway.protocol.usage import Estimate
from gateway.store import memos
from gateway.store.memos import Memo

CACHE_SECONDS = 300  # the shortest time for which vendors keep an unused prompt


class _Cached(NamedTuple):
    """What the vendor had cached, or wrote to its cache, of a conversation's last request."""

    tokens: int
    messages: int  # how many that request had
    digest: str  # of those messages


class PromptDigests:
    """A digest of a prompt up to each of its messages. Once they are made, the prompt itself is no longer kept."""

    def __init__(self, request: Request) -> None:
        self.messages = len(request.messages)
        self._request: Request | None = request
        self._digests: list[bytes] = []

    def make(self) -> None:
        """Work out the digests. Only the content counts, since cache marks move from turn to turn."""
        if request := self._request:
            tools = wire.dumps([(tool.name, tool.description, tool.schema) for tool in request.tools])
            running = hashlib.blake2b(tools, digest_size=16)  # SHA-256 is slower where the processor has no help for it
            self._digests = [running.digest()]
            for message in request.messages:
                running.update(wire.dumps(list(_texts(message.parts))))
                self._digests.append(running.digest())
            self._request = None

    def up_to(self, messages: int) -> str:
        self.make()
        return self._digests[min(messages, self.messages)].hex()


class CacheEvidence:
    """What is known of one conversation's prompt at one upstream."""

    def __init__(self, prompt: PromptDigests, conversation: Callable[[], str], issuer: str) -> None:
        self._prompt, self._conversation, self._issuer = prompt, conversation, issuer

    def memos_of(self, used: Usage) -> list[Memo]:
        """What to remember of a reply's reported usage, if most of its prompt is now cached."""
        if 2 * (used.cache_read + used.written) <= used.prompt:
            return []
        cached = _Cached(used.prompt, self._prompt.messages, self._prompt.up_to(self._prompt.messages))
        return [Memo(self._id(), wire.to_text(tuple(cached)), time.time() + CACHE_SECONDS)]

    def likely(self, estimate: Estimate) -> int:
        """The tokens that are cached if the conversation goes on as it did. That is enough for a hold."""
        cached = self._recall()
        return min(estimate.prompt, max(cached.tokens, estimate.seen_before)) if cached else 0

    def certain(self, estimate: Estimate) -> int:
        """The tokens of a prompt that begins with the very one that was cached. A charge needs this much proof."""
        cached = self._recall()
        continues = cached and self._prompt.up_to(cached.messages) == cached.digest
        return min(estimate.prompt, cached.tokens) if cached and continues else 0

    def _recall(self) -> _Cached | None:
        return next((_Cached(*wire.loads(value.encode())) for value in memos.read([self._id()]).values()), None)

    def _id(self) -> str:
        return wire.digest(f"cached:{self._conversation()}:{self._issuer}")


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
