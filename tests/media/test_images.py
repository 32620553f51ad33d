"""Generating and editing images: what is sent, what is held, and what is charged."""

from decimal import Decimal

import pytest

from tests.media.kit import PNG, PNG_TEXT, form_of, gemini_media, paid, sdk, sell, send
from tests.support import ABORT, CHAT, GEMINI, Error, Raw, sse

PATH, EDITS = "/v1/images/generations", "/v1/images/edits"


def drawn(count=1, **more):
    return Raw({"created": 1, "data": [{"b64_json": PNG_TEXT}] * count, **more})


def draw(route, **fields):
    return send(route, PATH, json={"model": route.model, "prompt": "A cat.", **fields})


def test_only_the_images_that_were_delivered_are_charged(gateway, vendor):
    route = sell(gateway, vendor, "image", image="0.04")
    vendor.reply(drawn(2))
    assert len(sdk(route).images.generate(model=route.model, prompt="A cat.", n=3).data) == 2
    assert (vendor.last.path, vendor.last.json) == (PATH, {"model": "some-model", "prompt": "A cat.", "n": 3})
    assert paid(route) == Decimal("0.08")


def test_an_image_costs_what_the_vendor_says_that_it_drew(gateway, vendor):
    route = sell(gateway, vendor, "image", image="0.01", image__1536x1024__high="0.25")
    vendor.reply(drawn(size="1536x1024", quality="high"))
    assert draw(route).ok
    assert paid(route) == Decimal("0.25")


@pytest.mark.parametrize(
    ("prices", "asked"),
    [
        ({"image": "0.04"}, {"n": 3}),
        ({"image": "0.01", "image__high": "0.25"}, {}),
        ({"image": "0.01", "image__high": "0.25"}, {"quality": " HIGH", "size": "1024x1024"}),
        ({"input": 5, "output": 40}, {"quality": "high"}),
    ],
)
def test_images_that_the_credit_cannot_cover_are_never_ordered(gateway, vendor, prices, asked):
    route = sell(gateway, vendor, "image", credit="0.10", **prices)
    assert draw(route, **asked).status_code == 402
    assert (vendor.requests, paid(route, "0.10")) == ([], 0)


@pytest.mark.parametrize("prices", [{}, {"input": 5}, {"minute": 1}])
def test_a_model_with_no_price_for_its_images_is_refused(gateway, vendor, prices):
    reply = draw(sell(gateway, vendor, "image", **prices))
    assert (reply.status_code, reply.json()["error"]["code"], vendor.requests) == (402, "model_not_priced", [])


def test_a_providers_token_prices_are_not_prices_for_images(gateway, vendor):
    fallback = ["--input-price=1", "--output-price=1"]
    route = gateway.route(vendor, "openai_chat", prices={}, provider=fallback, model=["--kind=image"])
    assert draw(route).status_code == 402


def test_a_size_with_no_price_is_refused(gateway, vendor):
    route = sell(gateway, vendor, "image", image__1024x1024="0.04")
    reply = draw(route, size="4096x4096")
    assert (reply.status_code, "4096x4096" in reply.text, vendor.requests) == (400, True, [])


def test_other_names_for_the_number_and_size_are_left_out(gateway, vendor):
    route = sell(gateway, vendor, "image", image="0.04")
    vendor.reply(drawn())
    reply = draw(route, batch_size=4, width=4096)
    assert (reply.headers["X-Gateway-Dropped"], set(vendor.last.json)) == ("batch_size, width", {"model", "prompt"})


def test_partial_images_are_streamed_and_the_whole_is_charged_once(gateway, vendor):
    route = sell(gateway, vendor, "image", input=5, output=40)
    partial = {"type": "image_generation.partial_image", "b64_json": "AAAA", "partial_image_index": 0}
    usage = {"input_tokens": 10, "output_tokens": 1000, "total_tokens": 1010}
    vendor.reply(Raw(sse(partial), sse({"type": "image_generation.completed", "b64_json": PNG_TEXT, "usage": usage})))
    events = list(sdk(route).images.generate(model=route.model, prompt="A cat.", stream=True, partial_images=1))
    assert [(event.type.partition(".")[2], event.b64_json) for event in events] == [
        ("partial_image", "AAAA"),
        ("completed", PNG_TEXT),
    ]
    assert paid(route) == Decimal("0.04005")


@pytest.mark.parametrize("failure", [Error(500), Raw({"data": []}), Raw('{"data": [{"b64', ABORT)])
def test_an_upload_is_sent_whole_again_to_the_next_key(gateway, vendor, failure):
    route = gateway.route(
        vendor,
        "openai_chat",
        "painter",
        prices={},
        keys=["first-key-0123", "second-key-0123"],
        model=["--kind=image", "--price=image=0.04"],
    )
    vendor.reply(failure, drawn())
    files = [("a.png", PNG), ('b"\r\n.png', PNG + b"more")]
    assert sdk(route).images.edit(model=route.model, prompt="Greener.", image=files, mask=("m.png", PNG)).data
    expected = [
        ("prompt", b"Greener."),
        ("model", b"painter"),
        ("image[]", PNG),
        ("image[]", PNG + b"more"),
        ("mask", PNG),
    ]
    assert [sorted(form_of(request)) for request in vendor.requests] == [sorted(expected)] * 2
    assert paid(route) == Decimal("0.04")


