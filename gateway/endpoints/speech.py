"""Speech from text. Its bytes go to the client as they come."""

import base64
import math
import re
import struct
from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from gateway.endpoints import audio_files, forms, gemini_media
from gateway.endpoints.base import Built, ClientRequest, Endpoint, Measured, ProxyRequest, ReplyWriter
from gateway.endpoints.input_only import model_of
from gateway.endpoints.json_replies import EventWriter, JsonReader, data_events, forwarded
from gateway.protocol import failures, fields, stored_objects, translate, usage
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import invalid, stored_object
from gateway.protocol.types import CHAT, GEMINI, Usage
from gateway.protocol.usage import Estimate, Reported
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.upstreams.adapter import GENERATE
from gateway.upstreams.framing import Framing

MAX_CHARACTERS = 50_000  # OpenAI takes 4,096, and others more
MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
_TOKENS_A_SECOND = 25  # of audio
_TEXT_TOKENS_A_SECOND = 3.5  # as they are spoken
_PCM_RATE = 24_000  # 16-bit samples a second, at OpenAI and Google alike
_CHECKED = ("voice", "voice_id", "speed", "response_format", "sample_rate")
# How JSON, events and web pages begin. PCM has no signature, so whatever begins otherwise is taken for sound.
_TEXT = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*("|\Z)|data:|event:|:[ -~\n]{5}|<!doct|<html|<\?xml)', re.IGNORECASE)
_TELLING_BYTES, _HEADER_BYTES = 6, 4096


class _Speech(ProxyRequest):
    kind = "speech"
    stream = True
    can_lower_limit = False

    def __init__(self, request: ClientRequest) -> None:
        self._body = body = translate.load(request.body)
        self.model, self._text = model_of(body), fields.need(body, "input", str)
        if not self._text.strip() or len(self._text) > MAX_CHARACTERS:
            raise invalid("input", f"must have 1 to {MAX_CHARACTERS:,} characters")
        # SiliconFlow names an uploaded voice `speech:NAME:...`.
        if isinstance(body.get("voice"), dict) or fields.string(body, "voice").strip().lower().startswith("speech:"):
            raise stored_object("voice")
        stored_objects.refuse_fields(body, ("voice_id",))
        stored_objects.refuse_in_inputs({name: value for name, value in body.items() if name != "input"})
        self._format = fields.string(body, "response_format").strip().lower()
        if self._format not in ("", *MEDIA_TYPES):
            raise invalid("response_format", f"must be one of {', '.join(MEDIA_TYPES)}")
        speed = 1 if body.get("speed") is None else body["speed"]
        if type(speed) not in (int, float) or not 0.25 <= speed <= 4:
            raise invalid("speed", "must be a number from 0.25 to 4")
        # PCM does not state its rate, and a vendor may ignore the one asked for, so a higher one is not believed.
        self._rate = min(fields.integer(body, "sample_rate", 1) or _PCM_RATE, _PCM_RATE)
        stream_format = fields.string(body, "stream_format").strip().lower()
        self._as_events = stream_format == "sse"
        forms.respell(body, response_format=self._format, stream_format=stream_format)
        spoken = usage.text_tokens(self._text)
        self.estimate = Estimate(spoken + usage.text_tokens(fields.string(body, "instructions")), 0)
        self._seconds = math.ceil(spoken / _TEXT_TOKENS_A_SECOND / speed)

    def output_limit(self, target: Target) -> int:
        return 2 * self._seconds * _TOKENS_A_SECOND  # a slow voice takes twice as long

    def units_ordered(self, to: Destination) -> Mapping[str, int | None]:
        return {"character": len(self._text), "second": 2 * self._seconds, "output_audio": None}

    def build(self, to: Destination, request_id: str) -> Built:
        dropped: Dropped = {}
        expected = Usage(input=self.estimate.prompt, units=(("character", len(self._text)), ("second", self._seconds)))
        if to.format != GEMINI:
            body, screened = forwarded(self._body, to, dropped, _CHECKED)
            reader = partial(_Reader, self._format or "mp3", self._rate, expected, to.prices)
            return Built("audio/speech", body, reader, dropped, passthrough=True, unpriced=screened.unpriced)
        if self._format not in ("", "wav", "pcm"):
            raise invalid("response_format", f"{to.shown_model} gives only wav or pcm")
        if self._body.get("speed") not in (None, 1):
            dropped["speed"] = None
        voice, instructions = (fields.string(self._body, name) for name in ("voice", "instructions"))
        body = gemini_media.speech_request(self._text, voice or "Kore", instructions)
        return Built(
            GENERATE, body, partial(_GeminiReader, self._format or "wav", _PCM_RATE, expected, to.prices), dropped
        )

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return _EventWriter() if self._as_events else _BytesWriter()


class _Reader(JsonReader):
    """Vendors answer with the sound itself, with events, or with JSON that holds it. The first bytes tell which."""

    def __init__(
        self, audio_format: str, rate: int, expected: Usage, prices: Mapping[str, int], framing: Framing
    ) -> None:
        super().__init__(framing)
        self.format, self._rate = audio_format, rate
        self._expected, self._prices = expected, prices
        self._unsent: list[bytes] = []
        self._start = b""  # of the reply
        self._header, self._size = b"", 0  # of the sound
        self._is_text: bool | None = None

    def feed(self, data: bytes) -> None:
        if self._is_text is None:
            self._start += data
            if len(self._start) < _TELLING_BYTES:
                return
            data, self._start = self._start, b""
            self._is_text = bool(_TEXT.match(data))
        if self._is_text:
            super().feed(data)
        elif data:
            self._add(data)

    def close(self, cut: bool) -> bool:
        self.has_answer = super().close(cut) if self._is_text else not cut
        return self.has_answer and self.has_content

    def read(self, payload: Json, *, whole: bool) -> None:
        if encoded := payload.get("audio_data") or payload.get("audio"):
            self._add(base64.b64decode(encoded, validate=True))
        elif whole:
            raise failures.error_in(payload)
        self.has_answer |= whole or payload.get("type") == "speech.audio.done"

    def take(self) -> bytes:
        """The sound that has come since the last call."""
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)

    def measure(self) -> Measured:
        reported, counted = self.reported(), dict(self._expected.units)
        heard = math.ceil(self._seconds())
        is_timed = bool(heard) and self.has_answer
        counted["second"] = heard if is_timed else max(heard, counted["second"])
        used, estimated = reported.usage, "minute" in self._prices and not is_timed
        if not reported.output_known and any(map(self._prices.get, ("input", "output", "output_audio"))):
            used, estimated = replace(self._expected, output=counted["second"] * _TOKENS_A_SECOND), True
        used = replace(used, output_audio=used.output_audio or used.output, units=tuple(counted.items()))
        return Measured(used, used, estimated, vendor_cost=self.cost)

    def _seconds(self) -> float:
        """The length of the sound so far, or 0 if it is compressed."""
        in_wav = audio_files.wav_seconds(lambda at, count: self._header[at : at + count], self._size)
        return in_wav or (self._size / (2 * self._rate) if self.format in ("pcm", "wav") else 0)

    def _add(self, sound: bytes) -> None:
        self._header += sound[: _HEADER_BYTES - len(self._header)]
        self._unsent.append(sound)
        self._size, self.has_content = self._size + len(sound), True


