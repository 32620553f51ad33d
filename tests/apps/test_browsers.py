"""Web pages on other origins can call the model routes, and nothing else."""

import pytest
import requests

from gateway import settings
from gateway.base.errors import InputError
from tests.support import CHAT, FORMATS, Error, Gateway, Turn, hello

PAGE = {"Origin": "https://chat.example"}
ASKING = PAGE | {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-app"}
OPEN = [
    *("/v1/chat/completions", "/chat/completions", "/v1/v1/messages/", "/v1/responses", "/v1/embeddings", "/v1/models"),
    *("/v1beta/models/m:streamGenerateContent", "/v1/account", "/dashboard/billing/usage", "/user/balance"),
    *("/api/v1/key", "/api/usage/token/"),
]
CLOSED = ["/", "/console", "/console/keys/new", "/admin/users", "/metrics", "/readyz", "/pay/epay/notify"]


def cors_headers(reply):
    return {name.lower(): value for name, value in reply.headers.items() if name.lower().startswith("access-control")}


@pytest.mark.parametrize("path", OPEN)
def test_a_preflight_needs_no_key_and_allows_the_headers_that_it_names(gateway, path):
    reply = requests.options(gateway.url + path, headers=ASKING)
    assert reply.status_code == 204
    assert cors_headers(reply) == {
        "access-control-allow-origin": "*",
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": "authorization,x-app",
        "access-control-max-age": "7200",
    }


@pytest.mark.parametrize("path", CLOSED)
def test_the_console_and_the_admin_api_are_closed_to_other_origins(gateway, path):
    for method, headers in (("OPTIONS", ASKING), ("GET", PAGE), ("POST", PAGE)):
        assert cors_headers(requests.request(method, gateway.url + path, headers=headers, allow_redirects=False)) == {}


@pytest.mark.parametrize("format", FORMATS)
def test_a_page_can_read_replies_errors_and_our_headers_but_sends_no_cookie(gateway, vendor, format):
    route = gateway.route(vendor, CHAT)
    vendor.reply(Turn("Hi."), Turn("Hi."), Error(400))
    replies = [route.post(format, headers=PAGE, stream=stream) for stream in (False, True, False)]
    replies += [route.post(format, b"{", headers=PAGE), requests.get(gateway.url + "/v1/models", headers=PAGE)]
    assert [reply.status_code for reply in replies] == [200, 200, 400, 400, 401]
    for reply in replies:
        found = cors_headers(reply)
        assert found.keys() == {"access-control-allow-origin", "access-control-expose-headers"}
        assert "X-Request-Id" in found["access-control-expose-headers"]
        assert "Set-Cookie" not in reply.headers
    assert "X-Gateway-Model" in replies[1].headers["Access-Control-Expose-Headers"]


@pytest.mark.parametrize(
    ("setting", "allowed", "refused"),
    [
        (
            " HTTPS://Chat.Example:443/, https://*.apps.example\r\napp://obsidian.md http://[::1]:*",
            ["https://chat.example", "https://a.apps.example", "app://obsidian.md", "http://[::1]:5173"],
            ["http://chat.example", "https://chat.example.other.example", "https://myapps.example", "null"],
        ),
        ("None", [], ["https://chat.example"]),
    ],
)
def test_the_setting_narrows_the_origins(tmp_path, setting, allowed, refused):
    from gateway.web import create_app

    client = create_app(Gateway(tmp_path, GATEWAY_CORS_ORIGINS=setting).open(), timed_jobs=False).test_client()
    for origin in allowed + refused:
        asked = client.options("/v1/models", headers=ASKING | {"Origin": origin})
        called = client.get("/v1/models", headers={"Origin": origin})
        granted = [reply.headers.get("Access-Control-Allow-Origin") for reply in (asked, called)]
        assert (asked.status_code, granted) == ((204, [origin] * 2) if origin in allowed else (403, [None] * 2))
        assert called.headers["Vary"] == "Origin"


@pytest.mark.parametrize("typed", ["chat.example", "https://chat.example/app", "https://*example.com", "https://"])
def test_what_is_not_an_origin_stops_the_start(typed):
    with pytest.raises(InputError, match="GATEWAY_CORS_ORIGINS must list origins"):
        settings.load({"GATEWAY_CORS_ORIGINS": typed})


def test_the_key_may_come_in_the_api_key_header_and_goes_no_further(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    body = hello(CHAT) | {"model": route.model}
    reply = requests.post(gateway.url + "/v1/chat/completions", json=body, headers={"api-key": f"{route.key} "})
    assert reply.json()["choices"][0]["message"]["content"] == "Hello."
    assert route.key not in str(vendor.requests[0].headers)
