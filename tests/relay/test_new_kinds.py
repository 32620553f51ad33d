"""The pipeline serves a call that is neither JSON in nor events out, through an adapter that signs its final body."""

import hashlib
from decimal import Decimal
from functools import partial

import pytest

from gateway import upstreams
from gateway.api import proxy
from gateway.endpoints.base import Built, Endpoint, Measured, ProxyRequest, ReplyReader, ReplyWriter
from gateway.protocol.types import Usage
from gateway.protocol.usage import Estimate
from gateway.upstreams.adapter import EncodedBody, HttpRequest
from gateway.upstreams.direct import Direct
from gateway.web import create_app
from tests.support import ABORT, CHAT, Gateway, Raw

SOUND = [b"\x00\xff<", b"\x01{"]


class Signing(Direct):
    def url(self, call):
        return f"{call.root}/signed/{call.operation}"

    def assemble(self, host, secret, call):
        signature = hashlib.sha256(secret.encode() + call.body.data).hexdigest()
        return HttpRequest(self.url(call), {"content-type": call.body.content_type, "sig": signature}, call.body.data)


class Echo(ProxyRequest):
    kind, stream = "chat", True

    def __init__(self, request):
        self.model, self.estimate = request.arguments["model"], Estimate(len(request.body), 0)
        self.body = EncodedBody(request.content_type, request.body)

    def build(self, to, request_id):
        return Built("echo", self.body, lambda framing: BytesReader(), {})

    def writer(self, request_id, created):
        return BytesWriter()


class BytesReader(ReplyReader):
    unsent, size = b"", 0

    def feed(self, data):
        self.unsent, self.size = self.unsent + data, self.size + len(data)
        self.has_content = self.size > 0

    def close(self, cut):
        return not cut

    def measure(self):
        return Measured(Usage(), Usage(output=self.size))


class BytesWriter(ReplyWriter):
    media_type, padding = "audio/wav", b""

    def write(self, reader):
        data, reader.unsent = reader.unsent, b""
        return data

    def finish(self, reader, usage):
        return self.write(reader)


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setitem(upstreams.ADAPTERS, "direct", Signing())
    return Gateway(tmp_path)


def test_bytes_in_and_out_get_failover_a_charge_and_a_log_entry(site, vendor):
    route = site.route(vendor, CHAT, keys=["first", "second"])
    app = create_app(site.open(), timed_jobs=False)
    app.add_url_rule("/echo/<model>", "echo", partial(proxy.serve, Endpoint((), CHAT, Echo)), methods=["POST"])
    vendor.reply(Raw(before=[ABORT]), Raw(*SOUND, content_type="audio/wav"))

    headers = {"Authorization": f"Bearer {route.key}", "Content-Type": "audio/ogg"}
    reply = app.test_client().post(f"/echo/{route.model}", data=b"\x89not JSON", headers=headers)

    assert (reply.data, reply.content_type) == (b"".join(SOUND), "audio/wav")
    assert {(sent.path, sent.body, sent.headers["Content-Type"]) for sent in vendor.requests} == {
        ("/v1/signed/echo", b"\x89not JSON", "audio/ogg")
    }
    signatures = {hashlib.sha256(key + b"\x89not JSON").hexdigest() for key in (b"first", b"second")}
    assert {sent.headers["sig"] for sent in vendor.requests} == signatures
    logged = route.log(reply)
    assert (logged["outcome"], len(logged["attempts"]), Decimal(logged["cost"])) == ("ok", 2, Decimal("0.000075"))
