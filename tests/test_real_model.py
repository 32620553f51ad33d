"""Real models, served by `transformers serve`, answer through the gateway and are charged for."""

import contextlib
import math
import os
import shutil
import subprocess
import wave
from decimal import Decimal
from types import SimpleNamespace

import pytest
import requests

from tests.media.kit import paid, sdk, sell
from tests.support import CHAT, FORMATS, RESPONSES, Usage, cost, free_port, wait_until

MODEL, LISTENER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny"
PROGRAM = os.environ.get("GATEWAY_TEST_TRANSFORMERS")

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(not PROGRAM, reason="set GATEWAY_TEST_TRANSFORMERS to the `transformers` program (see .ci/run)"),
]


@contextlib.contextmanager
def serving(model, folder):
    port, log = free_port(), folder / "serve.log"
    command = [PROGRAM, "serve", model, "--host=127.0.0.1", f"--port={port}", "--device=cpu", "--dtype=float32"]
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
        wait_until(ready, 900)  # importing torch takes minutes on a busy machine
        yield SimpleNamespace(url=lambda format: f"http://127.0.0.1:{port}/v1")
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def model_server(tmp_path):
    with serving(MODEL, tmp_path) as server:
        yield server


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
    route = gateway.route(model_server, CHAT, MODEL)
    for stream in (False, True):
        with subtests.test("completion", stream=stream):
            before = route.balance()
            reply = sdk(route).completions.create(
                model=route.model, prompt="The capital of France is", max_tokens=8, temperature=0, stream=stream
            )
            parts = list(reply) if stream else [reply]
            assert "Paris" in "".join(choice.text for part in parts for choice in part.choices)
            entry = route.logs()[0]
            assert before - route.balance() == cost(Usage(entry["input"], entry["output"])) > 0


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="needs espeak-ng to speak a sentence")
def test_a_real_model_transcribes_and_is_charged_for_the_length(gateway, tmp_path):
    sound = tmp_path / "speech.wav"
    subprocess.run(["espeak-ng", "-s", "130", "-w", sound, "Good morning. How are you today?"], check=True, env={})
    with wave.open(str(sound)) as opened:
        seconds = math.ceil(opened.getnframes() / opened.getframerate())
    with serving(LISTENER, tmp_path) as server:
        route = sell(gateway, server, "transcription", LISTENER, minute="0.6")
        text = sdk(route).audio.transcriptions.create(model=route.model, file=sound, response_format="text")
    assert "how are you" in text.lower()
    assert paid(route) == seconds * Decimal("0.01")
