"""Broken forms, sound files and media replies get an answer or a clear error, and never an impossible bill."""

import contextlib
import json
import tempfile

import pytest
from flask import Request
from urllib3 import encode_multipart_formdata

from gateway import endpoints
from gateway.api import uploads
from gateway.api.body_budget import Reservation
from gateway.endpoints import audio_files
from gateway.endpoints.base import MALFORMED, ClientRequest
from gateway.endpoints.forms import Form, Upload
from gateway.protocol import wire
from gateway.protocol.errors import GatewayError
from gateway.protocol.failures import UpstreamError
from gateway.upstreams.adapter import EncodedBody
from gateway.upstreams.framing import EventsOrDocument
from tests.support import CHAT, GEMINI, Gateway
from tests.support.fuzzing import JUNK, damaged, fuzz, in_pieces, mutated
from tests.translation.kit import destination

from .kit import PNG, PNG_TEXT, gemini_media, wav

AUDIO, SPEECH = "/v1/audio/transcriptions", "/v1/audio/speech"
IMAGES, EDITS = "/v1/images/generations", "/v1/images/edits"
BY_PATH = {path: endpoint for endpoint in endpoints.ENDPOINTS for path in endpoint.paths}
PRICES = [{"minute": 1, "character": 1, "image": 1}, {"input": 1, "output": 1}]
FORMS = {
    AUDIO: {"model": "m", "response_format": "srt", "prompt": "Hi", "include[]": "a", "file": ("a.wav", wav(0.005))},
    EDITS: {"model": "m", "prompt": "Greener.", "n": "1", "size": "1024x1024", "image[]": ("a.png", PNG)},
}
FORM_PIECES = [
    b"\r\n--edge\r\n",
    b"\r\n--edge--",
    b'; filename="x"',
    b"; name*=utf-16''%ff",
    b"; name*0=a",
    b"[]",
    b":",
]
FORM_PIECES += [b"\r\n\r\n", "²".encode(), b"9" * 5000, b"\r\nContent-Type: a/b; charset=x\r\n"]
BODIES = {
    SPEECH: {"model": "m", "input": "Hello.", "voice": "alloy", "speed": 1, "instructions": "Calm."},
    IMAGES: {"model": "m", "prompt": "A cat.", "n": 1, "size": "1024x1024", "quality": "low", "partial_images": 1},
    EDITS: {"model": "m", "prompt": "Greener.", "images": [{"image_url": f"data:image/png;base64,{PNG_TEXT}"}]},
}
TOKENS = {"input_tokens": 9, "output_tokens": 5, "input_tokens_details": {"audio_tokens": 4, "image_tokens": 2}}
SEGMENTS = [{"start": 0, "end": 1.5, "text": "Hi"}]
# Each reply is a whole document, or a list of events.
REPLIES = [
    (AUDIO, CHAT, {"text": "Hi", "duration": 2.5, "segments": SEGMENTS, "usage": {"type": "duration", "seconds": 3}}),
    (AUDIO, CHAT, [{"type": "transcript.text.delta", "delta": "Hi"}, {"type": "transcript.text.done", "text": "Hi"}]),
    (AUDIO, CHAT, {"id": "a", "text": "Hi", "usage": TOKENS | {"cost": 0.01}}),
    (SPEECH, CHAT, [{"type": "speech.audio.delta", "audio": PNG_TEXT}, {"type": "speech.audio.done", "usage": TOKENS}]),
    (SPEECH, CHAT, {"audio_data": PNG_TEXT}),
    (SPEECH, GEMINI, json.loads(gemini_media("audio/L16;rate=24000", PNG, "AUDIO").steps[0])),
    (IMAGES, CHAT, {"created": 1, "data": [{"b64_json": PNG_TEXT}], "size": "1024x1024", "usage": TOKENS}),
    (
        IMAGES,
        CHAT,
        [{"type": f"image_generation.{end}", "b64_json": PNG_TEXT} for end in ("partial_image", "completed")],
    ),
    (IMAGES, GEMINI, json.loads(gemini_media("image/png", PNG, "IMAGE").steps[0])),
]


@contextlib.contextmanager
def uploaded(data):
    with tempfile.TemporaryFile(buffering=0) as spool:
        yield Upload("file", "a.wav", "audio/wav", spool, 0, spool.write(data))


