"""The scripted vendor, a process of its own: `python -m benchmarks.upstream PORT TLS_PORT PEM_FILE`.

It speaks all four formats, Bedrock's invoke, transcription and speech, and sends each delta as its own HTTP chunk.
Any GET gives its counts of connections.
"""

import asyncio
import contextlib
import json
import re
import socket
import ssl
import struct
import sys
import time
from asyncio import StreamReader, StreamWriter
from collections import Counter
from functools import lru_cache

from benchmarks import aws_frames, replies, script
from benchmarks.script import BEDROCK, CHAT, GEMINI, MESSAGES, RESPONSES, SPEECH, TRANSCRIPTION, Script

KEYS = ("vendor-key-first", "vendor-key-second")
FAULTS = ("refuse", "error", "reset", "stall", "cut", "garbage")
SOUND_FAULTS = ("refuse", "reset", "stall")  # nobody could tell the others from sound
_PATHS = {b"/chat/completions": CHAT, b"/responses": RESPONSES, b"/messages": MESSAGES, b"enerateContent": GEMINI}
_PATHS |= {b"/invoke": BEDROCK, b"/transcriptions": TRANSCRIPTION, b"/speech": SPEECH}
_STREAM_TYPES = {BEDROCK: aws_frames.MEDIA_TYPE, SPEECH: "audio/mpeg"}
_GARBAGE = (b'{"choices": [{"del', b"\xff\xfe\x00<html>Bad gateway</html>")
_LAST_CHUNK = b"0\r\n\r\n"
_MAX_WAIT_SECONDS = 120  # for the other streams, since one that was lost never begins

_connections = {"open": 0, "busy": 0}
_begun: Counter[Script] = Counter()  # streams that are to be open together


async def _serve(reader: StreamReader, writer: StreamWriter) -> None:
    _connections["open"] += 1
    with contextlib.suppress(OSError, EOFError), contextlib.closing(writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            if head.startswith(b"GET"):
                writer.write(_document(200, json.dumps(_connections | {"open": _connections["open"] - 1}).encode()))
                break
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            _connections["busy"] += 1
            try:
                await _answer(head, body, reader, writer)
            finally:
                _connections["busy"] -= 1
    _connections["open"] -= 1


async def _answer(head: bytes, body: bytes, reader: StreamReader, writer: StreamWriter) -> None:
    path = head.split()[1]
    wire_format = next(name for ending, name in _PATHS.items() if ending in path)
    asked = script.find(body)
    if asked is None or not asked.is_whole_in(body):
        writer.write(_document(400, b'{"error": {"message": "Part of the request was lost on the way."}}'))
        return
    fault = "none" if asked.one_key and KEYS[0].encode() not in head else asked.fault
    stream = re.search(rb"[:-]stream|/speech", path) or re.search(rb'"stream": ?true', body)
    if fault == "refuse" or (fault == "error" and not stream):
        writer.write(_document(500, json.dumps(replies.failure(wire_format)).encode()))
    elif stream:
        await _stream(wire_format, asked, fault, reader, writer)
    else:
        await asyncio.sleep(asked.gap_ms * asked.deltas / 1000)
        whole = json.dumps(replies.WRITERS[wire_format](asked).whole).encode()
        spoilt = {"cut": whole[: len(whole) // 2], "garbage": _GARBAGE[asked.tag % 2]}
        data = _document(200, spoilt.get(fault, whole))
        writer.write(data[:-20] if fault in ("reset", "stall") else data)
        await _break_connection(fault, reader, writer)


async def _stream(wire_format: str, asked: Script, fault: str, reader: StreamReader, writer: StreamWriter) -> None:
    opening, deltas, closing = _chunks(wire_format, asked)
    media_type = _STREAM_TYPES.get(wire_format, "text/event-stream").encode()
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\nTransfer-Encoding: chunked\r\n\r\n%b" % (media_type, opening))
    if fault == "none" and not asked.gap_ms:
        deltas = [b"".join(deltas)]
    if asked.together:
        _begun[asked] += 1
    began = time.monotonic()
    for index, delta in enumerate(deltas):
        await asyncio.sleep(began + index * asked.gap_ms / 1000 - time.monotonic())
        if fault != "none" and index == asked.fault_at:
            await _break_connection(fault, reader, writer)
            if fault != "garbage":
                writer.write((_chunk(_failure(wire_format)) if fault == "error" else b"") + _LAST_CHUNK)
                return
            delta = _chunk(_garbage(wire_format, asked))  # the stream goes on, with a hole in it
        writer.write(delta)
        await writer.drain()
    await _wait_for_the_rest(asked)
    writer.write(closing + _LAST_CHUNK)


async def _wait_for_the_rest(asked: Script) -> None:
    """Keep a stream open until the last of the others has begun, however slow the machine is at starting them."""
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    is_waiting = _begun[asked] < asked.together
    while is_waiting and time.monotonic() < deadline:
        is_waiting = _begun[asked] < asked.together
        await asyncio.sleep(asked.gap_ms / 1000)  # a last gap lets the newest stream's start reach its client


async def _break_connection(fault: str, reader: StreamReader, writer: StreamWriter) -> None:
    if fault == "stall":
        await reader.read()
        raise EOFError
    if fault == "reset":
        await writer.drain()
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise ConnectionResetError


def _failure(wire_format: str) -> bytes:
    return aws_frames.failure() if wire_format == BEDROCK else replies.frame(replies.failure(wire_format))


def _garbage(wire_format: str, asked: Script) -> bytes:
    garbage = _GARBAGE[asked.tag % 2]
    if wire_format != BEDROCK:
        return replies.frame(garbage)
    frame = aws_frames.chunk(garbage)
    return frame if asked.tag % 3 else frame[:-1] + bytes([frame[-1] ^ 1])  # or with a wrong checksum


@lru_cache(maxsize=8)
def _chunks(wire_format: str, asked: Script) -> tuple[bytes, list[bytes], bytes]:
    if wire_format == SPEECH:
        return b"", [_chunk(replies.sound(piece)) for piece in asked.pieces], b""
    reply, frame = replies.WRITERS[wire_format](asked), aws_frames.chunk if wire_format == BEDROCK else replies.frame
    return (
        b"".join(_chunk(frame(payload)) for payload in reply.opening),
        [_chunk(frame(reply.delta(piece))) for piece in asked.pieces],
        b"".join(_chunk(frame(payload)) for payload in reply.closing),
    )


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def _document(status: int, body: bytes) -> bytes:
    return b"HTTP/1.1 %d -\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b" % (
        status,
        len(body),
        body,
    )


async def _main(port: str, tls_port: str, pem_file: str) -> None:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem_file)
    secure = await asyncio.start_server(_serve, "127.0.0.1", int(tls_port), ssl=tls, backlog=4096)
    plain = await asyncio.start_server(_serve, "127.0.0.1", int(port), backlog=4096)
    await asyncio.gather(secure.serve_forever(), plain.serve_forever())


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
