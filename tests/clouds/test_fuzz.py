"""A broken stream from Bedrock ends in an answer or a clear error, and any request can be put to Converse."""

import json
import random

import pytest

from gateway.protocol import wire
from gateway.protocol.errors import GatewayError
from gateway.protocol.types import CONVERSE
from gateway.upstreams.bedrock import Bedrock
from tests.replies.test_fuzz import check
from tests.replies.test_properties import random_turn
from tests.support import FORMATS, MESSAGES
from tests.support.fuzzing import SEED, damaged, fuzz, in_pieces, mutated
from tests.support.pipe import frames, pipe
from tests.translation.kit import destination, prepare
from tests.translation.samples import SAMPLES

from . import converse
from .hosts import chunk, frame

_dice = random.Random(SEED)
TURNS = [random_turn(_dice) for _ in range(10)]
STREAMS = [[json.loads(step.partition(b"data: ")[2]) for step in frames(MESSAGES, turn)] for turn in TURNS]
WHOLE = [converse.whole(json.loads(frames(MESSAGES, turn, stream=False)[0])) for turn in TURNS]
ODD_FRAMES = [
    frame({"message": ["x"]}, message_type="exception", exception_type="throttlingException"),
    frame(None, message_type="error"),
    frame(None, event_type="chunk"),
    frame({"bytes": "not base64"}, event_type="chunk"),
    frame({"bytes": 1}, event_type="chunk"),
    frame({}, event_type='"'),
    frame({}),
]


def read(dice, upstream, data):
    client, stream = dice.choice(FORMATS), dice.random() < 0.7
    return pipe(upstream, client, in_pieces(dice, data), stream=stream, adapter=Bedrock()), upstream == client


def framed(upstream, events):
    if upstream == MESSAGES:
        return list(map(chunk, events))
    return [frame(payload, event_type=name) for event in events for name, payload in converse.events(event)]


@pytest.mark.parametrize("upstream", [MESSAGES, CONVERSE])
def test_damaged_frames_never_pass_for_another_answer(upstream):
    def case(dice):
        parts = framed(upstream, dice.choice(STREAMS))
        sound = pipe(upstream, MESSAGES, parts, adapter=Bedrock())
        if is_odd := dice.random() < 0.3:
            parts.insert(dice.randrange(len(parts)), dice.choice(ODD_FRAMES))
        data = b"".join(parts)
        sent, passthrough = read(dice, upstream, data if is_odd or dice.random() < 0.2 else damaged(dice, data))
        assert sent.error or (sent.seen.text, sent.usage) == (sound.seen.text, sound.usage)
        return check(sent, passthrough)

    fuzz(case, 150)


def test_a_mutated_converse_reply_is_answered_or_refused():
    def case(dice):
        if dice.random() < 0.4:
            return check(*read(dice, CONVERSE, json.dumps(mutated(dice, dice.choice(WHOLE))).encode()))
        events = [{name: payload} for event in dice.choice(STREAMS) for name, payload in converse.events(event)]
        named = [pair for event in mutated(dice, events) if isinstance(event, dict) for pair in event.items()]
        parts = [frame(payload, event_type=name) for name, payload in named if isinstance(payload, dict)]
        return check(*read(dice, CONVERSE, b"".join(parts)))

    fuzz(case, 400)


def test_any_request_is_put_to_converse_or_refused():
    models = ["us.amazon.nova-pro-v1:0", "meta.llama3-3-70b-instruct-v1:0", "claude-sonnet-4-5"]
    destinations = [destination(CONVERSE, model, "bedrock") for model in models]

    def case(dice):
        client = dice.choice(FORMATS)
        body = mutated(dice, dice.choice(SAMPLES[client]))
        try:
            return wire.dumps(prepare(client, body, dice.choice(destinations)).body)
        except GatewayError as error:
            assert error.status == 400

    fuzz(case, 200)
