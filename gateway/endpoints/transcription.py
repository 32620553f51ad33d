"""Text from speech: transcriptions, and translations into English."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from gateway.endpoints import audio_files, forms, speech
from gateway.endpoints.base import Built, ClientRequest, Endpoint, Measured, ProxyRequest, ReplyWriter
from gateway.endpoints.forms import Form, Upload
from gateway.endpoints.input_only import model_of
from gateway.endpoints.json_replies import EventWriter, JsonReader, data_events, forwarded
from gateway.protocol import failures, fields, stored_objects, usage, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.types import CHAT, Usage
from gateway.protocol.usage import Estimate
from gateway.protocol.wire import Json
from gateway.routing.targets import Target
from gateway.upstreams.framing import Framing

FORMATS = ("json", "text", "srt", "vtt", "verbose_json", "diarized_json")
_TOKENS_A_SECOND, _TEXT_TOKENS_A_SECOND = 10, 5  # of audio, and of what is said in it
_MAX_SECONDS = 7 * 86_400
_STORED = ("file_id", "file_url", "url")


class _Transcription(ProxyRequest):
    kind = "transcription"
    can_lower_limit = False

    def __init__(self, operation: str, request: ClientRequest) -> None:
        if request.form is None:
            raise GatewayError(400, "The request body must be a multipart form with a file and a model.")
        self._operation, self._values, self._files = operation, request.form.values(), request.form.files
        self.side_route = "translations" if operation == "audio/translations" else ""
        if [file.field for file in self._files] != ["file"]:
            raise invalid("file", "exactly one file is required, in this field")
        if not audio_files.is_sound(self._files[0]):
            raise invalid("file", "is not a sound file. Send WAV, MP3, FLAC, Ogg, M4A or WebM")
        stored_objects.refuse_fields(self._values, _STORED)
        self.model, self.stream = model_of(self._values), forms.is_true(self._values.get("stream"))
        self._format = fields.string(self._values, "response_format").strip().lower() or "json"
        if self._format not in FORMATS:
            raise invalid("response_format", f"must be one of {', '.join(FORMATS)}")
        forms.respell(self._values, response_format=self._format, stream=self.stream)
        self._seconds, self._most = audio_files.seconds(self._files[0]), audio_files.most_seconds(self._files[0])
        audio = math.ceil(self._seconds * _TOKENS_A_SECOND)
        self.estimate = Estimate(audio + usage.text_tokens(fields.string(self._values, "prompt")), 0, audio=audio)

    def output_limit(self, target: Target) -> int:
        return math.ceil(self._seconds * _TEXT_TOKENS_A_SECOND)

    def units_ordered(self, to: Destination) -> Mapping[str, int | None]:
        return {"second": math.ceil(self._seconds)}

    def most_usage(self) -> Usage:
        audio = int(self._most * _TOKENS_A_SECOND)
        text, seconds = int(self._most * _TEXT_TOKENS_A_SECOND), (("second", math.ceil(self._most)),)
        return Usage(input=audio, input_audio=audio, output=text, units=seconds)

    def build(self, to: Destination, request_id: str) -> Built:
        """Make the upstream's form.

        It asks for JSON, which reports usage, and the plain formats are written from that.
        """
        dropped: Dropped = {}
        values, screened = forwarded(self._values, to, dropped, ("response_format", *_STORED))
        needs_times = self._format in ("srt", "vtt") or self._operation == "audio/translations"
        if self._format in ("json", "text", "srt", "vtt"):
            values["response_format"] = "verbose_json" if needs_times or to.profile.verbose_transcripts else "json"
        reader = partial(_Reader, self.estimate, self._seconds, to.prices)
        body = forms.encode(values, self._files)
        return Built(self._operation, body, reader, dropped, passthrough=True, unpriced=screened.unpriced)

    def drop_body(self) -> None:
        self._files = ()

    def writer(self, request_id: str, created: int) -> ReplyWriter:
        return _StreamWriter() if self.stream else _WholeWriter(self._format)


class _Reader(JsonReader):
    def __init__(self, estimate: Estimate, seconds: float, prices: Mapping[str, int], framing: Framing) -> None:
        super().__init__(framing)
        self.events: list[Json] = []  # that have not been written yet
        self.transcript: Json = {}
        self._estimate, self._file_seconds, self._prices = estimate, seconds, prices
        self._pieces: list[str] = []

    def read(self, payload: Json, *, whole: bool) -> None:
        if whole and not isinstance(payload.get("text"), str):
            raise failures.error_in(payload)
        if whole or payload.get("type") == "transcript.text.done":
            self.transcript, self.has_answer = payload, True
        else:
            self.events.append(payload)
            self._pieces.append(str(payload.get("delta") or payload.get("text") or ""))
            self.has_content = True

    def can_estimate(self) -> bool:
        """Never: the vendor charges for the whole recording, and only its last event says how long that was."""
        return False

    def measure(self) -> Measured:
        reported, said = self.reported(), str(self.transcript.get("text") or "".join(self._pieces))
        used, text_tokens = reported.usage, usage.text_tokens(said)
        times = (self.counts.get("seconds"), self.counts.get("prompt_audio_seconds"), self.transcript.get("duration"))
        timed = next(filter(None, map(_seconds, times)), None)
        # A file's size says little of its length, but nobody says a long text in a short time.
        seconds = timed or used.input_audio / _TOKENS_A_SECOND or max(self._file_seconds, text_tokens / 8)
        by_time = "minute" in self._prices
        if not (reported.prompt_known or by_time):
            audio = math.ceil(seconds * _TOKENS_A_SECOND)
            used = Usage(input=audio + self._estimate.prompt - self._estimate.audio, output=text_tokens)
        # Without details, all of the input is the sound.
        used = replace(used, input_audio=used.input_audio or used.input, units=(("second", math.ceil(seconds)),))
        return Measured(used, used, not (timed if by_time else reported.prompt_known), vendor_cost=self.cost)


def _seconds(value: Any) -> float | None:
    """A reported length. Whisper's translations have given it as a string."""
    try:
        return float(value) if 0 < float(value) <= _MAX_SECONDS else None
    except (TypeError, ValueError):
        return None


