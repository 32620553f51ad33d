"""The real libraries, on their defaults and set up by `gateway connect`, against each kind of upstream.

The vendor refuses a call that comes back without its reasoning state, and answers only from what it was really sent.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES, Call, Error, Thought, Turn
from tests.support.deployment import PRICES
from tests.support.script import new_signature

pytestmark = pytest.mark.heavy
PROGRAMS = Path(__file__).parent / "programs"
# Libraries choose their defaults by a model's name, so these go by their real ones.
MODELS = {"kimi-k2.6": CHAT, "gpt-5.5": RESPONSES, "claude-sonnet-4-5": MESSAGES, "gemini-3-flash": GEMINI}
DEEPSEEK = "deepseek-v4-pro"
CITY = {"name": "Oslo", "degrees": 4, "place": {"country": "Norway"}, "motto": None}
EXPECTED = {"second_turn": "Ada.", "tool_loop": "Bergen is warmer.", "typed": CITY}  # by the start of a task's name


def _model(request):
    sent, thought = request.body.decode(), Thought(f"I think of {new_signature()}.")
    if request.model == DEEPSEEK and (problem := _deepseek_refuses(request.json)):
        return Error(400, problem)
    if "What is my name?" in sent:
        is_whole = sent.count("My name is Ada.") == sent.count("Hello, Ada.") == 1
        return Turn(thought, "Ada." if is_whole else "I cannot tell.")
    if "Compare the weather" in sent:
        for city in ("Oslo", "Bergen"):
            if f"degrees in {city}" not in sent:
                return Turn(thought, Call("weather", {"city": city}))
    if "Describe Oslo." in sent and "country" in sent:  # which only the schema says
        answer_tool = next((name for name, tool in request.tools.items() if "country" in json.dumps(tool)), None)
        text = json.dumps(CITY)
        return Turn(thought, Call(answer_tool, CITY)) if answer_tool else Turn(thought, text[:20], text[20:])
    return Turn(thought, "Bergen ", "is warmer.") if "Compare the weather" in sent else Turn(thought, "Hello, Ada.")


def _deepseek_refuses(body):
    output = body.get("response_format", {}).get("type")
    if output == "json_schema":
        return "This model takes no schema."
    if output == "json_object" and "json" not in json.dumps(body["messages"]).lower():
        return "JSON mode needs the word json in the prompt."
    if body.get("thinking") != {"type": "disabled"} and body.get("tool_choice", "auto") not in ("auto", "none"):
        return "A tool cannot be forced while the model thinks."
    return None


@pytest.fixture
def installed():
    """Only copies installed for the tests are run."""
    if not (folder := os.environ.get("GATEWAY_TEST_LIBRARIES")):
        pytest.skip("set GATEWAY_TEST_LIBRARIES to the folder that holds the libraries (see .ci/run)")
    return Path(folder).absolute()


@pytest.mark.parametrize("library", ["ai-sdk", "openai-agents", "pydantic-ai", "langchain"])
def test_a_second_turn_a_tool_loop_and_a_typed_answer(library, installed, start_gateway, vendor, tmp_path):
    gateway = start_gateway()
    for name, format in MODELS.items():
        route = gateway.route(vendor, format, name, name=name)
    gateway.run("provider", "add", "deepseek", "--preset", "deepseek", "--base-url", vendor.url(), "--key", "made-up")
    prices = [f"--{unit}-price={price}" for unit, price in PRICES.items()]
    gateway.run("model", "add", DEEPSEEK, "--provider", "deepseek", *prices)
    vendor.always(_model)

    settings = gateway.json("connect", library, "--model", DEEPSEEK, "--key", route.key)
    path = os.pathsep.join([str(installed / "python/bin"), str(Path(shutil.which("node")).parent), os.defpath])
    env = {"HOME": str(tmp_path), "PATH": path, "PYTHONDONTWRITEBYTECODE": "1", **settings["env"]}
    (tmp_path / "node_modules").symlink_to(installed / "node_modules")
    shutil.copytree(PROGRAMS, tmp_path, dirs_exist_ok=True)

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=180)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout.strip()

    assert run("sh", "-c", settings["command"]) == "Hello, Ada."
    [program] = tmp_path.glob(f"with_{library.replace('-', '_')}.*")
    results = json.loads(run("node" if program.suffix == ".mjs" else "python", program, *MODELS, DEEPSEEK))
    wrong = [
        f"{model}, {task}: {result}"
        for model in (*MODELS, DEEPSEEK)
        for task, result in results[model].items()
        if result != next(expected for start, expected in EXPECTED.items() if task.startswith(start))
    ]
    assert not wrong, "\n".join(wrong)
    assert all(results[model].keys() >= EXPECTED.keys() for model in results)
    # A library's own retry could hide a failure, and so could the gateway's.
    assert {(row["outcome"], len(row["attempts"])) for row in route.logs()} == {("ok", 1)}
    assert {(request.model, request.format) for request in vendor.requests} == {*MODELS.items(), (DEEPSEEK, CHAT)}
