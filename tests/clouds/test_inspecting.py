"""`gateway translate` and a capture, where credentials are signatures and tokens and a stream may be binary."""

import json

import pytest

from tests.clouds.hosts import API_KEY, AWS_SECRET, AWS_TOKEN, add_route
from tests.clouds.test_calls import WAYS
from tests.support import CHAT, Turn, hello, wait_until


@pytest.mark.parametrize("way", ["azure claude", "invoke", "converse", "vertex claude"])
def test_both_show_the_clouds_own_request_and_no_credential(gateway, new_cloud, way):
    kind, model, options, path = WAYS[way]
    cloud = new_cloud(kind)
    route = add_route(gateway, cloud, model, *options)
    shown = gateway.run("translate", route.model, "--from", CHAT, "--stream", "--json", input=json.dumps(hello(CHAT)))
    assert not cloud.calls
    assert not cloud.issuer.issued

    gateway.run("capture", "start", route.key)
    cloud.reply(Turn("Tromso"))
    reply = route.post(CHAT, stream=True)
    assert "Tromso" in reply.text
    wait_until(lambda: gateway.json("capture", "list", route.key))
    _, sent, answered, _ = parts = gateway.json("capture", "show", reply.headers["X-Request-Id"])
    assert json.loads(shown)["url"].endswith(path)
    assert json.loads(shown)["body"] == json.loads(sent["body"]) == cloud.calls[-1].json
    assert '"Tromso"' in answered["body"]
    secrets = (API_KEY, AWS_SECRET, AWS_TOKEN, "PRIVATE KEY", *cloud.issuer.issued)
    assert not [secret for secret in secrets if secret in shown + json.dumps(parts)]
