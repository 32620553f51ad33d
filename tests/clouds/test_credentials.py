"""Signatures and tokens: when they are made, and where their secrets may go."""

import json
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.protocol.failures import UpstreamError
from gateway.upstreams.aws_events import AwsFraming
from tests.clouds import hosts
from tests.clouds.hosts import ACCESS_ID, AWS_TOKEN, CLIENT_ID, Azure, Bedrock, Vertex, add_route, key_file
from tests.support import CHAT, ROOT, Error, Gateway, Raw, wait_until

MODELS = {Azure: "my-deployment", Bedrock: "us.amazon.nova-pro-v1:0", Vertex: "gemini-3-flash"}


@pytest.fixture(scope="module")
def one_worker(tmp_path_factory):
    running = Gateway(tmp_path_factory.mktemp("gateway"), GATEWAY_WORKERS="1").start()
    yield running
    running.kill()


def test_the_scripted_bedrock_signs_as_aws_does():
    headers = {"content-type": "application/json", "host": "bedrock-runtime.us-east-1.amazonaws.com"}
    headers["x-amz-date"], scope = "20260101T000000Z", "20260101/us-east-1/bedrock/aws4_request"
    signed = hosts.signature(
        "POST", "/model/us.amazon.nova-micro-v1%3A0/converse", headers, headers, b"{}", "secret", scope
    )
    assert signed == "c65dcc67d8b644a052c589063ffebbf7f6f137a27b35699b5e09e0986a8eb46a"


@pytest.mark.parametrize("kind", [Azure, Vertex])
def test_requests_share_one_token_and_a_revoked_one_is_replaced_unseen(one_worker, new_cloud, kind):
    cloud = new_cloud(kind)
    route = add_route(one_worker, cloud, MODELS[kind])
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: route.post(CHAT).status_code, range(8))) == {200}
    assert len(cloud.issuer.issued) == 1
    cloud.issuer.revoke()
    assert route.post(CHAT).status_code == 200
    assert len(cloud.issuer.issued) == 2


def test_a_token_is_renewed_early_and_no_request_waits_for_that(one_worker, azure):
    route, answered = add_route(one_worker, azure, "my-deployment"), threading.Event()
    azure.issuer.life = 6
    assert route.post(CHAT).status_code == 200
    azure.issuer.life, azure.issuer.before = 3600, [answered]
    wait_until(lambda: route.post(CHAT).status_code == 200 and len(azure.issuer.issued) == 2)
    old, new = azure.issuer.issued
    assert {call.key for call in azure.calls} == {old}
    answered.set()
    wait_until(lambda: route.post(CHAT).status_code == 200 and azure.calls[-1].key == new)
    assert len(azure.issuer.issued) == 2


@pytest.mark.parametrize(
    "reply",
    [Raw("<html>", status=502), Raw({"access_token": "a\r\nb"}), Raw({}, status=302, headers={"Location": "/"})],
)
def test_a_sign_in_service_that_fails_does_not_cost_the_key(one_worker, azure, reply):
    route = add_route(one_worker, azure, "my-deployment")
    azure.issuer.failures = [reply] * 10
    assert (route.post(CHAT).status_code, azure.calls) == (503, [])
    azure.issuer.failures = []
    assert route.post(CHAT).status_code == 200


@pytest.mark.parametrize(
    ("kind", "key", "said"),
    [
        (Azure, lambda: f"{CLIENT_ID}:wrong-secret-0123456789", "AADSTS7000215"),
        (Bedrock, lambda: f"{ACCESS_ID}:wrong-secret-0123456789:{AWS_TOKEN}", "signature does not match"),
        (Bedrock, lambda: "wrong-secret-0123456789", "API Key is valid"),
        (Vertex, lambda: key_file("another"), "Invalid JWT Signature"),
    ],
)
def test_wrong_credentials_set_the_key_aside_and_are_never_quoted(gateway, new_cloud, kind, key, said):
    route = add_route(gateway, new_cloud(kind), MODELS[kind], key=key())
    response = route.post(CHAT)
    assert (response.status_code, route.balance()) == (503, 100)
    shown = gateway.json("provider", "show", route.provider)
    assert [(rest["reason"], rest["model"]) for rest in shown["keys"][0]["rests"]] == [("bad_key", None)]
    tested = gateway.invoke("provider", "test", route.provider).output
    assert said in tested
    everything = response.text + json.dumps([shown, route.log(response)]) + tested + gateway.log()
    everything += str(gateway.sql("SELECT * FROM provider_keys")) + str(gateway.sql("SELECT * FROM audit_events"))
    assert not [secret for secret in ("wrong-secret", AWS_TOKEN, "PRIVATE KEY") if secret in everything]


def test_a_token_that_an_error_quotes_is_hidden(gateway, vertex):
    route = add_route(gateway, vertex, "gemini-3-flash")
    vertex.always(lambda request: Error(400, f"Bad request from {request.key}"))
    response = route.post(CHAT)
    assert (response.status_code, "token-" in response.text + json.dumps(route.log(response))) == (400, False)


def test_a_key_file_cannot_choose_where_its_token_is_asked_for(gateway, vertex, vendor):
    route = add_route(gateway, vertex, "gemini-3-flash", key=key_file(token_uri=f"{vendor.origin}/token"))
    assert (route.post(CHAT).status_code, vendor.requests) == (200, [])


def test_ambient_credentials_are_not_looked_for(start_gateway, bedrock, vertex, vendor):
    private = start_gateway(
        GATEWAY_WORKERS="1",
        AWS_ACCESS_KEY_ID="AKIAAMBIENT",
        AWS_SECRET_ACCESS_KEY="ambient",
        AWS_CONTAINER_CREDENTIALS_FULL_URI=vendor.origin,
        AWS_EC2_METADATA_SERVICE_ENDPOINT=vendor.origin,
        GCE_METADATA_HOST=vendor.origin.removeprefix("http://"),
        GCE_METADATA_IP=vendor.origin.removeprefix("http://"),
    )
    for cloud in (bedrock, vertex):
        assert add_route(private, cloud, MODELS[type(cloud)]).post(CHAT, stream=True).text.endswith("[DONE]\n\n")
    assert vendor.requests == []


def test_no_cloud_library_is_imported_until_it_is_used():
    script = (
        "import sys, gateway.web, gateway.cli; print([m for m in sys.modules if m.startswith(('boto', 'google.'))])"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout == "[]\n"


def test_an_event_stream_reads_alike_however_it_is_cut_and_never_passes_damage():
    frames = [hosts.frame({"n": number}, event_type="metadata") for number in range(4)]
    data, chance = b"".join(frames), random.Random(1)

    def read(stream):
        framing, cuts = AwsFraming(), sorted(chance.choices(range(len(stream)), k=5))
        pieces = [stream[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
        found = [event for piece in pieces for event in framing.feed(piece)] + framing.close()
        return [json.loads(event)["metadata"]["n"] for event in found]

    for at in range(1, len(data)):
        assert read(data) == [0, 1, 2, 3]
        with pytest.raises(UpstreamError):
            read(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        if at % len(frames[0]):
            with pytest.raises(UpstreamError):
                read(data[:at])
