"""Conversations in any order, however broken, for the strict vendor."""

import random

import pytest

from tests.support import CHAT, GEMINI, MESSAGES

from .kit import Answered, Asked, Said, System, User, assert_extends, each_translation, send, write

IDS = ("a", "b", "functions.read:0", "x" * 70)
WORDS = ("", " ", "Hi", "Go on. ")
OTHER_MODEL = {MESSAGES: "claude-opus-5-6", CHAT: "gpt-5.1", GEMINI: "gemini-2.5-pro"}


def conversation(chance):
    def some_ids():
        return chance.choices(IDS, k=chance.randint(1, 3))

    turns = (
        lambda: chance.choice((User, Said, System))(chance.choice(WORDS)),
        lambda: Asked(*((id, "read") for id in some_ids())),
        lambda: Answered(*((id, f"result{chance.randrange(10**9)}") for id in some_ids())),
    )
    return [chance.choices(turns, (3, 1, 1))[0]() for _ in range(chance.randint(1, 7))]


@each_translation
@pytest.mark.parametrize("other", [False, True])
def test_any_history_is_taken_loses_no_result_and_begins_the_next_turn(client, upstream, other):
    chance, model = random.Random(1), OTHER_MODEL.get(upstream) if other else None
    for _ in range(25):
        turns = conversation(chance)
        sent = send(client, upstream, write(client, *turns, tools=["read"]), model)
        for turn in turns:
            assert all(text.encode() in sent.body for _, text in getattr(turn, "results", ()))
        asking = [*turns, User("Well?")]
        following = [*asking, Said("So."), User("Thanks.")]
        assert_extends(*(send(client, upstream, write(client, *t, tools=["read"]), model) for t in (asking, following)))
