"""A customer who leaves a stream of images or of a transcript pays for what the vendor goes on to make."""

from decimal import Decimal

import pytest

from gateway.relay.exchange import LEAVING_SECONDS
from tests.media.kit import PNG_TEXT, paid, sell, send
from tests.support import ABORT, Pause, Raw, sse, wait_until

PARTIAL = sse({"type": "image_generation.partial_image", "b64_json": "AAAA", "quality": "high"})
COMPLETED = sse({"type": "image_generation.completed", "b64_json": PNG_TEXT, "quality": "high"})


def draw(route, **fields):
    body = {"model": route.model, "prompt": "A cat.", "stream": True, "partial_images": 1, **fields}
    return send(route, "/v1/images/generations", json=body, stream=True)


@pytest.mark.heavy
def test_leaving_long_before_the_usage_saves_nothing(gateway, vendor):
    painter = sell(gateway, vendor, "image", image="0.01", image__high="0.25")
    listener = sell(gateway, vendor, "transcription", minute="0.006")
    late = Pause(LEAVING_SECONDS + 1)
    delta = sse({"type": "transcript.text.delta", "delta": "Hello."})
    done = sse({"type": "transcript.text.done", "text": "Hello.", "usage": {"type": "duration", "seconds": 600}})
    vendor.reply(Raw(PARTIAL, late, COMPLETED, COMPLETED, COMPLETED), Raw(delta, late, done))
    draw(painter, n=4).close()
    form = {"model": listener.model, "stream": "true"}
    send(listener, "/v1/audio/transcriptions", data=form, files={"file": b"OggS" + bytes(99)}, stream=True).close()
    wait_until(lambda: painter.logs() and listener.logs())
    assert (paid(painter), paid(listener)) == (Decimal("0.75"), Decimal("0.06"))


def test_a_stream_that_the_vendor_cuts_costs_one_image_of_the_quality_shown(gateway, vendor):
    route = sell(gateway, vendor, "image", image="0.01", image__high="0.25")
    vendor.reply(Raw(PARTIAL, Pause(0.3), ABORT))
    assert "error" in draw(route).text
    assert paid(route) == Decimal("0.25")
