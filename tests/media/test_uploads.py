"""Multipart uploads: bad ones move no money, and large ones stay out of memory."""

import re
import resource
from pathlib import Path

import pytest

from tests.media.kit import PNG, form_of, paid, sell, send, wav
from tests.support import Raw

AUDIO, EDITS = "/v1/audio/transcriptions", "/v1/images/edits"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
BAD = {
    "no file": (AUDIO, {"files": {"language": (None, "en")}}, 400, "file"),
    "not a sound": (AUDIO, {"files": {"file": b"%PDF-1.7"}}, 400, "not a sound file"),
    "empty file": (AUDIO, {"files": {"file": b""}}, 400, "not a sound file"),
    "two files": (AUDIO, {"files": [("file", wav(1)), ("file", wav(1))]}, 400, "exactly one"),
    "two models": (AUDIO, {"files": {"file": wav(1), "model": (None, "dearer")}}, 400, "twice"),
    "unknown format": (AUDIO, {"files": {"file": wav(1), "response_format": (None, "xml")}}, 400, "response_format"),
    "stored file": (AUDIO, {"files": {"file": wav(1), "file_id": (None, "f-1")}}, 400, "file_id"),
    "not a form": (AUDIO, {"data": b"{}"}, 400, "multipart"),
    "cut form": (
        AUDIO,
        {"data": b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\nx', "headers": FORM},
        400,
        "whole",
    ),
    "no boundary": (AUDIO, {"data": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 400, "multipart"),
    "compressed": (AUDIO, {"files": {"file": wav(1)}, "headers": {"Content-Encoding": "GZip"}}, 415, "compressed"),
    "many parts": (AUDIO, {"files": [("a[]", (None, "x"))] * 200}, 413, "parts"),
    "not an image": (EDITS, {"files": {"image": wav(1), "prompt": (None, "Greener.")}}, 400, "PNG"),
    "no prompt": (EDITS, {"files": {"image": PNG}}, 400, "prompt"),
    "no image": (EDITS, {"files": {"prompt": (None, "Greener.")}}, 400, "image"),
    "bad number": (EDITS, {"files": {"image": PNG, "prompt": (None, "A."), "n": (None, "1e2")}}, 400, "n:"),
}


def test_a_bad_upload_gets_a_clear_refusal_and_moves_no_money(gateway, vendor, subtests):
    routes = {AUDIO: sell(gateway, vendor, "transcription", minute=1), EDITS: sell(gateway, vendor, "image", image=1)}
    too_large = (AUDIO, {"files": {"file": wav(3300)}}, 413, "50 MB")
    for name, (path, options, status, cause) in (BAD | {"too large": too_large}).items():
        with subtests.test(name):
            reply = send(routes[path], path, **{"data": {"model": routes[path].model}, **options})
            assert (reply.status_code, cause in reply.json()["error"]["message"]) == (status, True), reply.text
    assert (vendor.requests, *map(paid, routes.values())) == ([], 0, 0)


def test_an_upload_may_say_that_it_is_not_compressed_in_any_letter_case(gateway, vendor):
    route = sell(gateway, vendor, "transcription", minute=1)
    vendor.reply(Raw({"text": "Hello."}))
    form = {"data": {"model": route.model}, "files": {"file": wav(1)}}
    assert send(route, AUDIO, headers={"Content-Encoding": "Identity"}, **form).json()["text"] == "Hello."


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits the size of another process's files")
def test_an_upload_that_the_disk_refuses_or_cuts_short_gets_a_503(start_gateway, vendor):
    gateway = start_gateway(GATEWAY_WORKERS=1)
    route, [worker] = sell(gateway, vendor, "transcription", minute=1), gateway.workers()
    vendor.always(Raw({"text": "Hello."}))
    sound, (_, most) = wav(200), resource.getrlimit(resource.RLIMIT_FSIZE)
    for room in (len(sound) - 1, 0):
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (room, most))
        reply = send(route, AUDIO, data={"model": route.model}, files={"file": sound})
        assert (reply.status_code, "no room for uploads" in reply.text) == (503, True), reply.text
    assert (vendor.requests, paid(route)) == ([], 0)


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads a process's peak memory from /proc")
@pytest.mark.heavy
def test_an_upload_of_25_mb_adds_under_10_mb_to_a_worker(start_gateway, vendor):
    gateway = start_gateway(GATEWAY_WORKERS=1)
    route, [worker] = sell(gateway, vendor, "transcription", minute="0.006"), gateway.workers()
    vendor.always(Raw({"text": "Hello."}))

    def peak_kb_after(sound):
        assert send(route, AUDIO, data={"model": route.model}, files={"file": sound}).ok
        assert dict(form_of(vendor.last))["file"] == sound
        return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{worker}/status").read_text())[1])

    before = peak_kb_after(wav(1))
    assert peak_kb_after(wav(25 * 2**20 / 16_000)) - before < 10 * 1024
