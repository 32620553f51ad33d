"""Broken replies end in an answer or a clear error: never a crash, a hang or runaway memory.

For a longer run: FUZZ_ROUNDS=200000 FUZZ_SEED=7 pytest tests/replies/test_fuzz.py
"""

import itertools
import json
import random
import sys

import pytest

from gateway.protocol import reasoning_state, wire
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, ROOT, Error, Turn
from tests.support.fuzzing import JUNK, MEMORY, SEED, fuzz, places
from tests.support.memory import capped
from tests.support.pipe import frames, pipe, stream_of, whole

from .shapes import called, candidate, chunk, delta, event, message, piece, response, said, start, stop
from .test_properties import random_turn
from .test_search import REPLIES


@pytest.fixture(autouse=True)
def memory_cap():
    with capped(MEMORY):
        yield


def samples(upstream, dice):
    """Replies to start from, each a stream's data or one whole body."""
    turns = [random_turn(dice) for _ in range(10)]
    bodies = [b"".join(frames(upstream, turn, stream)) for turn in turns for stream in (True, False)]
    bodies += [b"".join(step for step in frames(upstream, Turn("a", Error(429))) if isinstance(step, bytes))] * 2
    bodies += [b"".join(REPLIES[upstream]())] * 5 if upstream in REPLIES else []
    recordings = sorted((ROOT.parent / "shared/recordings" / upstream).glob("*.json"))
    bodies += [json.loads(path.read_bytes())["body"].encode() for path in recordings]
    found = []
    for body in bodies:
        lines = [line[5:].strip().decode() for line in body.split(b"\n") if line.startswith(b"data:")]
        if lines:
            found.append((True, lines if len(lines) < 40 else lines[:20] + lines[-20:]))
        elif body.lstrip().startswith(b"{"):
            found.append((False, [body.decode()]))
    return found


def mutate(dice, texts, others):
    at = dice.randrange(len(texts))
    roll = dice.random()
    if roll < 0.3:
        if roll < 0.15 and len(texts) > 1:
            del texts[at]
        else:
            texts.insert(at, dice.choice(texts if roll < 0.25 else others))
    elif texts[at] != "[DONE]":
        holder = [json.loads(texts[at])]
        node, key = dice.choice(list(places(holder)))
        stranger, name = dice.choice(list(places([json.loads(dice.choice(others).replace("[DONE]", "{}"))])))
        if roll < 0.45 and node is not holder:
            del node[key]
        elif roll < 0.6 and isinstance(node, dict):
            node[str(name)] = stranger[name]
        else:
            node[key] = dice.choice(JUNK)
        texts[at] = json.dumps(holder[0])


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_mutated_reply_is_answered_or_refused(upstream):
    corpus = samples(upstream, random.Random(SEED))

    def case(dice):
        is_stream, texts = dice.choice(corpus)
        texts = list(texts)
        for _ in range(dice.choice([1, 1, 2, 5])):
            mutate(dice, texts, dice.choice(corpus)[1])
        body = bytearray("".join(f"data: {text}\n\n" for text in texts).encode() if is_stream else texts[0].encode())
        if dice.random() < 0.1:
            at = dice.randrange(len(body))
            body[at : at + dice.randrange(3)] = dice.choice([b"", b"\n", b"\r", b"\xff", b"[" * 300, dice.randbytes(3)])
        client, stream = dice.choice(FORMATS), dice.random() < 0.7
        try:
            return check(pipe(upstream, client, [bytes(body)], stream=stream), passthrough=upstream == client)
        except Exception as error:
            error.add_note(f"to {client}, stream={stream}: {bytes(body)[:3000]}")
            raise

    fuzz(case, 1000)


def check(sent, passthrough):
    # What the exchange goes on to store.
    assert all(type(signature) is str for signature in sent.reader.signatures)
    assert all(name.isascii() and name.isprintable() and len(name) < 100 for name in sent.dropped)
    wire.dumps(reasoning_state.layout_of(sent.reader.blocks.done))
    if sent.error:
        assert sent.error.status in (400, 404, 413, 429, 503)
    else:
        assert all(type(n) is int and n >= 0 for n in (sent.usage.input, sent.usage.output, sent.usage.searches))
    # A passthrough forwards whatever it does not understand, but a translation is always well formed.
    if sent.body and not passthrough:
        assert bool(sent.seen.error) == bool(sent.error)
    return not sent.error


