"""What a reply used besides text: tool calls, media, and the vendor's own charge."""

import base64
import json
import random
import re
from decimal import ROUND_CEILING, Decimal

import pytest

from gateway.protocol import openai_shapes, usage, vendor_cost
from gateway.protocol.types import Usage
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, sse
from tests.support.pipe import pipe, stream_of, whole

from .shapes import candidate, chunk, message, start, stop

either_way = pytest.mark.parametrize("stream", [True, False])
COUNTS = {"input_tokens": 5, "output_tokens": 9}
GEMINI_COUNTS = {"promptTokenCount": 5, "candidatesTokenCount": 9}
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "QUJD"}}


def completed(*output, counts=None, **more):
    return {"id": "r", "status": "completed", "output": list(output), "usage": COUNTS | (counts or {}), **more}


def called(kind, **more):
    return {"type": kind, "id": f"{kind}{len(more)}", "status": "completed", **more}


@pytest.mark.parametrize(
    ("tool", "reply", "calls"),
    [
        ("code_interpreter", completed(called("code_interpreter_call"), called("code_interpreter_call", a=1)), 2),
        ("code_interpreter", completed(called("code_interpreter_call", status="failed")), 0),
        ("code_interpreter", completed(), 0),
        ("image_generation", completed(called("image_generation_call"), tool_usage={"image_gen": COUNTS}), 1),
        ("teleport", completed(called("teleport_call")), 1),
        ("openrouter:fusion", completed(called("openrouter:fusion")), 1),
        ("x_search", completed(called("custom_tool_call", call_id="xs_1", name="x_keyword_search")), 1),
        ("code_execution", completed(counts={"server_side_tool_usage_details": {"code_interpreter_calls": 3}}), 3),
    ],
)
def test_a_responses_tool_is_counted_in_the_unit_that_was_ordered(tool, reply, calls):
    for chunks in (whole(reply), stream_of({"type": "response.completed", "response": reply})):
        sent = pipe(RESPONSES, RESPONSES, chunks, body={"tools": [{"type": tool}]})
        assert sent.usage.units == (((f"tool.{tool}", calls),) if calls else ())


def test_a_shell_that_the_client_runs_is_not_counted():
    reply = whole(completed(called("shell_call")))
    assert pipe(RESPONSES, RESPONSES, reply, stream=False, body={"tools": [{"type": "shell"}]}).usage.units == ()


def test_calls_that_had_begun_count_when_a_stream_is_cut():
    begun = [
        {"type": "response.output_item.added", "output_index": index, "item": {"type": kind, "id": kind}}
        for index, kind in enumerate(["image_generation_call", "web_search_call"])
    ]
    sent = pipe(RESPONSES, RESPONSES, stream_of(*begun), body={"tools": [{"type": "image_generation"}]})
    used = sent.reader.reported().usage
    assert (used.units, used.searches) == ((("tool.image_generation", 1),), 1)


def test_claudes_code_execution_is_counted_under_each_of_its_names():
    names = ["bash_code_execution", "text_editor_code_execution", "web_fetch"]
    uses = [e for i, name in enumerate(names) for e in (start(i, "server_tool_use", id=name, name=name), stop(i))]
    tools = [{"type": "code_execution_20250825", "name": "code_execution"}]
    reply = message(*uses, last={"output_tokens": 9, "server_tool_use": {"web_fetch_requests": 1}})
    assert pipe(MESSAGES, MESSAGES, reply, body={"tools": tools}).usage.units == (("tool.code_execution", 2),)


def test_geminis_tools_are_counted():
    grounding = {"groundingChunks": [{"maps": {"uri": "https://maps.example/1"}}]}
    reply = candidate({"executableCode": {"code": "1"}}, finishReason="STOP", groundingMetadata=grounding)
    tools = [{"googleMaps": {}, "codeExecution": {}, "teleport": {}}]
    used = pipe(GEMINI, GEMINI, stream_of(reply | {"usageMetadata": GEMINI_COUNTS}), body={"tools": tools}).usage
    assert dict(used.units) == {"tool.code_execution": 1, "tool.google_maps": 1, "tool.teleport": 1}


@pytest.mark.parametrize(("counter", "searches"), [(None, 1), (0, 0), (4, 4)])
def test_a_chat_search_counts_once_unless_the_host_counts(counter, searches):
    counts = COUNTS | {"server_tool_use_details": {"web_search_requests": counter}}
    reply = stream_of(chunk("stop", counts, content="Hi"), "[DONE]")
    assert pipe(CHAT, CHAT, reply, body={"enable_search": True}).usage.searches == searches