class _GeminiReader(_Reader):
    def __init__(
        self, audio_format: str, rate: int, expected: Usage, prices: Mapping[str, int], framing: Framing
    ) -> None:
        super().__init__(audio_format, rate, expected, prices, framing)
        self._reply, self._is_text = gemini_media.MediaReply("audio"), True

    def read(self, payload: Json, *, whole: bool) -> None:
        for _, data in self._reply.read(payload):
            if self.format == "wav" and not self.has_content:
                self._unsent.append(wav_header(0xFFFFFFFF))  # a stream's length is not known
            self._add(base64.b64decode(data))
        self.has_answer = whole or self._reply.is_whole

    def reported(self) -> Reported:
        return self._reply.reported()


def wav_header(size: int) -> bytes:
    """What goes before so many bytes of 16-bit mono PCM to make a WAV file."""
    layout = (b"RIFF", min(size + 36, 0xFFFFFFFF), b"WAVE", b"fmt ", 16, 1, 1, _PCM_RATE, 2 * _PCM_RATE, 2, 16)
    return struct.pack("<4sI4s4sIHHIIHH4sI", *layout, b"data", size)


class _BytesWriter(ReplyWriter[_Reader]):
    padding = b""

    def write(self, reader: _Reader) -> bytes:
        self.media_type = MEDIA_TYPES[reader.format]
        return reader.take()

    def finish(self, reader: _Reader, usage: Usage) -> bytes:
        return self.write(reader)


class _EventWriter(EventWriter[_Reader]):
    def write(self, reader: _Reader) -> bytes:
        sound = reader.take()
        return data_events([{"type": "speech.audio.delta", "audio": base64.b64encode(sound).decode()}] if sound else [])

    def finish(self, reader: _Reader, usage: Usage) -> bytes:
        counts = {
            "input_tokens": usage.prompt,
            "output_tokens": usage.output,
            "total_tokens": usage.prompt + usage.output,
        }
        return self.write(reader) + data_events([{"type": "speech.audio.done", "usage": counts}], done=True)


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key."""
    voice = b"Kore" if upstream_format == GEMINI else b"alloy"
    return _Speech(ClientRequest(0, b'{"model": "test", "input": "OK.", "voice": "%b"}' % voice))


ENDPOINTS = (Endpoint(("/v1/audio/speech",), CHAT, _Speech),)