@pytest.mark.parametrize("client", [CHAT, RESPONSES, MESSAGES])
def test_a_long_address_cited_many_times_does_not_fill_the_memory(client):
    support = {"segment": {"endIndex": 1}, "groundingChunkIndices": [0] * 10_000}
    grounding = {"groundingChunks": [{"web": {"uri": "u" * 1_000_000}}], "groundingSupports": [support]}
    sent = pipe(GEMINI, client, whole(candidate({"text": "a"}, groundingMetadata=grounding)), stream=False)
    assert (sent.seen.text, len(sent.seen.citations)) == ("a", 4)
    assert "reply.citations" in sent.dropped


def test_the_names_of_unknown_blocks_are_few_short_and_fit_a_header():
    sent = pipe(MESSAGES, CHAT, message(*(start(n, f"{n}\r\n\ud83d" * 50) for n in range(100))))
    assert check(sent, passthrough=False)
    assert 0 < len(sent.dropped) <= 16


def test_a_call_with_an_empty_name_is_an_error():
    assert pipe(MESSAGES, CHAT, message(start(0, "tool_use", id="a", name=""), stop(0))).error.status == 503


def cite(n):
    return {"type": "url_citation", "url": f"https://example.com/{n}", "start_index": n, "end_index": 10**9 - n}


def grounded(n):
    supports = [{"segment": {"startIndex": i, "endIndex": 99 * n - i}, "groundingChunkIndices": [0]} for i in range(n)]
    grounding = {"groundingChunks": [{"web": {"uri": "u"}}], "groundingSupports": supports}
    return candidate({"text": "你" * 33 * n}, groundingMetadata=grounding, finishReason="STOP")


LONG = "x" * 500
DETAIL = {"type": "reasoning.text", "text": LONG}
FLOODS = {
    "calls": (CHAT, lambda n: stream_of(*(piece(i, str(i), "ls", "{") for i in range(n)), chunk("length"))),
    "finishes": (CHAT, lambda n: stream_of(*(one for i in range(n) for one in (piece(i, "", "ls"), chunk("stop"))))),
    "false ends": (
        CHAT,
        lambda n: stream_of(
            piece(0, "a", "ls", '{"a":"'), *[piece(0, "a", "ls", "{" + LONG + "}")] * n, chunk("length")
        ),
    ),
    "early arguments": (
        CHAT,
        lambda n: stream_of(chunk(content="a"), *[piece(0, arguments=LONG)] * n, chunk("length")),
    ),
    "details": (CHAT, lambda n: stream_of(*[chunk(reasoning_details=[DETAIL])] * n, chunk("stop"))),
    "alternation": (CHAT, lambda n: stream_of(*[chunk(content=LONG, reasoning=LONG)] * n, chunk("stop"))),
    "items": (RESPONSES, lambda n: response(output=[said("a", str(i), [cite(i)]) for i in range(n)])),
    "citations": (RESPONSES, lambda n: response(output=[said(LONG * n, annotations=map(cite, range(n)))])),
    "repeated ends": (
        RESPONSES,
        lambda n: response(
            event("output_item.added", 0, item=called("ls", "")),
            *[event("function_call_arguments.delta", 0, delta=LONG), event("function_call_arguments.done", 0)] * n,
            status="incomplete",
        ),
    ),
    "signature": (
        MESSAGES,
        lambda n: message(start(0, "thinking"), *[delta(0, "signature_delta", signature=LONG)] * n),
    ),
    "open calls": (MESSAGES, lambda n: message(*(start(i, "tool_use", name="ls") for i in range(n)), stop(0))),
    "unsigned calls": (GEMINI, lambda n: whole(candidate(*[{"functionCall": {"name": "ls"}}] * n))),
    "supports": (GEMINI, lambda n: whole(grounded(n))),
    "one line": (
        CHAT,
        lambda n: [b'data: {"choices":[{"delta":{"content":"', *[LONG.encode()] * 10 * n, b'"}}]}\n\ndata: [DONE]'],
    ),
}


def lines_run(work, *arguments):
    """A measure of work that, unlike time, is the same on every run."""
    count, before = itertools.count(), sys.gettrace()

    def trace(*_):
        next(count)
        return trace

    sys.settrace(trace)
    try:
        work(*arguments)
    finally:
        sys.settrace(before)
    return next(count)


@pytest.mark.parametrize("name", FLOODS)
def test_work_grows_in_proportion_to_the_reply(name):
    upstream, make = FLOODS[name]

    def read(client, chunks, stream):
        assert not pipe(upstream, client, chunks, stream=stream).error

    for client, stream in itertools.product(FORMATS, (True, False)):
        few, many = (lines_run(read, client, make(n), stream) for n in (15, 150))
        assert many < 11 * few, (client, stream)
