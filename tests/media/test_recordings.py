"""Vendors' recorded replies of the media routes pass through a gateway to the official SDKs, with the exact charge."""

import base64
import json
from decimal import Decimal

import openai
import pytest
from google import genai

from tests.media.kit import PNG, paid, sdk, sell, wav
from tests.support import GEMINI, RESPONSES, Raw

TOKENS = {"input": 2, "output": 10, "input_image": 3, "output_image": 40, "input_audio": 6, "output_audio": 20}


@pytest.fixture
def play(shared, vendor):
    def load(name):
        recording = json.loads((shared / "recordings-clouds-media" / f"{name}.json").read_text())
        body = base64.b64decode(recording["body_base64"]) if recording["body"] is None else recording["body"]
        vendor.overlook()
        vendor.reply(Raw(body, status=recording["status"], content_type=recording["content_type"]))
        return recording.get("request"), recording["expect"]

    return load


def by_tokens(usage):
    counts = {unit: usage.get(unit, 0) for unit in TOKENS}
    for side in ("input", "output"):
        counts[side] -= counts[f"{side}_image"] + counts[f"{side}_audio"]
    return Decimal(sum(counts[unit] * price for unit, price in TOKENS.items())) / 10**6


@pytest.mark.parametrize("name", ["openai-text", "together-text", "openai-text-stream"])
def test_completions(gateway, vendor, play, name):
    request, expect = play(f"completions/{name}")
    route = sell(gateway, vendor, "chat", **TOKENS)
    reply = sdk(route).completions.create(
        model=route.model, prompt=request["prompt"], stream=bool(request.get("stream"))
    )
    choices = [chunk.choices[0] for chunk in (reply if request.get("stream") else [reply])]
    assert ("".join(choice.text for choice in choices), choices[-1].finish_reason) == (expect["text"], expect["stop"])
    [entry] = route.logs()
    assert entry["estimated"] == (expect["usage"] is None)
    assert paid(route) == by_tokens(expect["usage"] or entry) > 0


@pytest.mark.parametrize("client", ["openai", "google"])
@pytest.mark.parametrize("name", ["google-gemini-batch-image", "google-gemini-batch-no-usage"])
def test_embeddings(gateway, vendor, play, name, client):
    _, expect = play(f"embeddings/{name}")
    route = sell(gateway, vendor, "embedding", format=GEMINI, input=2)
    if client == "openai":
        vectors = [found.embedding for found in sdk(route).embeddings.create(model=route.model, input="A text.").data]
    else:
        with genai.Client(api_key=route.key, http_options={"base_url": gateway.url}) as google:
            vectors = [
                found.values for found in google.models.embed_content(model=route.model, contents="A text.").embeddings
            ]
    assert list(map(len, vectors)) == expect["vectors"]
    [entry] = route.logs()
    assert entry["estimated"] == (expect["usage"] is None)
    assert paid(route) == by_tokens(expect["usage"] or entry) > 0


@pytest.mark.parametrize(
    "name",
    [
        "openai-generate",
        "openai-edit-multipart",
        "openai-edit-json-custom-size",
        "openrouter-images-route",
        "google-gemini-image",
        "vertex-gemini-text-and-image",
    ],
)
def test_images_that_are_priced_by_their_tokens(gateway, vendor, play, name):
    _, expect = play(f"images/{name}")
    route = sell(gateway, vendor, "image", **TOKENS, **({"format": GEMINI} if "gemini" in name else {}))
    images, asked = sdk(route).images, {"model": route.model, "prompt": "A cat."}
    reply = images.edit(image=("cat.png", PNG), **asked) if "edit" in name else images.generate(**asked)
    assert [len(base64.b64decode(image.b64_json)) for image in reply.data] == [
        made["bytes"] for made in expect["media"]
    ]
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (
        expect["usage"]["input"],
        expect["usage"]["output"],
    )
    assert paid(route) == by_tokens(expect["usage"])


@pytest.mark.parametrize("name", ["together-generate-url", "xai-generate-url"])
def test_images_that_are_priced_each(gateway, vendor, play, name):
    play(f"images/{name}")
    route = sell(gateway, vendor, "image", image="0.04")
    reply = sdk(route).images.generate(model=route.model, prompt="A cat.")
    assert [image.url[:8] for image in reply.data] == ["https://"]
    assert "cost" not in reply.to_json()
    assert paid(route) == Decimal("0.04")


@pytest.mark.parametrize("upstream", ["openai-responses-image-tool", "openai-responses-image-tool-stream"])
@pytest.mark.parametrize("stream", [False, True])
def test_an_image_tool_is_charged_for_each_call_beside_the_tokens(gateway, vendor, play, upstream, stream):
    _, expect = play(f"images/{upstream}")
    route = sell(gateway, vendor, "chat", format=RESPONSES, tool__image_generation="0.25", **TOKENS)
    tools = [{"type": "image_generation"}]
    reply = sdk(route).responses.create(model=route.model, input="A cat.", tools=tools, stream=stream, store=False)
    output = (list(reply)[-1].response if stream else reply).output
    drawn = [base64.b64decode(item.result) for item in output if item.type == "image_generation_call"]
    assert list(map(len, drawn)) == [image["bytes"] for image in expect["media"]]
    assert paid(route) == by_tokens(expect["usage"]) + Decimal("0.25")


