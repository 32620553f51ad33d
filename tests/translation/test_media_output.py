"""Images and speech that a model makes: asking for them in any format, and going on from them in the next turn."""

import base64
from decimal import Decimal

import pytest

from gateway.protocol.gemini.encode import UNSIGNED
from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Raw, Turn, Usage, cost

from .kit import PNG, Said, User, but, destination, each_upstream, prepare, send, write

LINK = f"data:image/png;base64,{PNG}"
DRAWS = {CHAT: "google/gemini-3.1-flash-image", RESPONSES: "gpt-5.5", GEMINI: "gemini-3.1-flash-image"}
ASKING = {
    CHAT: {"modalities": ["text", "image"], "image_config": {"aspect_ratio": "3:2"}},
    GEMINI: {"responseModalities": ["TEXT", "IMAGE"], "imageConfig": {"aspectRatio": "3:2"}},
}
TOOL = {"type": "image_generation", "size": "1536x1024"}
MADE = {
    CHAT: {"role": "assistant", "content": "", "images": [{"type": "image_url", "image_url": {"url": LINK}}]},
    RESPONSES: {"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": PNG},
    GEMINI: {"role": "model", "parts": [{"inlineData": {"mimeType": "image/png", "data": PNG}}]},
}
each_drawing_client = pytest.mark.parametrize("client", but(MESSAGES))
each_drawing_upstream = pytest.mark.parametrize("upstream", but(MESSAGES))


def drawing(client, *turns):
    return write(client, *turns) | {"tools": [TOOL]} if client == RESPONSES else write(client, *turns, **ASKING[client])


@each_drawing_client
@each_drawing_upstream
def test_a_request_for_an_image_keeps_its_shape(client, upstream):
    sent = send(client, upstream, drawing(client), DRAWS[upstream], overlook=["fields"])
    assert (ASKING.get(upstream) or {"tools": [TOOL]}).items() <= sent.settings.items() and not sent.dropped


def test_a_shape_that_the_image_tool_lacks_is_named_and_a_lone_image_is_forced():
    body = write(GEMINI, responseModalities=["IMAGE"], imageConfig={"aspectRatio": "21:9", "imageSize": "4K"})
    sent = send(GEMINI, RESPONSES, body)
    assert sent.json["tools"] == [sent.json["tool_choice"]] == [{"type": "image_generation"}]
    assert sent.dropped == ["aspect_ratio", "image_size"]


@each_drawing_client
@each_upstream
def test_the_model_sees_its_earlier_image(client, upstream):
    to = destination(upstream, DRAWS.get(upstream))
    prepared = prepare(client, write(client, User("Draw."), MADE[client], User("Bluer.")), to)
    assert str(prepared.body).count(PNG) == 1 and not prepared.dropped
    if upstream == GEMINI:
        assert prepared.body["contents"][1]["parts"] == [MADE[GEMINI]["parts"][0] | {"thoughtSignature": UNSIGNED}]


@each_drawing_client
def test_a_model_that_does_not_draw_is_shown_the_image_by_the_user(client):
    sent = send(client, MESSAGES, write(client, User("Draw."), MADE[client], User("What is it?")))
    assert [step[0] for step in sent.steps] == ["user", "assistant", "user", "media", "user"]


@pytest.mark.parametrize("stream", [False, True])
def test_an_images_signature_returns_through_a_responses_client(gateway, vendor, stream):
    route = gateway.route(vendor, GEMINI, DRAWS[GEMINI], credit=None)
    vendor.overlook("foreign-state")
    image = MADE[GEMINI]["parts"][0] | {"thoughtSignature": base64.b64encode(b"of the image").decode()}
    content = {"role": "model", "parts": [image]}
    counts = {"promptTokenCount": 9, "candidatesTokenCount": 1120, "totalTokenCount": 1129}
    vendor.reply(
        Raw({"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": counts}), Turn("OK")
    )
    talk = route.conversation(RESPONSES, stream=stream, extra_body={"tools": [TOOL]})
    talk.say("Draw.")
    talk.say("Bluer.")
    assert vendor.last.json["contents"][1] == content


@pytest.mark.parametrize("client", [CHAT, GEMINI])
def test_the_image_tool_that_stands_in_is_priced(gateway, vendor, client):
    route = gateway.route(vendor, RESPONSES, "gpt-5.5")
    refused = route.post(client, drawing(client))
    assert (refused.status_code, vendor.requests) == (400, []) and "image_generation" in refused.text
    gateway.run("model", "set", route.model, "--price", "tool.image_generation=0.25")
    counts = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    vendor.reply(Raw({"object": "response", "status": "completed", "output": [MADE[RESPONSES]], "usage": counts}))
    assert PNG in route.post(client, drawing(client)).text
    assert route.balance() == Decimal("99.75") - cost(Usage(1000, 100))


@each_upstream
def test_a_spoken_answer_returns_as_its_transcript(upstream):
    spoken = {"role": "assistant", "content": None, "audio": {"id": "audio_1", "data": "AAAA", "transcript": "Hello."}}
    sent = send(CHAT, upstream, write(CHAT, User("Hi"), spoken, User("Again")))
    assert sent.steps == send(CHAT, upstream, write(CHAT, User("Hi"), Said("Hello."), User("Again"))).steps
    assert b"audio_1" not in sent.body and sent.dropped == ["messages.audio"]
