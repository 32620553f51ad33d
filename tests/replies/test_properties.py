"""What holds for any reply, on all sixteen pairs. Each case is made from its seed."""

import gc
import random
import weakref

import pytest

from tests.support import GEMINI, Call, Error, Thought, Turn, Usage
from tests.support.pipe import PAIRS, frames, pipe

every_pair = pytest.mark.parametrize(("upstream", "client"), PAIRS)
SEEDS = range(25)
WORDS = ["a", " ", "\n", "你", "😀", '"', "\\", "\u2028", "\0", "{", "}", "data: ", "\r\n\r\n", "%s", "[DONE]", "null"]


def random_turn(dice):
    def words():
        return "".join(dice.choices(WORDS, k=dice.randint(1, 5)))

    def call():
        return Call(dice.choice(["ls", "cat"]), {words(): [words(), {"n": 1.5}] for _ in range(dice.randrange(3))})

    parts = [dice.choice([words, words, call, lambda: Thought(words())])() for _ in range(dice.randrange(8))]
    usage = Usage(dice.randint(1, 999), dice.randint(10, 99), dice.randrange(999), reasoning=dice.randrange(10))
    return Turn(*parts, usage=usage, stop=dice.choice([None, None, None, "length", "refusal"]))


def meaning(turn):
    text = "".join(part for part in turn.parts if isinstance(part, str))
    reasoning = "".join(part.text for part in turn.parts if isinstance(part, Thought))
    return text, reasoning, [part for part in turn.parts if isinstance(part, Call)], turn.stop, turn.usage


@every_pair
def test_streamed_and_whole_replies_agree_and_keep_the_grammar(upstream, client):
    for seed in SEEDS:
        turn = random_turn(random.Random(seed))
        for sends_stream in (True, False):
            for stream, as_array in [(True, False), (False, False), *[(True, True)] * (client == GEMINI)]:
                chunks = frames(upstream, turn, sends_stream)
                seen = pipe(upstream, client, chunks, stream=stream, as_array=as_array).seen
                assert (seen.text, seen.reasoning, seen.calls, seen.stop, seen.usage) == meaning(turn), seed


@every_pair
def test_a_stream_gives_the_same_bytes_wherever_it_is_cut(upstream, client):
    for seed in SEEDS:
        dice = random.Random(seed)
        body = b"".join(frames(upstream, random_turn(dice)))
        cuts = sorted(dice.choices(range(len(body)), k=dice.choice([1, 10, 300])))
        pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        assert pipe(upstream, client, pieces).body == pipe(upstream, client, [body]).body, seed


@every_pair
def test_a_reply_is_freed_without_the_cycle_collector(upstream, client):
    gc.disable()
    try:
        blocks = weakref.ref(pipe(upstream, client, frames(upstream, Turn("a", Call("ls")))).reader.blocks)
        assert blocks() is None
    finally:
        gc.enable()


@every_pair
def test_a_stream_that_dies_or_fails_never_looks_finished(upstream, client):
    for seed in SEEDS:
        dice = random.Random(seed)
        turn = random_turn(dice)
        failing = frames(upstream, Turn(*turn.parts, Error(500)))
        before_error = failing[: next(n for n, frame in enumerate(failing) if b"The vendor failed" in frame)]
        body = b"".join(before_error)
        for chunks in ([frame for frame in failing if isinstance(frame, bytes)], [body[: dice.randint(0, len(body))]]):
            sent = pipe(upstream, client, chunks)
            assert sent.error.status == 503, seed
            if sent.body:
                assert sent.seen.error, seed
                assert meaning(turn)[0].startswith(sent.seen.text), seed
