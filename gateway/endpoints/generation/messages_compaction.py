"""Compaction in the Messages format, where a block with the summary stands for all that came before it."""

from collections.abc import Iterator

from gateway.endpoints.generation.compaction import PREFACE, is_ours, seal, type_of, unseal
from gateway.protocol import wire
from gateway.protocol.wire import Json

SUMMARY_TOKENS = 16_384  # the least that a summary is allowed, however short the answer is to be


def blocks_in(body: Json) -> Iterator[tuple[int, int, Json]]:
    """Each compaction block, after the index of its message and its own."""
    for index, message in enumerate(body["messages"] if type(body.get("messages")) is list else ()):
        if type(message) is dict and type(message.get("content")) is list:
            yield from ((index, at, b) for at, b in enumerate(message["content"]) if type_of(b) == "compaction")


def expand(body: Json, user_id: int, *, anyones: bool = False) -> Json:
    """Replace the conversation up to the gateway's last compaction with that one's summary.

    With `anyones`, a vendor's compaction counts too. That is for an upstream that cannot read them.
    """
    usable = [(index, at, block) for index, at, block in blocks_in(body) if anyones or is_ours(block)]
    for index, at, block in [found for found in usable if found[2].get("content")][-1:]:
        kept = unseal(block, user_id, f"messages[{index}].content[{at}]") if is_ours(block) else {}
        summary = {"type": "text", "text": f"{PREFACE}\n\n{block['content']}"}
        opening = [summary | wire.present(cache_control=block.get("cache_control")), *kept.get("latest", ())]
        message, *later = body["messages"][index:]
        rest = [message | {"content": message["content"][at + 1 :]}] if message["content"][at + 1 :] else []
        body["messages"] = [{"role": "user", "content": opening}, *rest, *later]
    for index, at, _ in reversed(list(blocks_in(body))) if anyones else ():
        del body["messages"][index]["content"][at]  # a compaction that failed, and so holds nothing
    return body


def summary_request(body: Json, prompt: str) -> Json:
    """The request for a summary. The conversation stays as it is, so that the vendor's prefix cache is hit."""
    request = {name: value for name, value in body.items() if name not in ("stop_sequences", "output_format")}
    request["messages"] = [*body["messages"], {"role": "user", "content": prompt}]
    request["max_tokens"] = max(body.get("max_tokens") or 0, SUMMARY_TOKENS)
    if body.get("tools"):
        request["tool_choice"] = {"type": "none"}
    if body.get("output_config"):
        request["output_config"] = {name: value for name, value in body["output_config"].items() if name != "format"}
    return request


def replacement(body: Json, summary: str, room: int, user_id: int, reply_id: str) -> Json:
    """The block that stands for all of a request's messages. A last question of up to `room` bytes stays as it is."""
    last = body["messages"][-1]
    content = [{"type": "text", "text": last["content"]}] if type(last.get("content")) is str else last.get("content")
    is_question = last["role"] == "user" and all(type_of(block) != "tool_result" for block in content)
    latest = content if is_question and len(wire.dumps(content)) <= room else []
    unmarked = [{name: value for name, value in block.items() if name != "cache_control"} for block in latest]
    return {"type": "compaction", "content": summary, "encrypted_content": seal({"latest": unmarked}, user_id)}


def continued(body: Json, block: Json, user_id: int) -> Json:
    """The request as it goes on from a compaction, which is how the client's next one will begin."""
    return expand(body | {"messages": [{"role": "assistant", "content": [block]}]}, user_id)
