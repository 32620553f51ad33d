"""A real model, served by `transformers serve`, answers every client format and is charged for."""

import contextlib
import os
import subprocess
from decimal import Decimal
from types import SimpleNamespace

import pytest
import requests

from tests.support import CHAT, FORMATS, RESPONSES, Usage, cost, free_port, wait_until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROGRAM = os.environ.get("GATEWAY_TEST_TRANSFORMERS")

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not PROGRAM, reason="set GATEWAY_TEST_TRANSFORMERS to the `transformers` program (see .ci/run)"),
]


@pytest.fixture(scope="module")
def model_server(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("model") / "serve.log"
    command = [PROGRAM, "serve", MODEL, "--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
    # The model must be in the Hugging Face cache already, since tests call no outside host.
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}

    def ready():
        assert server.poll() is None, log.read_text()
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok
        return False

    with log.open("wb") as output:
        server = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        wait_until(ready, 300)
        yield SimpleNamespace(url=lambda format: f"http://127.0.0.1:{port}/v1")
    finally:
        server.kill()
        server.wait()


# One test for all cases, so that parallel test processes do not each load the model.
def test_a_real_model_answers_every_format_and_is_charged_for(model_server, gateway, subtests):
    for upstream in (CHAT, RESPONSES):
        route = gateway.route(model_server, upstream, MODEL, model=["--output-limit", "24"])
        for client in FORMATS:
            for stream in (False, True):
                with subtests.test(upstream=upstream, client=client, stream=stream):
                    before = route.balance()
                    talk = route.conversation(client, system="Answer briefly.", stream=stream)
                    result = talk.say("What is the capital of France?")
                    assert "Paris" in result.text
                    assert result.stop in ("end", "length")
                    entry = route.log(result)
                    assert not entry["estimated"]
                    assert (entry["input"], entry["output"]) == (result.usage.input, result.usage.output)
                    charge = cost(Usage(entry["input"], entry["output"]))
                    assert before - route.balance() == Decimal(entry["cost"]) == charge > 0
