"""Keys stay where they belong."""

import pytest
import requests

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, Error, Raw, Turn, free_port, hello

SECRET = "vendor-secret-8f3a1c9e77d2"


def everything_kept(route):
    files = [path.read_bytes().decode("latin-1") for path in route.gateway.data_dir.glob("gateway.db*")]
    return "".join([*files, route.gateway.log(), str(route.gateway.json("provider", "show", route.provider))])


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500])
def test_a_key_that_the_upstream_echoes_goes_nowhere(gateway, vendor, status):
    route = gateway.route(vendor, CHAT, keys=[SECRET])
    echo = Error(status, f"Something about {SECRET}.", code=SECRET)
    vendor.reply(echo, Turn("Hel", echo))
    replies = route.post(CHAT).text + route.post(CHAT, stream=True).text
    assert replies.count('"error"') == 2
    assert SECRET not in replies + everything_kept(route)


def test_a_connection_error_does_not_quote_the_url(gateway, vendor):
    route, port = gateway.route(vendor, CHAT), free_port()
    gateway.run("provider", "set", route.provider, "--base-url", f"http://127.0.0.1:{port}/private-path/v1")
    response = route.post(CHAT)
    assert (response.status_code, "connection failed" in response.text) == (503, True)
    assert "private-path" not in response.text


@pytest.mark.parametrize("upstream", FORMATS)
def test_a_customers_key_and_cookies_are_not_forwarded_nor_the_upstreams_returned(hasty, vendor, upstream):
    route = hasty.route(vendor, upstream, keys=[SECRET])
    vendor.always(Turn("Hi", headers={"Set-Cookie": "vendor=1", "OpenAI-Organization": "ours"}))
    url = f"{hasty.url}/v1beta/models/{route.model}:generateContent?key={route.key}"
    replies = [requests.post(url, json=hello(GEMINI)), route.post(upstream, headers={"Cookie": "customer=1"})]
    for reply, request in zip(replies, vendor.requests, strict=True):
        assert reply.ok and not {"set-cookie", "openai-organization"} & set(map(str.lower, reply.headers))
        assert request.key == SECRET and SECRET not in request.path
        assert route.key not in f"{request.path}{request.headers}" and "Cookie" not in request.headers
    assert route.key not in everything_kept(route)


def test_a_redirect_is_not_followed(gateway, new_vendor):
    vendor, elsewhere = new_vendor(), new_vendor()
    vendor.reply(Raw(status=307, headers={"Location": elsewhere.url() + "/messages"}))
    response = gateway.route(vendor, MESSAGES).post(MESSAGES)
    assert (response.status_code, "redirect" in response.text, elsewhere.requests) == (503, True, [])


def test_only_a_relay_forwards_anthropics_headers_and_adds_the_configured_betas(gateway, vendor):
    headers = {"anthropic-beta": "x-new,y-new", "anthropic-version": "2027-01-01"}
    gateway.route(vendor, MESSAGES, provider=["--header", "anthropic-beta: ours,x-new"]).post(MESSAGES, headers=headers)
    gateway.route(vendor, CHAT).post(MESSAGES, headers=headers)
    sent = [[request.headers[name] for name in headers] for request in vendor.requests]
    assert sent == [["x-new,y-new,ours", "2027-01-01"], [None, None]]