def test_geminis_cached_audio_is_not_counted_twice():
    def tokens(**kinds):
        return [{"modality": kind, "tokenCount": n} for kind, n in kinds.items()]

    counts = {"promptTokenCount": 1000, "cachedContentTokenCount": 400, "candidatesTokenCount": 1518}
    counts |= {"promptTokensDetails": tokens(TEXT=100, AUDIO=700, IMAGE=200), "cacheTokensDetails": tokens(AUDIO=400)}
    reply = candidate(IMAGE, finishReason="STOP", usage=counts | {"candidatesTokensDetails": tokens(IMAGE=1120)})
    assert pipe(GEMINI, CHAT, stream_of(reply)).usage == Usage(
        600, 400, output=1518, input_audio=300, input_image=200, output_image=1120, units=(("image", 1),)
    )


def test_usages_add_up_by_unit():
    first, second = Usage(1, input_audio=1, units=(("image", 1),)), Usage(2, units=(("image", 2), ("tool.a", 1)))
    assert usage.add(first, second) == Usage(3, input_audio=1, units=(("image", 3), ("tool.a", 1)))


NAMES = {
    "read": ["in.cached_tokens", "cache_read_input_tokens", "prompt_cache_hit_tokens", "num_cached_tokens"],
    "written": ["in.cache_write_tokens", "cache_creation_input_tokens", "in.cache_creation_input_tokens"],
    "audio": ["in.audio_tokens"],
    "reasoning": ["out.reasoning_tokens", "reasoning_tokens"],
    "speech": ["out.audio_tokens"],
}


@pytest.mark.parametrize("seed", range(5))
def test_the_true_usage_is_recovered_from_any_hosts_convention(seed):
    chance = random.Random(seed)
    for _ in range(400):
        # No two groups of these have the same sum. If they had, the reply itself would be ambiguous.
        sizes = chance.sample(range(5), 5)
        true = {name: (32 * chance.randrange(200) + 2**size) for name, size in zip(NAMES, sizes, strict=True)}
        true = {name: chance.choice([0, n, n]) for name, n in true.items()}
        text_in, text_out = chance.randrange(1, 5000), chance.randrange(1, 5000)
        prompt, output = chance.choice([("prompt_tokens", "completion_tokens"), ("input_tokens", "output_tokens")])
        counts = {prompt: text_in, output: text_out, "total_tokens": text_in + text_out + sum(true.values())}
        for name, n in true.items():
            total = output if name in ("reasoning", "speech") else prompt
            counts[total] += chance.choice([0, n])
            nested, _, field = chance.choice(NAMES[name]).rpartition(".")
            (counts.setdefault(f"{total}_details", {}) if nested else counts)[field] = n
        assert openai_shapes.read_tokens(counts, None).usage == Usage(
            text_in + true["audio"],
            true["read"],
            true["written"],
            output=text_out + true["reasoning"] + true["speech"],
            reasoning=true["reasoning"],
            input_audio=true["audio"],
            output_audio=true["speech"],
        ), counts


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ({"total_tokens": 30, "cache_read_input_tokens": 2000}, Usage(20, 2000, output=10)),
        ({"cache_read_input_tokens": 2000, "cache_creation_input_tokens": 5}, Usage(20, 2000, 5, output=10)),
        ({"total_tokens": 2330, "cache_read_input_tokens": 2000}, Usage(20, 2000, output=310, reasoning=300)),
        ({"total_tokens": 30, "reasoning_tokens": 96}, Usage(20, output=106, reasoning=96)),
        ({"prompt_tokens_details": {"cached_tokens": 15, "cache_write_tokens": 15}}, Usage(5, 15, output=10)),
    ],
)
def test_counters_that_the_total_does_not_explain_are_placed_by_their_size(more, expected):
    assert openai_shapes.read_tokens({"prompt_tokens": 20, "completion_tokens": 10} | more, None).usage == expected