class _WholeWriter(ReplyWriter[_Reader]):
    def __init__(self, response_format: str) -> None:
        self._format = response_format
        if "json" not in response_format:
            self.media_type, self.padding = "text/plain; charset=utf-8", b""

    def finish(self, reader: _Reader, usage: Usage) -> bytes:
        transcript = {name: value for name, value in reader.transcript.items() if name not in ("type", "model")}
        if self._format == "json":
            return wire.dumps({name: transcript[name] for name in transcript if name not in _VERBOSE})
        if "json" in self._format:
            return wire.dumps(transcript)
        if self._format == "text":
            return f"{transcript['text'].strip()}\n".encode(errors="replace")
        whole = {"start": 0, "end": dict(usage.units)["second"], "text": transcript["text"]}
        return "".join(_subtitles(transcript.get("segments") or [whole], self._format)).encode(errors="replace")


_VERBOSE = ("task", "duration", "segments", "words")


def _subtitles(segments: list[Json], subtitle_format: str) -> Iterator[str]:
    def clock(seconds: float) -> str:
        rest, thousandths = divmod(round(seconds * 1000), 1000)
        return f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}{',' if is_srt else '.'}{thousandths:03}"

    is_srt = subtitle_format == "srt"
    yield "" if is_srt else "WEBVTT\n\n"
    for number, segment in enumerate(segments, 1):
        text = " ".join(segment["text"].split()).replace("-->", "->")  # either would end the cue
        yield f"{number}\n" * is_srt + f"{clock(segment['start'])} --> {clock(segment['end'])}\n{text}\n\n"


class _StreamWriter(EventWriter[_Reader]):
    def write(self, reader: _Reader) -> bytes:
        events, reader.events = reader.events, []
        return data_events(events)

    def finish(self, reader: _Reader, usage: Usage) -> bytes:
        text = reader.transcript["text"]
        # Whisper ignores `stream`, and its client still expects a delta.
        missed = [] if reader.has_content else [{"type": "transcript.text.delta", "delta": text}]
        done = {name: value for name, value in reader.transcript.items() if name not in (*_VERBOSE, "model")}
        return self.write(reader) + data_events([*missed, done | {"type": "transcript.text.done"}], done=True)


def sample(upstream_format: str) -> ProxyRequest:
    """The smallest call that tests a key: a moment of silence."""
    spool, silence = tempfile.TemporaryFile(buffering=0), bytes(24_000)  # noqa: SIM115  the request keeps it
    size = spool.write(speech.wav_header(len(silence)) + silence)
    form = Form((("model", "test"),), (Upload("file", "silence.wav", "audio/wav", spool, 0, size),))
    return _Transcription("audio/transcriptions", ClientRequest(0, b"", form=form))


ENDPOINTS = tuple(
    Endpoint((f"/v1/{operation}",), CHAT, partial(_Transcription, operation), takes_form=True)
    for operation in ("audio/transcriptions", "audio/translations")
)
