"""Messages events as Bedrock streams them, in AWS's binary frames."""

import base64
import json
import struct
import zlib
from typing import Any

MEDIA_TYPE = "application/vnd.amazon.eventstream"
_STRING = 7  # the type of a header's value


def chunk(event: dict[str, Any] | bytes) -> bytes:
    data = event if isinstance(event, bytes) else json.dumps(event).encode()
    payload = json.dumps({"bytes": base64.b64encode(data).decode()}).encode()
    return frame({":message-type": "event", ":event-type": "chunk"}, payload)


def failure() -> bytes:
    headers = {":message-type": "exception", ":exception-type": "internalServerException"}
    return frame(headers, b'{"message": "The vendor failed."}')


def frame(headers: dict[str, str], payload: bytes) -> bytes:
    packed = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name.encode(), _STRING, len(value)) + value.encode()
        for name, value in {**headers, ":content-type": "application/json"}.items()
    )
    lengths = struct.pack(">II", len(packed) + len(payload) + 16, len(packed))
    return _with_checksum(_with_checksum(lengths) + packed + payload)


def _with_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))
