"""Requests as clients really send them, and ones that must be refused without moving money."""

import gzip
import json
import re
import zlib

import pytest
import requests
import zstandard

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Raw, Turn, cost, hello, post

from .sockets import open_request, status_of

LIMIT = 50 * 2**20
CODINGS = {"zstd": zstandard.compress, "gzip": gzip.compress, "deflate": zlib.compress}


def message_of(response, format):
    """Fails unless the error has the format's own envelope."""
    body = response.json()
    own = {MESSAGES: {"type", "message"}, GEMINI: {"code", "message", "status"}}
    assert body["error"].keys() == own.get(format, {"message", "type", "param", "code"})
    assert body.get("type") == ("error" if format == MESSAGES else None)
    return body["error"]["message"]


def body_of(route, format=CHAT):
    return json.dumps({**hello(format), "model": route.model}).encode()


@pytest.mark.parametrize("format", FORMATS)
def test_unusable_bodies_get_a_400_that_names_the_cause(gateway, vendor, format):
    route = gateway.route(vendor, CHAT)
    [field] = hello(format).keys() - {"max_tokens"}
    limit = {CHAT: "max_tokens", MESSAGES: "max_tokens", RESPONSES: "max_output_tokens"}.get(format)
    cases = [(b"", "JSON"), (b"{", "JSON"), (b"\xff\xfe", "JSON"), (b"[]", "object"), (b'{"a":NaN}', "finite")]
    cases += [(b'{"a":%s}' % (b"[" * depth + b"]" * depth), "nested") for depth in (201, 100_000)]
    cases += [({field: 7}, field), ({field: [None]}, field), ({"tools": "all"}, "tools")]
    for number in (-1, 1e30, 1.5, "9", 10**400):
        wrong = {limit: number} if limit else {"generationConfig": {"maxOutputTokens": number}}
        cases.append((wrong, limit or "maxOutputTokens"))
    for body, cause in cases:
        response = route.post(format, body)
        assert response.status_code == 400, body
        assert cause in message_of(response, format)
    assert (vendor.requests, route.balance(), route.held()) == ([], 100, 0)


@pytest.mark.parametrize("upstream", FORMATS)
def test_half_an_emoji_from_javascript_is_replaced_and_the_rest_passes(gateway, vendor, upstream):
    route, text = gateway.route(vendor, upstream), "cut \ud83d, \u0000 and \u2028"
    vendor.always(Turn(text))
    for stream in (False, True):
        response = route.post(MESSAGES, {"messages": [{"role": "user", "content": text}]}, stream=stream)
        assert re.search("cut (\ufffd|\\\\ud83d), \\\\u0000", response.content.decode())  # a delta may be half a pair
        assert "cut \ufffd, \\u0000" in vendor.last.body.decode()


@pytest.mark.parametrize("format", FORMATS)
def test_a_wrong_key_is_a_401_in_the_callers_format(gateway, format):
    response = post(format, gateway.url, "sk-wrong-0123456789", "any", b"{")
    assert response.status_code == 401
    assert "key" in message_of(response, format)
    assert "0123456789" not in response.text


def test_the_key_and_the_size_are_checked_before_the_body_is_read(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    assert status_of(open_request(route, b"", {"Content-Length": 1000, "Authorization": "Bearer no"})) == 401
    assert status_of(open_request(route, b"", {"Content-Length": LIMIT + 1})) == 413


def test_a_chunked_body_is_read_whole_or_refused(gateway, vendor):
    route = gateway.route(vendor, CHAT)
    url, headers = gateway.url + "/v1/chat/completions", {"Authorization": f"Bearer {route.key}"}
    assert requests.post(url, iter([body_of(route)[:9], body_of(route)[9:]]), headers=headers).ok
    assert requests.post(url, iter([body_of(route), *[b" " * 2**20] * 50]), headers=headers).status_code == 413
    assert status_of(open_request(route, b"zz\r\n", {"Transfer-Encoding": "chunked"})) == 400


def test_a_client_that_sends_half_a_body_loses_its_slot(hasty, vendor):
    assert status_of(open_request(hasty.route(vendor, CHAT), b"{", {"Content-Length": 1000})) == 408


@pytest.mark.parametrize("coding", CODINGS)
def test_a_compressed_request_is_decoded_under_the_limit(gateway, vendor, coding):
    route, compress = gateway.route(vendor, CHAT), CODINGS[coding]
    good, bomb = compress(body_of(route, RESPONSES)), compress(bytes(LIMIT + 1))
    headers = {"Content-Encoding": coding.upper()}
    statuses = [route.post(RESPONSES, body, headers=headers).status_code for body in (good, bomb, b"junk", good[:20])]
    assert statuses == [200, 413, 400, 400]
    assert "Content-Encoding" not in vendor.last.headers


def test_an_unknown_coding_is_a_415(gateway, vendor):
    response = gateway.route(vendor, CHAT).post(MESSAGES, headers={"Content-Encoding": "br"})
    assert (response.status_code, "br" in message_of(response, MESSAGES)) == (415, True)


@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_gzipped_reply_is_decoded_and_metered(gateway, vendor, stream, chunked):
    route, gzipped = gateway.route(vendor, CHAT), {"Content-Encoding": "gzip"}
    vendor.reply(lambda r: Raw(gzip.compress(b"".join(r.frames(Turn("Hi.")))), headers=gzipped, chunked=chunked))
    result = route.conversation(CHAT, stream=stream).say("Hi")
    assert (result.text, result.headers.get("Content-Encoding")) == ("Hi.", None)
    assert route.balance() == 100 - cost(Turn().usage)


def test_a_websocket_upgrade_is_a_426(gateway):
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    assert requests.get(gateway.url + "/v1/responses", headers=upgrade).status_code == 426


@pytest.mark.parametrize("path", ["/v1/messages/", "/v1/v1/messages", "//v1/messages", "/v1//messages", "/messages"])
def test_a_base_url_works_however_it_was_pasted(gateway, vendor, path):
    route = gateway.route(vendor, CHAT)
    body, headers = b"\xef\xbb\xbf" + body_of(route, MESSAGES), {"Authorization": f"bearer   {route.key} "}
    assert requests.post(gateway.url + path, body, headers=headers, allow_redirects=False).json()["type"] == "message"


def test_a_stale_key_in_one_header_does_not_hide_a_good_one_in_another(gateway, vendor):
    assert gateway.route(vendor, CHAT).post(MESSAGES, headers={"Authorization": "Bearer stale"}).ok


def test_unknown_routes_and_methods_answer_in_the_callers_format(gateway):
    missing, wrong = requests.post(gateway.url + "/v1/messages/batches"), requests.get(gateway.url + "/v1/messages")
    assert (missing.status_code, wrong.status_code) == (404, 405)
    assert "/v1/messages/batches" in message_of(missing, MESSAGES)
    assert "generateContent" in message_of(requests.post(gateway.url + "/v1beta/models/m:predict"), GEMINI)
