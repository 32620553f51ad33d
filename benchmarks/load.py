"""The load generator: a small HTTP client that notes what arrived and when, and leaves the parsing for later."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property

from benchmarks import questions, replies
from benchmarks.replies import Reading
from benchmarks.script import SPEECH, Script

PATIENCE_SECONDS = 120


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Call:
    format: str
    model: str
    key: str
    script: Script
    stream: bool
    stored: int = 0  # as in `questions.question`
    previous: str = ""

    @cached_property
    def http(self) -> bytes:
        path, body = questions.question(self.format, self.model, self.script, self.stream, self.stored, self.previous)
        head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer {self.key}\r\nx-api-key: {self.key}\r\n"
            f"anthropic-version: 2023-06-01\r\nContent-Type: {questions.content_type(self.format)}\r\n"
            f"Content-Length: {len(body)}\r\n\r\n"
        )
        return head.encode() + body


@dataclass
class Answer:
    call: Call
    began: float
    ended: float = 0
    status: int | None = None
    chunks: list[bytes] = field(default_factory=list)
    arrivals: list[float] = field(default_factory=list)
    intact: bool = False  # the body ended as HTTP says it should
    hung: bool = False

    @cached_property
    def reading(self) -> Reading:
        reading = replies.read(self.call.format, b"".join(self.chunks), self.call.stream and self.status == 200)
        if self.call.format == SPEECH and self.intact:  # sound has no last frame and no usage: only HTTP tells its end
            return replace(reading, stopped=True, terminated=True, output_tokens=self.call.script.output_tokens)
        return reading

    @property
    def looks_whole(self) -> bool:
        return self.status == 200 and self.reading.terminated and not self.reading.error

    @property
    def is_right(self) -> bool:
        script, reading = self.call.script, self.reading
        told = (reading.text, reading.stopped, reading.output_tokens)
        return self.looks_whole and told == (script.text, True, script.output_tokens)

    def check(self) -> None:
        if not (self.intact and self.is_right):
            ending = b"".join(self.chunks)[-600:]
            raise WrongAnswerError(f"{self.call.format} client, {self.call.model}: status {self.status}, {ending!r}")


class Connection:
    """Kept alive between calls, and opened again when the server has closed it."""

    def __init__(self, port: int, *, narrow: bool = False) -> None:
        self._port, self._narrow = port, narrow
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(
        self, call: Call, *, patience: float = PATIENCE_SECONDS, on_chunk: Callable[[], Awaitable[None]] | None = None
    ) -> Answer:
        """Never raises: the answer says how far it got. The client leaves when its patience ends."""
        request, headers = call.http, {}
        answer = Answer(call, time.monotonic())
        try:
            async with asyncio.timeout(patience):
                if self._streams is None or self._streams[0].at_eof():
                    self.close()
                    self._streams = await self._open()
                reader, writer = self._streams
                writer.write(request)
                status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
                answer.status, headers = int(status.split()[1]), dict(line.split(": ", 1) for line in lines)
                async for chunk in _body(reader, headers):
                    answer.chunks.append(chunk)
                    answer.arrivals.append(time.monotonic())
                    if on_chunk:
                        await on_chunk()
                answer.intact = True
        except TimeoutError:
            answer.hung = patience == PATIENCE_SECONDS
        except (OSError, EOFError):
            pass
        answer.ended = time.monotonic()
        if not answer.intact or headers.get("connection") == "close":
            self.close()
        return answer

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
            self._streams = None

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket())
            connection.setblocking(False)
            if self._narrow:  # as over a real network; loopback would buffer megabytes for a client that does not read
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
            await asyncio.get_running_loop().sock_connect(connection, ("127.0.0.1", self._port))
            on_failure.pop_all()
        return await asyncio.open_connection(sock=connection)


async def _body(reader: asyncio.StreamReader, headers: dict[str, str]) -> AsyncIterator[bytes]:
    if "content-length" in headers:
        yield await reader.readexactly(int(headers["content-length"]))
    elif "transfer-encoding" in headers:
        while size := int(await reader.readuntil(b"\r\n"), 16):
            yield (await reader.readexactly(size + 2))[:-2]
        await reader.readexactly(2)
    else:
        while data := await reader.read(65_536):
            yield data


async def once(port: int, call: Call, delay: float = 0, patience: float = PATIENCE_SECONDS) -> Answer:
    await asyncio.sleep(delay)
    connection = Connection(port)
    answer = await connection.ask(call, patience=patience)
    connection.close()
    return answer


async def in_turn(port: int, call: Call, seconds: float) -> list[Answer]:
    """One call after another on one connection, for this long."""
    connection, deadline = Connection(port), time.monotonic() + seconds
    answers = [await connection.ask(call)]
    while time.monotonic() < deadline:
        # The gateway stores a repeated prompt only once, which would flatter it.
        answers.append(await connection.ask(replace(call, stored=time.time_ns()) if call.stored else call))
    connection.close()
    return answers


async def together(
    port: int, call: Call, count: int, ramp_seconds: float, patience: float = PATIENCE_SECONDS
) -> list[Answer]:
    """Calls on connections of their own, whose starts are spread evenly over the ramp."""
    return await asyncio.gather(*(once(port, call, ramp_seconds * index / count, patience) for index in range(count)))
