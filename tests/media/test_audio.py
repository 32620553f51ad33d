"""Speech and transcription."""

import io
import struct
import threading
import wave
from decimal import Decimal

import pytest
import requests

from tests.media.kit import form_of, gemini_media, paid, sdk, sell, send, wav
from tests.support import ABORT, GEMINI, STALL, Raw, wait_until

SOUND = b"ID3" + bytes(range(256))
SEGMENTS = [
    {"id": 0, "start": 0, "end": 1.5, "text": " One."},
    {"id": 1, "start": 1.5, "end": 3661.25, "text": " Two."},
]
TRANSCRIPT = {"task": "transcribe", "duration": 119.2, "text": "One. Two.", "segments": SEGMENTS}


def speak(route, stream=False, **fields):
    body = {"model": route.model, "input": "x" * 100, "voice": "alloy", **fields}
    return send(route, "/v1/audio/speech", json=body, stream=stream)


def test_speech_reaches_the_client_before_the_vendor_has_finished(gateway, vendor):
    route, heard = sell(gateway, vendor, "speech", character=15), threading.Event()
    vendor.reply(Raw(SOUND, heard, b"the rest", content_type="audio/mpeg"))
    with speak(route, stream=True) as reply:
        assert reply.raw.read(len(SOUND)) == SOUND
        heard.set()
        assert reply.raw.read() == b"the rest"
    assert paid(route) == Decimal("0.0015")


def test_speech_that_is_cut_does_not_look_whole(gateway, vendor):
    route, heard = sell(gateway, vendor, "speech", character=15), threading.Event()
    vendor.reply(Raw(SOUND, heard, ABORT, content_type="audio/mpeg"))
    with speak(route, stream=True) as reply, pytest.raises(requests.RequestException):
        for _ in reply.iter_content(None):
            heard.set()
    assert route.logs()[0]["outcome"] == "failed"


@pytest.mark.parametrize(
    "answer",
    [
        Raw(b"", content_type="audio/mpeg"),
        Raw({"error": {"message": "Down."}}),
        Raw('\n{ "error": {"message": "Down."}}'),
        Raw(': ping\n\ndata: {"error": {"message": "Down."}}\n\n'),
        Raw("<!doctype html>Down"),
    ],
)
def test_an_answer_that_is_no_sound_costs_nothing(gateway, vendor, answer):
    route = sell(gateway, vendor, "speech", character=15)
    vendor.always(answer)
    assert (speak(route).status_code >= 500, paid(route)) == (True, 0)


def test_speech_that_the_credit_cannot_cover_is_never_ordered(gateway, vendor):
    route = sell(gateway, vendor, "speech", character=15, credit="0.001")
    assert (speak(route).status_code, vendor.requests) == (402, [])


def test_gemini_speaks_a_wav_file(gateway, vendor):
    route, samples = sell(gateway, vendor, "speech", format=GEMINI, input=1, output=20), bytes(range(200))
    vendor.reply(gemini_media("audio/L16;codec=pcm;rate=24000", samples, "AUDIO", output=100))
    reply = sdk(route).audio.speech.create(model=route.model, input="Hello.", voice="Puck", response_format="wav")
    with wave.open(io.BytesIO(reply.content)) as sound:
        assert (sound.getframerate(), sound.readframes(100)) == (24_000, samples)
    assert paid(route) == Decimal("0.00201")


@pytest.mark.parametrize(
    ("response_format", "expected"),
    [
        ("text", "One. Two.\n"),
        ("srt", "1\n00:00:00,000 --> 00:00:01,500\nOne.\n\n2\n00:00:01,500 --> 01:01:01,250\nTwo.\n\n"),
        ("vtt", "WEBVTT\n\n00:00:00.000 --> 00:00:01.500\nOne.\n\n00:00:01.500 --> 01:01:01.250\nTwo.\n\n"),
    ],
)
@pytest.mark.parametrize("operation", ["transcriptions", "translations"])
def test_a_format_with_no_usage_is_charged_for_the_vendors_own_duration(
    gateway, vendor, operation, response_format, expected
):
    route = sell(gateway, vendor, "transcription", "whisper-large-v3", minute="0.006")
    vendor.reply(Raw(TRANSCRIPT))
    create = getattr(sdk(route).audio, operation).create
    assert create(model=route.model, file=("a.mp3", SOUND), response_format=response_format) == expected
    assert vendor.last.path == f"/v1/audio/{operation}"
    assert dict(form_of(vendor.last)) == {
        "model": b"whisper-large-v3",
        "response_format": b"verbose_json",
        "file": SOUND,
    }
    assert (paid(route), route.logs()[0]["estimated"]) == (Decimal("0.012"), False)