def is_built(dice, path, given):
    """Takes a request as far as its hold and its upstream's body."""
    request = BY_PATH[path].parse(given)
    to = destination(dice.choice([CHAT, CHAT, GEMINI]), prices=dice.choice(PRICES))
    assert all(most is None or 0 <= most < 2**40 for most in request.units_ordered(to).values())
    body = request.build(to, "salt").body
    return isinstance(body, EncodedBody) or wire.dumps(body)


def test_a_damaged_form_is_taken_or_refused(tmp_path):
    Gateway(tmp_path).open()

    def case(dice):
        path = dice.choice(list(FORMS))
        data, content_type = encode_multipart_formdata(FORMS[path], "edge")
        if dice.random() < 0.1:
            content_type = damaged(dice, content_type.encode()).decode("latin-1")
        request = Request.from_values(method="POST", data=damaged(dice, data, FORM_PIECES))
        request.environ["CONTENT_TYPE"], reservation = content_type, Reservation(1)
        try:
            return is_built(dice, path, ClientRequest(1, b"", form=uploads.read(request, reservation)))
        except GatewayError as error:
            assert error.status in (400, 413)
        finally:
            reservation.release()

    fuzz(case, 300)


def test_a_mutated_media_request_is_taken_or_refused():
    def case(dice):
        path = dice.choice(list(BODIES))
        try:
            return is_built(dice, path, ClientRequest(1, json.dumps(mutated(dice, BODIES[path], BODIES)).encode()))
        except GatewayError as error:
            assert error.status == 400

    fuzz(case, 400)


def test_no_header_gives_a_sound_an_impossible_length():
    numbers = [bytes([byte]) + bytes(size) for byte in (0, 1, 255) for size in (1, 3)]

    def case(dice):
        sound = wav(1)
        with uploaded(
            damaged(dice, sound[:44], [*numbers, b"fmt ", b"data"]) + sound[44 : dice.choice([44, None])]
        ) as file:
            assert 0 <= audio_files.seconds(file) <= audio_files.most_seconds(file) <= 8 * file.size
            return audio_files.is_sound(file)

    fuzz(case, 500)


@pytest.mark.parametrize("path", [AUDIO, SPEECH, IMAGES])
def test_a_mutated_media_reply_is_measured_and_answered_or_refused(path):
    replies = [reply[1:] for reply in REPLIES if reply[0] == path]

    def asked(dice, file):
        stream = dice.random() < 0.3
        if path == AUDIO:
            kind = dice.choice(["json", "text", "srt", "verbose_json"])
            fields = (("model", "m"), ("stream", str(stream)), ("response_format", kind))
            return ClientRequest(1, b"", form=Form(fields, (file,)))
        return ClientRequest(1, json.dumps(BODIES[path] | {"stream": stream, "stream_format": "sse" * stream}).encode())

    def case(dice, file):
        upstream, reply = dice.choice(replies)
        reply = mutated(dice, reply, replies[0][1], [*JUNK, 1e308, "nan", "inf"])
        events = [f"data: {json.dumps(event)}\n\n" for event in reply]
        data = ("".join(events) if isinstance(reply, list) else json.dumps(reply)).encode()
        request = BY_PATH[path].parse(asked(dice, file))
        reader = request.build(destination(upstream, prices=dice.choice(PRICES)), "salt").reader(EventsOrDocument())
        writer, is_answered = request.writer("req_0a1b", 1), False
        with contextlib.suppress(UpstreamError, *MALFORMED):
            for piece in in_pieces(dice, damaged(dice, data) if dice.random() < 0.2 else data):
                reader.feed(piece)
                writer.write(reader)
            is_answered = reader.close(cut=False) and writer.finish(reader, reader.measure().shown) is not None
        if reader.has_content or is_answered:  # a reply that fails after content is charged, so this may not raise
            used = reader.measure().charged
            counts = [used.input, used.output, used.input_audio, used.output_audio, *dict(used.units).values()]
            assert all(type(count) is int and 0 <= count < 2**40 for count in counts), (used, data)
        return is_answered

    with uploaded(wav(1)) as file:
        fuzz(lambda dice: case(dice, file), 400)
