"""Keeping a conversation on the key that it has moved to, where the vendor has its prompt cached."""

import time

from gateway.endpoints.base import Conversation
from gateway.routing.key_pool import Candidate
from gateway.store import memos
from gateway.store.memos import Memo

PIN_SECONDS = 3_600  # no vendor's prompt cache outlasts it by much


def pinned(conversation: Conversation) -> str | None:
    """The name of the candidate that the conversation moved to, if it did."""
    return None if conversation.is_new else memos.read([conversation.name]).get(conversation.name)


def pin(conversation: Conversation, candidate: Candidate) -> Memo:
    return Memo(conversation.name, candidate.name, time.time() + PIN_SECONDS)
