"""Calls to a provider."""

import datetime
import ipaddress
import ssl
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
import requests
import responses
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.protocol.failures import UpstreamError
from gateway.upstreams import transport
from tests.support import CHAT, Vendor

UPSTREAM = SimpleNamespace(timeouts=(1, 1), proxy=None)
URL = "https://vendor.test/v1/chat/completions"


def refusal(**reply):
    with responses.RequestsMock() as mock, pytest.raises(UpstreamError) as raised:
        mock.post(URL, **reply)
        transport.send(UPSTREAM, URL, {}, b"{}")
    return raised.value


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "1500"}, 1.5),
        ({"Retry-After": "Thu, 01 Jan 1970 00:00:00 GMT"}, 0),
        ({"Retry-After": "soon"}, None),
        ({"Retry-After": "-1"}, None),
        ({}, None),
    ],
)
def test_retry_hints_are_read_in_each_form(headers, seconds):
    error = refusal(status=429, headers=headers)
    assert (error.kind, error.retry_after) == ("rate_limit", seconds)


def test_a_retry_date_becomes_a_wait():
    error = refusal(status=429, headers={"Retry-After": formatdate(time.time() + 600, usegmt=True)})
    assert 500 < error.retry_after <= 600


def test_a_proxys_error_page_is_reduced_to_its_status():
    error = refusal(status=502, body="<html>" + "x" * 1_000_000)
    assert (error.kind, error.message) == ("server", "HTTP 502")


def test_a_timeout_is_the_servers_fault():
    error = refusal(body=requests.ConnectTimeout(URL))
    assert (error.kind, error.message) == ("server", "the connection timed out")


def certificate(path, address):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={path.stem}"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(address))]), False)
    pem = serialization.Encoding.PEM
    public = builder.sign(key, hashes.SHA256()).public_bytes(pem)
    path.write_bytes(public + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return public


def test_tls_is_verified_by_issuer_and_by_host(start_gateway, tmp_path):
    trusted = certificate(tmp_path / "right.pem", "127.0.0.1") + certificate(tmp_path / "other-host.pem", "127.0.0.2")
    certificate(tmp_path / "stranger.pem", "127.0.0.1")
    (tmp_path / "bundle").write_bytes(trusted)
    gateway = start_gateway(SSL_CERT_FILE=tmp_path / "bundle", GATEWAY_WORKERS=1)
    for name, expected in (("right", "Hello."), ("other-host", "TLS"), ("stranger", "TLS")):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / f"{name}.pem")
        with Vendor(tls=context) as vendor:
            route = gateway.route(vendor, CHAT)
            assert expected in route.post(CHAT).text
            if name == "right":  # and its connection is fit to be used again
                assert expected in route.post(CHAT, stream=True).text
                assert vendor.requests[0].port == vendor.requests[1].port
            assert bool(vendor.requests) == (name == "right")