def test_a_host_that_reports_nothing_is_charged_by_the_files_samples(gateway, vendor):
    route = sell(gateway, vendor, "transcription", minute="0.006")
    vendor.reply(Raw({"text": "Hello."}))
    short_header = wav(0.1)[:44] + bytes(30 * 16_000)
    assert sdk(route).audio.transcriptions.create(model=route.model, file=("a.wav", short_header)).text == "Hello."
    assert (paid(route), route.logs()[0]["estimated"]) == (Decimal("0.003"), True)


def test_a_recording_that_the_credit_cannot_cover_is_never_sent(gateway, vendor):
    route = sell(gateway, vendor, "transcription", minute="0.006", credit="0.002")
    reply = send(route, "/v1/audio/transcriptions", data={"model": route.model}, files={"file": wav(30)})
    assert (reply.status_code, vendor.requests) == (402, [])


def header(encoding, channels, rate, frame, bits, more=b""):
    return b"fmt " + struct.pack("<IHHIIHH", 16 + len(more), encoding, channels, rate, rate * frame, frame, bits) + more


HONEST, FAST = header(1, 1, 8000, 2, 16), header(1, 8, 192_000, 32, 32)


@pytest.mark.parametrize(
    ("chunks", "seconds"),
    [
        (b"JUNK" + struct.pack("<I", len(FAST)) + FAST + HONEST, 30),
        (b"JUNK" + struct.pack("<I", 9999) + bytes(10_000) + HONEST, 30),
        (header(0xFFFE, 1, 8000, 2, 16, bytes(8) + b"\x01" + bytes(15)), 30),
        (header(7, 2, 8000, 2, 8), 30),
        # None of these can be believed, so the file's size decides.
        (FAST + HONEST, 61),
        (header(1, 1, 8000, 2, 60_000), 61),
        (header(0xFFFE, 8, 192_000, 32, 32, bytes(8) + b"\x55" + bytes(15)), 61),
    ],
    ids=["decoy", "padded", "extensible", "mu-law", "two headers", "absurd bits", "compressed inside"],
)
def test_a_wav_header_cannot_shorten_a_recording(gateway, vendor, chunks, seconds):
    route = sell(gateway, vendor, "transcription", minute="0.6")
    vendor.reply(Raw({"text": "Hello."}))
    file = b"RIFF\0\0\0\0WAVE" + chunks + b"data\0\0\0\0" + bytes(30 * 16_000)
    sdk(route).audio.transcriptions.create(model=route.model, file=("a.wav", file))
    assert paid(route) == Decimal(seconds) / 100


@pytest.mark.parametrize(
    ("asked", "sound"),
    [
        ({"response_format": " WAV"}, wav(6, 44_100)),
        ({"response_format": "wav", "sample_rate": 8000}, wav(6)),
        ({"response_format": "pcm", "sample_rate": 8000}, bytes(6 * 16_000)),
        ({"response_format": "pcm", "sample_rate": 192_000}, bytes(6 * 48_000)),
    ],
    ids=["44100", "8000", "pcm", "ignored"],
)
def test_speech_is_timed_at_its_own_sample_rate(gateway, vendor, asked, sound):
    route = sell(gateway, vendor, "speech", minute="0.6")
    vendor.reply(Raw(sound, content_type="audio/wav"))
    assert speak(route, **asked).content == sound
    assert vendor.last.json["response_format"] in ("wav", "pcm")
    assert paid(route) == Decimal("0.06")


@pytest.mark.heavy
def test_speech_that_is_left_costs_at_least_what_was_heard(gateway, vendor):
    route, sound = sell(gateway, vendor, "speech", minute="0.6"), wav(20)
    vendor.reply(Raw(sound, STALL, content_type="audio/wav"))
    with speak(route, stream=True, input="Hum.", response_format="wav") as reply:
        assert reply.raw.read(len(sound)) == sound
    wait_until(route.logs)
    assert paid(route) == Decimal("0.2")
