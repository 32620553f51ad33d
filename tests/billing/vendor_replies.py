"""Whole replies in each format, for tests that need a usage that the scripted vendor would not write."""

from decimal import Decimal

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Raw

TOKENS = Decimal("0.00045")  # what the default usage of these replies costs: 100 tokens in and 10 out


def reply(format, *content, usage=None, **more):
    """`content` is further items, blocks or parts. `usage` is laid over the default one, and `more` over the reply."""
    usage = usage or {}
    counts = {"input_tokens": 100, "output_tokens": 10} | usage
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}
    bodies = {
        CHAT: {
            "choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 10} | usage,
        },
        RESPONSES: {"status": "completed", "output": [*content, said], "usage": counts},
        MESSAGES: {"content": [*content, {"type": "text", "text": "Hi"}], "usage": counts},
    }
    if format != GEMINI:
        return Raw(bodies[format] | more)
    candidate = {"content": {"parts": list(content) or [{"text": "Hi"}]}, "finishReason": "STOP", **more}
    return Raw(
        {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10} | usage}
    )
