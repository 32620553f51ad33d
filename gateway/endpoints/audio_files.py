"""What a sound file's first bytes tell: whether it is one, and how long it may last."""

import re
import struct
from collections.abc import Callable

from gateway.endpoints.forms import Upload

# WAV, FLAC, Ogg, MP3 with a tag, bare MPEG or AAC frames, MP4, WebM, AMR, AIFF, MPEG streams, CAF and WMA.
_SOUND = re.compile(
    rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3|\x00*\xff[\xe0-\xff]|....ftyp|\x1aE\xdf\xa3|#!AMR|FORM|\x00\x00\x01|caff|0&\xb2u",
    re.DOTALL,
)
# Bytes a second: of an ordinary compressed recording, and of the most compressed speech.
_USUAL_RATE, _LEAST_RATE = 8000, 750
_UNCOMPRESSED = {1: (8, 16, 24, 32), 3: (32, 64), 6: (8,), 7: (8,)}  # WAV's encodings, with their bits to a sample
_EXTENSIBLE = 0xFFFE  # the true encoding comes later in the header
_MAX_CHUNKS = 50


def is_sound(file: Upload) -> bool:
    return bool(_SOUND.match(file.read(0, 4096)))


def seconds(file: Upload) -> float:
    """Its likely length: exact for WAV, and otherwise a guess from its size."""
    return wav_seconds(file.read, file.size) or file.size / _USUAL_RATE


def most_seconds(file: Upload) -> float:
    return wav_seconds(file.read, file.size) or file.size / _LEAST_RATE


def wav_seconds(read: Callable[[int, int], bytes], size: int) -> float | None:
    """From the size of uncompressed samples, since a header's own length may be false or missing.

    `read` takes an offset and a count. The chunks are walked as a decoder does, since one may hold a false header.
    """
    if read(8, 4) != b"WAVE":
        return None
    at = 12
    rates: list[int | None] = []
    for _ in range(_MAX_CHUNKS):
        name, length = struct.unpack("<4sI", read(at, 8).ljust(8, b"\0"))
        at += 8
        if name == b"data":
            return (size - at) / rates[0] if len(rates) == 1 and rates[0] and size > at else None
        if name == b"fmt ":
            rates.append(_bytes_a_second(read(at, min(length, 26))))
        at += length + length % 2
    return None


def _bytes_a_second(header: bytes) -> int | None:
    """None unless the samples are uncompressed and the header agrees with itself."""
    encoding, channels, rate, _, frame, bits, inner = struct.unpack("<HHIIHH8xH", header.ljust(26, b"\0"))
    sizes = _UNCOMPRESSED.get(inner if encoding == _EXTENSIBLE else encoding, ())
    return rate * frame if bits in sizes and frame * 8 == channels * bits else None