@pytest.mark.parametrize("client", ["openai", "google"])
def test_an_image_in_a_chat_reply(gateway, vendor, play, client):
    request, expect = play("images/openrouter-chat-images")
    route = sell(gateway, vendor, "chat", **TOKENS)
    if client == "openai":
        message = sdk(route).chat.completions.create(**request | {"model": route.model}).choices[0].message
        text = message.content
        drawn = [base64.b64decode(image["image_url"]["url"].partition(",")[2]) for image in message.images]
    else:
        with genai.Client(api_key=route.key, http_options={"base_url": gateway.url}) as google:
            config = {"response_modalities": ["TEXT", "IMAGE"]}
            parts = google.models.generate_content(model=route.model, contents="A cat.", config=config).parts
        text = "".join(part.text for part in parts if part.text)
        drawn = [part.inline_data.data for part in parts if part.inline_data]
    assert (text, list(map(len, drawn))) == (expect["text"], [image["bytes"] for image in expect["media"]])
    assert paid(route) == by_tokens(expect["usage"])


@pytest.mark.parametrize("name", ["openai-chat-audio", "openai-chat-audio-stream"])
def test_sound_in_a_chat_reply(gateway, vendor, play, name):
    request, expect = play(f"speech/{name}")
    route = sell(gateway, vendor, "chat", **TOKENS)
    reply = sdk(route).chat.completions.create(**request | {"model": route.model})
    if request["stream"]:
        pieces = [choice.delta.to_dict().get("audio", {}) for chunk in reply for choice in chunk.choices]
    else:
        pieces = [reply.choices[0].message.audio.to_dict()]
    assert "".join(piece.get("transcript", "") for piece in pieces) == expect["transcript"]
    assert sum(len(base64.b64decode(piece.get("data", ""))) for piece in pieces) == expect["media"][0]["bytes"]
    assert paid(route) == by_tokens(expect["usage"])


@pytest.mark.parametrize("name", ["openai-text", "openai-text-and-image"])
def test_moderation(gateway, vendor, play, name):
    request, expect = play(f"moderation/{name}")
    route = sell(gateway, vendor, "moderation", request="0.001")
    reply = sdk(route).moderations.create(model=route.model, input=request["input"])
    assert [result.flagged for result in reply.results] == expect["flagged"]
    assert paid(route) == Decimal("0.001")


@pytest.mark.parametrize("name", ["openai-mp3", "openrouter-mp3", "mistral-json-audio"])
def test_speech_that_is_priced_by_character(gateway, vendor, play, name):
    request, expect = play(f"speech/{name}")
    route = sell(gateway, vendor, "speech", character=15)
    reply = sdk(route).audio.speech.create(model=route.model, input=request["input"], voice=request["voice"])
    assert (len(reply.content), reply.response.headers["Content-Type"]) == (expect["media"][0]["bytes"], "audio/mpeg")
    assert paid(route) == Decimal(15 * len(request["input"])) / 10**6


def test_speech_from_gemini(gateway, vendor, play):
    _, expect = play("speech/google-gemini-pcm")
    route = sell(gateway, vendor, "speech", format=GEMINI, **TOKENS)
    reply = sdk(route).audio.speech.create(model=route.model, input="Hello.", voice="Kore", response_format="pcm")
    assert len(reply.content) == expect["media"][0]["bytes"]
    assert paid(route) == by_tokens(expect["usage"])


@pytest.mark.parametrize(
    ("name", "prices"),
    [
        ("openai-whisper-seconds", {"minute": "0.006"}),
        ("mistral-voxtral", {"minute": "0.006"}),
        ("mistral-voxtral", TOKENS),
        ("openai-tokens-stream", TOKENS),
        ("openai-diarized-stream", TOKENS),
        ("openrouter-tokens-and-cost", {"input": 2, "output": 10}),
    ],
)
def test_transcription(gateway, vendor, play, name, prices):
    request, expect = play(f"transcription/{name}")
    route, stream = sell(gateway, vendor, "transcription", **prices), "stream" in request
    reply = sdk(route).audio.transcriptions.create(model=route.model, file=("a.wav", wav(0.1)), stream=stream)
    assert (list(reply)[-1] if stream else reply).text == expect["text"]
    by_time = "minute" in prices and Decimal(int(expect["usage"]["seconds"])) / 10_000
    assert paid(route) == (by_time or by_tokens(expect["usage"]))


@pytest.mark.parametrize(
    ("name", "kind", "format"),
    [
        ("images/openai-error-400-response-format", "image", {}),
        ("transcription/openai-error-400-format", "transcription", {}),
        ("embeddings/google-gemini-error-404", "embedding", {"format": GEMINI}),
    ],
)
def test_a_vendors_error_costs_nothing(gateway, vendor, play, name, kind, format):
    play(name)
    route = sell(gateway, vendor, kind, **TOKENS, **format)
    client = sdk(route)
    calls = {
        "image": lambda: client.images.generate(model=route.model, prompt="A cat."),
        "transcription": lambda: client.audio.transcriptions.create(model=route.model, file=("a.wav", wav(1))),
        "embedding": lambda: client.embeddings.create(model=route.model, input="A text."),
    }
    with pytest.raises(openai.APIStatusError) as refused:
        calls[kind]()
    assert (refused.value.status_code == 400) == ("400" in name)
    assert (len(vendor.requests), paid(route)) == (1, 0)
