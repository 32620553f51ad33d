"""An upstream's reply through the codecs to a client, with no socket or database, in the steps that an exchange takes.

sent = pipe(CHAT, MESSAGES, frames(CHAT, Turn("Hel", "lo")))        each item is one network chunk
sent.seen.text, sent.seen.stop                                      as read by `grammar`, which checks the order
sent.by_sdk().text                                                  as read by the official SDK
sent.usage, sent.estimated, sent.error                              what the gateway would charge or raise
"""

import json
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import SimpleNamespace

import httpx2

from gateway.endpoints.base import MALFORMED
from gateway.endpoints.generation.request import Generation
from gateway.protocol import profiles
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError
from gateway.relay import upstream_errors
from gateway.relay.attempts import Attempt
from gateway.upstreams.direct import Direct

from . import grammar
from .clients import Conversation, hello
from .render import render
from .script import FORMATS, GEMINI, sse

PAIRS = [(upstream, client) for upstream in FORMATS for client in FORMATS]
TRANSLATED = [(upstream, client) for upstream, client in PAIRS if upstream != client]


@dataclass
class Sent:
    client: str
    stream: bool
    as_array: bool
    body: bytes = b""
    error: GatewayError | None = None
    usage: object = None
    estimated: bool = False
    tier: str | None = None
    dropped: dict = field(default_factory=dict)
    reader: object = None

    @cached_property
    def seen(self):
        assert self.body, f"nothing was sent: {self.error}"
        return grammar.read(self.client, self.body, stream=self.stream, as_array=self.as_array)

    def by_sdk(self):
        talk, reply = _sdk(self.client)
        reply.update(content=self.body, headers={"Content-Type": _MEDIA_TYPES[self.stream]})
        talk.history, talk.stream = [], self.stream
        return talk.say("Hi")


_MEDIA_TYPES = {True: "text/event-stream", False: "application/json"}


@cache
def _sdk(format):
    reply = {}
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, **reply))
    return Conversation(format, "http://127.0.0.1", "key", "asked-for", check=False, transport=transport), reply


def frames(format, turn, stream=True):
    """A Turn as this format's chunks."""
    asked = {"stream_options": {"include_usage": True}}
    return render(turn, SimpleNamespace(format=format, stream=stream, model="served", json=asked, tools={})).steps


def stream_of(*payloads):
    return [sse(payload).encode() for payload in payloads]


def whole(body):
    return [json.dumps(body).encode()]


class _Stream:
    ended, error, data, received = False, None, b"", 0

    def take(self):
        data, self.data = self.data, b""
        return data


def pipe(upstream, client, chunks, *, stream=True, body=None, as_array=False, flags=None, adapter=None):
    """`body` is laid over the client's smallest request, and `flags` over the upstream format's profile."""
    asked = {**hello(client), "model": "asked-for", "stream": stream, "stream_options": {"include_usage": True}}
    asked |= body or {}
    request = Generation(client, 0, asked, asked.copy, as_array=as_array)
    request.reasoning.recall = lambda _: {}
    request.cache_evidence = lambda _: SimpleNamespace(certain=lambda _: 0)
    to = Destination(format=upstream, model="served", issuer="issuer", profile=profiles.build(upstream, flags or {}))
    host = SimpleNamespace(adapter=adapter or Direct(), vendor=None)
    target = SimpleNamespace(format=upstream, model="served", upstream=host)
    attempt = Attempt(SimpleNamespace(target=target), to, request.build(to, "salt"), feed := _Stream())
    reader, writer = attempt.reader, request.writer("req_0a1b", 1)
    sent, out = Sent(client, stream, as_array and client == GEMINI, dropped=attempt.dropped, reader=reader.codec), []
    try:
        for chunk in [*chunks, None]:
            feed.data, feed.ended = chunk or b"", chunk is None
            attempt.advance()
            if stream and (reader.has_content or attempt.complete):
                out.append(writer.write(reader))
            if attempt.error:
                raise upstream_errors.for_client(attempt.error, "asked-for")
            if attempt.complete:
                break
        measured = reader.measure()
        sent.usage, sent.estimated, sent.tier = measured.charged, measured.estimated, measured.service_tier
        out.append(writer.finish(reader, measured.shown))
    except GatewayError as error:
        sent.error = error
    except MALFORMED:
        sent.error = upstream_errors.for_client(attempt.malformed(), "asked-for")
    if sent.error and stream and (any(out) or writer.streams_error(sent.error)):
        out.append(writer.fail(sent.error))
    sent.body = b"".join(out)
    return sent