@pytest.mark.parametrize(
    ("counts", "nano"),
    [
        ({"cost": 0.00022876}, 228_760),
        ({"cost": "0.07"}, 70_000_000),
        ({"cost": 1e-12}, 1),
        ({"cost": 0}, 0),
        ({"cost": {"request_cost": 0.006, "total_cost": 0.00995}}, 9_950_000),
        ({"cost": 0.01, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.2}}, 210_000_000),
        ({"cost": 0.2, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.2}}, 200_000_000),
        ({"cost_in_usd_ticks": 5_596_401}, 559_641),
        ({"cost_in_usd_ticks": 0}, None),
        *(({"cost": value}, None) for value in (-1, 1e30, "NaN", "free", True, [1], None)),
    ],
)
def test_a_vendors_cost_is_read_exactly_and_removed(counts, nano):
    reply = {"usage": COUNTS | counts}
    assert (vendor_cost.take(reply), reply) == (nano, {"usage": COUNTS})


@either_way
@pytest.mark.parametrize("format", [MESSAGES, GEMINI])
def test_a_cost_is_taken_from_the_other_formats_too(format, stream):
    replies = {
        MESSAGES: message(first=COUNTS | {"cost": 0.1}, last=COUNTS | {"cost": 0.5}),
        GEMINI: stream_of(candidate({"text": "Hi"}, finishReason="STOP", usage=GEMINI_COUNTS | {"cost": 0.5})),
    }
    sent = pipe(format, format, replies[format], stream=stream)
    assert (sent.reader.reported().cost, b"cost" in sent.body) == (500_000_000, False)


def test_every_recorded_cost_is_read_and_reaches_no_client(shared):
    checked = 0
    for path in sorted(shared.glob("recordings*/*/*.json")):
        recording = json.loads(path.read_bytes())
        found = re.findall(r'"(cost|total_cost|cost_in_usd_ticks)": ?"?([\d.e-]+)', str(recording.get("body")))
        if recording.get("format") not in FORMATS or not found:
            continue
        name, figure = found[-1]
        nano = (Decimal(figure) / 10 if "ticks" in name else Decimal(figure) * 10**9).to_integral_value(ROUND_CEILING)
        for client in FORMATS:
            for stream in (True, False):
                sent = pipe(recording["format"], client, [recording["body"].encode()], stream=stream)
                assert sent.reader.reported().cost == (nano or None), path.name
                assert not re.search(rb'"\w*cost\w*":', sent.body, re.IGNORECASE), path.name
        checked += 1
    assert checked >= 20


@either_way
@pytest.mark.parametrize(
    ("client", "shown"),
    [(CHAT, b'"image_url":{"url":"data:image/png;base64,QUJD"}'), (RESPONSES, b'"result":"QUJD"')],
)
def test_geminis_image_reaches_other_clients(client, shown, stream):
    reply = candidate(IMAGE, {"text": "Two."}, IMAGE, finishReason="STOP", usage=GEMINI_COUNTS)
    sent = pipe(GEMINI, client, stream_of(reply), stream=stream)
    assert (sent.by_sdk().text, "reply.inlineData" in sent.dropped) == ("Two.", False)
    assert sent.body.count(shown) >= 2


@either_way
def test_an_image_beside_text_is_named_where_it_has_no_place(stream):
    reply = candidate({"text": "Here."}, IMAGE, finishReason="STOP", usage=GEMINI_COUNTS)
    sent = pipe(GEMINI, MESSAGES, stream_of(reply), stream=stream)
    assert (sent.seen.text, "reply.inlineData" in sent.dropped) == ("Here.", True)


@either_way
def test_chats_images_and_speech_reach_gemini_clients(stream):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,QUJD"}}
    pieces = [chunk(images=[picture]), chunk(audio={"transcript": "Hello."}), chunk(audio={"data": "AAAA"})]
    sent = pipe(CHAT, GEMINI, stream_of(*pieces, chunk("stop", COUNTS), "[DONE]"), stream=stream)
    assert sent.by_sdk().text == "Hello."
    assert b'{"mimeType":"image/png","data":"QUJD"}' in sent.body
    assert b'{"mimeType":"audio/L16;codec=pcm;rate=24000","data":"AAAA"}' in sent.body


def test_geminis_speech_reaches_a_chat_client_as_one_wav():
    piece = {"inlineData": {"mimeType": "audio/L16;codec=pcm;rate=24000", "data": "AQI="}}
    reply = sse(candidate(piece, piece, finishReason="STOP", usage=GEMINI_COUNTS)).encode()
    asked = {"modalities": ["text", "audio"], "audio": {"voice": "Puck", "format": "wav"}}
    sent = json.loads(pipe(GEMINI, CHAT, [reply], stream=False, body=asked).body)
    sound = base64.b64decode(sent["choices"][0]["message"]["audio"]["data"])
    assert (sound[:4], sound[44:]) == (b"RIFF", b"\1\2\1\2")
