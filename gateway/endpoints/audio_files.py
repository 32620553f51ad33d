"""What an uploaded sound file's first bytes tell: whether it is one, and how long it may last."""

import re
import struct

from gateway.endpoints.forms import Upload

# WAV, FLAC, Ogg, MP3 with a tag, bare MPEG or AAC frames, MP4, WebM, AMR, AIFF, MPEG streams, CAF and WMA.
_SOUND = re.compile(
    rb"(RIFF|RF64)....WAVE|fLaC|OggS|ID3|\x00*\xff[\xe0-\xff]|....ftyp|\x1aE\xdf\xa3|#!AMR|FORM|\x00\x00\x01|caff|0&\xb2u",
    re.DOTALL,
)
# Bytes a second: of an ordinary compressed recording, and of the most compressed speech.
_USUAL_RATE, _LEAST_RATE = 8000, 750


def is_sound(file: Upload) -> bool:
    return bool(_SOUND.match(file.read(0, 4096)))


def seconds(file: Upload) -> float:
    """Its likely length: exact for WAV, and otherwise a guess from its size."""
    return _wav_seconds(file) or file.size / _USUAL_RATE


def most_seconds(file: Upload) -> float:
    return _wav_seconds(file) or file.size / _LEAST_RATE


def _wav_seconds(file: Upload) -> float | None:
    """From the size of uncompressed samples, since a header's own length may be false or missing."""
    start = file.read(0, 4096)
    at = start.find(b"fmt ", 12) if start[8:12] == b"WAVE" else -1
    if at < 0 or len(start) < at + 24:
        return None
    encoding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", start, at + 8)
    samples = file.size - max(start.find(b"data", at) + 8, at)
    per_second = channels * rate * bits // 8
    return samples / per_second if encoding in (1, 3, 0xFFFE) and per_second else None
