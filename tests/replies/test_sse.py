"""Server-sent events, cut anywhere."""

import json
import random
import re

import pytest

from gateway.protocol import sse
from gateway.protocol.failures import UpstreamError
from tests.support import CHAT, FORMATS, GEMINI, Raw, Turn
from tests.support.pipe import PAIRS, frames, pipe, stream_of

from .shapes import candidate, chunk, every_client

AWKWARD = "你好 😀 a\u2028b\u2029c\x85d\0"


def awkward_stream(upstream):
    """The same events, in every spelling that the standard allows."""
    spelt = ["\ufeff: comment\r\n\r\nretry: 5\r\n\r\nevent: unheard-of\ndata: {}\n\n"]
    for number, frame in enumerate(frames(upstream, Turn(AWKWARD, "!"))):
        head, _, data = frame.decode().strip().partition("data: ")
        if data != "[DONE]":
            data = json.dumps(json.loads(data), ensure_ascii=False, separators=(",", ":"))
        lines = f"{head}id: {number}\n: comment\ndata:" + data.replace(",", ",\ndata: ", number % 2) + "\n\n"
        spelt.append(lines.replace("\n", ["\r\n", "\n", "\r"][number % 3]))
    return "".join(spelt).encode()


@pytest.mark.parametrize(("upstream", "client"), PAIRS)
def test_a_stream_that_comes_byte_by_byte_gives_the_same_reply(upstream, client):
    body = awkward_stream(upstream)
    sent = pipe(upstream, client, [body])
    assert sent.seen.text == sent.by_sdk().text == AWKWARD + "!"
    assert pipe(upstream, client, [bytes([byte]) for byte in body]).body == sent.body


def parse(chunks, **options):
    parser = sse.Parser(**options)
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.close()


@pytest.mark.parametrize("upstream", FORMATS)
def test_one_cut_at_any_byte_changes_nothing(upstream):
    body = awkward_stream(upstream)
    expected = parse([body])
    assert all(parse([body[:cut], body[cut:]]) == expected for cut in range(len(body)))


def by_the_standard(body):
    found, data = [], []
    for line in [*re.split(rb"\r\n|\r|\n", body), b""]:
        if line.startswith(b"data:"):
            data.append(line[5:].removeprefix(b" "))
        elif not line:
            found, data = [*found, b"\n".join(data)], []
    return [event for event in found if event]


def test_the_parser_agrees_with_the_standard_on_generated_input():
    words = [
        b"data:",
        b"data: ",
        b"event: e",
        b"event: e\n",
        b":",
        b" ",
        b"\n",
        b"\n\n",
        b"\r",
        b"\r\n",
        b"x",
        b"\x0b\x85",
    ]
    dice = random.Random(1)
    for _ in range(5000):
        body = b"".join(dice.choices(words, k=dice.randrange(30)))
        cuts = sorted(dice.choices(range(len(body) + 1), k=dice.randrange(6)))
        assert parse([body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]) == by_the_standard(body), body


def test_a_large_event_passes_whole(gateway, vendor):
    text = "0123456789" * 1_000_000
    vendor.reply(Turn(text))
    assert gateway.route(vendor, CHAT).conversation(GEMINI, stream=True).say("Hi").text == text


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("body", [b"data: " + b"x" * 200 + b"\n\n", b"x" * 200, b"data: x\n" * 30])
def test_an_event_over_the_ceiling_is_refused_however_it_is_cut(body, size):
    with pytest.raises(UpstreamError, match="larger than 100 bytes"):
        parse([body[start : start + size] for start in range(0, len(body), size)], limit=100)


def test_the_ceiling_is_for_one_event_and_not_for_the_stream():
    assert len(parse([b"data: x\n\n" * 100], limit=100)) == 100


def test_the_client_is_told_of_an_event_over_the_ceiling(gateway, vendor):
    vendor.reply(Raw(*stream_of(chunk(content="So")), b"data: " + b"x" * sse.MAX_EVENT_BYTES))
    result = gateway.route(vendor, CHAT).conversation(CHAT, stream=True, check=False).say("Hi")
    assert "larger than" in result.error


@every_client
@pytest.mark.parametrize(
    ("upstream", "first", "rest"),
    [
        (GEMINI, candidate({"text": "So"}), b'{\n  "error": {\n    "code": 500,\n    "message": "Boom"\n  }\n}\n'),
        (CHAT, chunk(content="So"), b'error: {"code":500,"message":"Boom"}\n\ndata: [DONE]\n\n'),
    ],
    ids=["bare JSON", "an error field"],
)
def test_an_error_outside_a_data_field_is_an_error(client, upstream, first, rest):
    assert "Boom" in pipe(upstream, client, [*stream_of(first), rest]).seen.error["message"]


@every_client
def test_an_emoji_split_between_two_deltas_is_joined(client):
    halves = stream_of(chunk(content="\ud83d"), chunk("stop", content="\ude00"))
    assert pipe(CHAT, client, halves, stream=False).seen.text == "😀"
