"""An image inside a chat reply is held for, and charged once, at the price of its size."""

from decimal import Decimal

import pytest

from tests.support import ABORT, CHAT, GEMINI, RESPONSES, Raw, sse

from .vendor_replies import reply

PICTURE = {"inlineData": {"mimeType": "image/png", "data": "aGk="}}
CALL = {"type": "image_generation_call", "id": "ig_1"}
ADDED = sse({"type": "response.output_item.added", "output_index": 0, "item": CALL})
DONE = sse({"type": "response.output_item.done", "output_index": 0, "item": CALL | {"result": "aGk="}})
PARTIAL = "response.image_generation_call.partial_image"
WITH_TOOL = {"tools": [{"type": "image_generation", "partial_images": 1}]}


def sold_by_image(gateway, vendor, *prices, credit="100"):
    vendor.overlook()
    vendor.always(reply(GEMINI, PICTURE))
    options, free = [f"--price={price}" for price in prices], {"input": "0", "output": "0"}
    return gateway.route(vendor, GEMINI, "gemini-3-pro-image", prices=free, model=options, credit=credit)


def config(**fields):
    return {"generationConfig": fields}


@pytest.mark.parametrize("usual", ["image=0.05", "image.1k=0.05"])
def test_an_image_costs_the_price_of_the_size_asked_for(gateway, vendor, usual):
    route = sold_by_image(gateway, vendor, usual, "image.4k=0.3")
    asked = [
        (GEMINI, {}, "0.05"),
        (GEMINI, config(responseModalities=["IMAGE"]), "0.05"),
        (GEMINI, config(imageConfig={"imageSize": "4K"}), "0.3"),
        (GEMINI, config(responseFormat={"image": {"imageSize": "IMAGE_SIZE_FOUR_K"}}), "0.3"),
        (CHAT, {"modalities": ["image"], "image_config": {"image_size": "4K"}}, "0.3"),
    ]
    assert [route.log(route.post(client, body))["cost"] for client, body, _ in asked] == [cost for *_, cost in asked]


def test_a_size_with_no_price_or_two_sizes_do_not_reach_the_vendor(gateway, vendor):
    route, large = sold_by_image(gateway, vendor, "image.1k=0.05"), {"imageSize": "4K"}
    assert "has no price" in route.post(GEMINI, config(imageConfig=large)).text
    both = config(imageConfig={"imageSize": "1K"}, responseFormat={"image": large})
    assert "different sizes" in route.post(GEMINI, both).text
    assert (vendor.requests, route.balance()) == ([], 100)


@pytest.mark.parametrize(
    ("upstream", "prices", "cost"),
    [
        ("gemini-3-pro-image", {}, "0.04"),
        ("gemini-3-pro-image", {"input": "1", "output": "2"}, None),
        ("gemini-3-pro", {}, None),
    ],
)
def test_a_price_for_each_request_covers_an_image_only_if_it_is_all_that_a_model_that_draws_costs(
    gateway, vendor, upstream, prices, cost
):
    vendor.overlook()
    vendor.always(reply(GEMINI, PICTURE))
    options = ["--price=request=0.04", "--catalog-prices=off"]
    route = gateway.route(vendor, GEMINI, upstream, prices=prices, model=options)
    answer = route.post(GEMINI, config(responseModalities=["IMAGE"]))
    assert (answer.status_code, route.log(answer)["cost"]) == ((200, cost) if cost else (400, "0"))


def test_the_credit_must_cover_an_image_that_the_model_draws_unasked(gateway, vendor):
    route = sold_by_image(gateway, vendor, "image=0.05", "image.4k=0.3", credit="0.06")
    assert route.post(GEMINI, config(imageConfig={"imageSize": "4K"})).status_code == 402
    assert [route.post(CHAT).status_code for _ in range(2)] == [200, 402]
    assert route.balance() == Decimal("0.01")


@pytest.fixture
def with_tool(gateway, vendor):
    prices = {"input": "0", "output": "30"}
    return gateway.route(vendor, RESPONSES, prices=prices, model=["--price=tool.image_generation=0.25"])


def test_a_tools_image_in_a_cut_stream_is_not_charged_as_tokens_too(with_tool, vendor):
    vendor.reply(Raw(ADDED, DONE, ABORT))
    answer = with_tool.post(RESPONSES, WITH_TOOL, stream=True)
    assert "response.failed" in answer.text
    assert with_tool.log(answer)["cost"] == "0.25"


def test_a_tools_partial_image_is_sent_without_waiting_for_the_whole_and_is_paid_for(with_tool, vendor):
    vendor.reply(Raw(ADDED, sse({"type": PARTIAL, "output_index": 0, "partial_image_b64": "aGk="}), ABORT))
    answer = with_tool.post(RESPONSES, WITH_TOOL, stream=True)
    assert PARTIAL in answer.text
    assert with_tool.log(answer)["cost"] == "0.25"