def test_gemini_edits_an_uploaded_image_in_the_nearest_shape(gateway, vendor):
    route = sell(gateway, vendor, "image", "gemini-3-pro-image", format=GEMINI, input=2, output=12, output_image=120)
    vendor.reply(gemini_media("image/png", PNG, "IMAGE"))
    reply = sdk(route).images.edit(model=route.model, prompt="Greener.", image=("a", PNG), size="1536x1024")
    assert reply.data[0].b64_json == PNG_TEXT
    assert vendor.last.json["contents"][0]["parts"] == [
        {"inlineData": {"mimeType": "image/png", "data": PNG_TEXT}},
        {"text": "Greener."},
    ]
    assert vendor.last.json["generationConfig"]["imageConfig"] == {"aspectRatio": "3:2"}
    assert paid(route) == Decimal("0.12002")


def test_a_gemini_image_model_also_answers_on_its_own_route(gateway, vendor):
    route = sell(gateway, vendor, "image", "gemini-3-pro-image", format=GEMINI, input=2, output=12, output_image=120)
    vendor.reply(gemini_media("image/png", PNG, "IMAGE"))
    reply = route.post(GEMINI)
    assert reply.json()["candidates"][0]["content"]["parts"][0]["inlineData"]["data"] == PNG_TEXT
    assert paid(route) == Decimal("0.12002")


def test_a_model_that_is_priced_only_by_image_does_not_chat_for_nothing(gateway, vendor):
    route = sell(gateway, vendor, "image", "gemini-3-pro-image", format=GEMINI, image="0.1")
    assert (route.post(GEMINI).status_code, vendor.requests) == (402, [])


def test_a_refusal_in_words_from_gemini_costs_nothing(gateway, vendor):
    route = sell(gateway, vendor, "image", format=GEMINI, image="0.1")
    vendor.reply(Raw({"candidates": [{"content": {"parts": [{"text": "No."}]}, "finishReason": "STOP"}]}))
    reply = draw(route)
    assert (reply.status_code, "made no image" in reply.text, paid(route)) == (400, True, 0)


@pytest.mark.parametrize(
    "field",
    [
        {"images": [{"file_id": "file-1"}]},
        {"mask": {"file_id": "file-1"}, "images": [{"image_url": "https://example.com/a.png"}]},
    ],
)
def test_a_vendors_stored_file_cannot_be_edited(gateway, vendor, field):
    route = sell(gateway, vendor, "image", image="0.04")
    reply = send(route, "/v1/images/edits", json={"model": route.model, "prompt": "Greener.", **field})
    assert (reply.status_code, "file_id" in reply.text, vendor.requests) == (400, True, [])


def test_a_pattern_that_is_priced_for_text_draws_no_image(gateway, vendor):
    route = gateway.route(vendor, CHAT, "some-model", name="priced-for-text-*")
    reply = send(route, "/v1/images/generations", json={"model": "priced-for-text-x", "prompt": "A cat."})
    assert (reply.status_code, vendor.requests, paid(route)) == (402, [], 0)


def test_a_gemini_image_model_also_answers_chat_and_another_does_not(gateway, vendor):
    prices = {"input": 1, "output": 3, "output_image": 60}
    route = sell(gateway, vendor, "image", "gemini-3.1-flash-image", format=GEMINI, **prices)
    vendor.overlook()
    vendor.reply(gemini_media("image/png", PNG, "IMAGE"))
    assert PNG_TEXT in route.post(GEMINI).text
    assert paid(route) == Decimal("0.06001")
    assert sell(gateway, vendor, "image", "gpt-image-2", **prices).post(CHAT).status_code == 400


@pytest.mark.parametrize("name", ["Quality", "quality[]", "\u017fize", "n[]", "model[]", "Width"])
def test_a_priced_field_under_another_spelling_does_not_reach_the_vendor(gateway, vendor, name):
    route = sell(gateway, vendor, "image", image="0.01", image__high="0.25")
    vendor.reply(drawn())
    reply = send(route, EDITS, data={"model": route.model, "prompt": "Greener.", name: "9"}, files={"image": PNG})
    assert "X-Gateway-Dropped" in reply.headers
    assert [name for name, _ in form_of(vendor.last)] == ["model", "prompt", "image"]


def test_the_vendor_is_sent_the_size_and_quality_that_were_priced(gateway, vendor):
    route = sell(gateway, vendor, "image", image="0.01", image__1024x1024__high="0.25")
    vendor.reply(drawn())
    assert draw(route, size="01024x1024", quality="high").status_code == 400
    assert draw(route, size="1024X1024 ", quality=" HIGH").ok
    assert (vendor.last.json["size"], vendor.last.json["quality"]) == ("1024x1024", "high")
    assert paid(route) == Decimal("0.25")


@pytest.mark.parametrize("name", ["mask[file_id]", "images[0][file_id]", "images[][file_id]", "file_ids[]"])
def test_a_form_cannot_name_a_stored_file(gateway, vendor, name):
    route = sell(gateway, vendor, "image", image="0.04")
    reply = send(route, EDITS, data={"model": route.model, "prompt": "Greener.", name: "file-1"}, files={"image": PNG})
    assert (reply.status_code, reply.json()["error"]["param"], vendor.requests) == (400, name, [])


@pytest.mark.parametrize(
    ("asked", "sent", "price"),
    [({"size": "4096x4096"}, "4K", "0.24"), ({"size": "4k"}, "4K", "0.24"), ({"quality": "low"}, None, "0.13")],
)
def test_a_gemini_image_costs_what_gemini_was_asked_for(gateway, vendor, asked, sent, price):
    route = sell(gateway, vendor, "image", format=GEMINI, image="0.13", image__4k="0.24", image__low="0.01")
    vendor.reply(gemini_media("image/png", PNG, "IMAGE"))
    assert draw(route, **asked).ok
    assert vendor.last.json["generationConfig"].get("imageConfig", {}).get("imageSize") == sent
    assert paid(route) == Decimal(price)
