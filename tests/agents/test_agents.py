"""The real coding agents, set up by `gateway connect`, at work through gunicorn on the strict scripted vendor.

The model is played by a script that asks for two files, one after the other, and thinks before each call. The vendor
refuses a request in which that thinking does not come back, and only the agent can learn what the files hold.
"""

import base64
import json
import secrets
import tomllib
from itertools import pairwise

import pytest

from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, Call, Text, Thought, Turn, Usage, cost
from tests.translation.kit import assert_extends

pytestmark = pytest.mark.heavy

DOT = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
# For each agent and model name: the tool that reads a file, and its arguments.
READERS = {
    ("claude-code", "house-model"): ("Read", lambda path: {"file_path": path}),
    ("claude-code", "claude-sonnet-4-5"): ("Read", lambda path: {"file_path": path}),
    ("codex", "house-model"): ("exec_command", lambda path: {"cmd": f"cat {path}"}),
    ("codex", "gpt-5.5"): ("exec_command", lambda path: {"cmd": f"cat {path}"}),
    ("codex", "gpt-6.3-astra"): (
        "exec",
        lambda path: f"text((await tools.exec_command({{cmd: 'cat {path}'}})).output)",
    ),
    ("gemini-cli", "house-model"): ("read_file", lambda path: {"file_path": path}),
    ("opencode", "house-model"): ("read", lambda path: {"filePath": path}),
}


def call(request, name, arguments):
    """Calls a tool as the upstream sees it: a namespace may prefix its name, and free text becomes its one argument."""
    [declared] = [declared for declared in request.tools if declared.split("__")[-1] == name]
    tool = request.tools[declared]
    if isinstance(arguments, str) and tool.get("type") != "custom":
        [argument] = (tool.get("parameters") or tool.get("input_schema") or tool["parametersJsonSchema"])["properties"]
        arguments = {argument: arguments}
    return Call(declared, arguments)


class Errand:
    def __init__(self, agent, reader):
        self.tool, self.arguments = reader
        self.files = {agent.work / name: secrets.token_hex(8) for name in ("first.txt", "second.txt")}
        for path, word in self.files.items():
            path.write_text(word + "\n")
        self.answer = "The words are " + " and ".join(self.files.values())
        self.steps = 0

    def __call__(self, request, ending=str):
        if not request.tools:
            return Turn("A title")
        self.steps += 1
        unread = [path for path, word in self.files.items() if word.encode() not in request.body]
        if not unread:
            return Turn(Thought("I have both."), self.answer[:9], ending(self.answer[9:]))
        if self.steps > 4:
            return Turn("The tool does not work: " + request.body[-1500:].decode(errors="replace"))
        reading = call(request, self.tool, self.arguments(str(unread[0])))
        return Turn(Thought(f"Next is {unread[0].name}."), "Reading.", reading)


def assert_all_served_and_charged(route, vendor):
    assert [entry["outcome"] for entry in route.logs()] == ["ok"] * len(vendor.requests)
    assert route.balance() == 100 - len(vendor.requests) * cost(Turn().usage)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("name", "model"), READERS)
def test_an_agent_finishes_a_tool_loop(connect, vendor, name, model, format):
    agent, route = connect(name, format, model)
    errand = Errand(agent, READERS[name, model])
    vendor.always(errand)
    assert errand.answer in agent.run("What do the two files say?")
    assert errand.steps == 3
    assert_all_served_and_charged(route, vendor)


@pytest.mark.parametrize("name", ["claude-code", "codex", "gemini-cli", "opencode"])
def test_an_answer_is_printed_though_gemini_signs_it_on_a_last_empty_part(connect, vendor, name):
    agent, route = connect(name, GEMINI)
    errand = Errand(agent, READERS[name, "house-model"])
    vendor.always(lambda request: errand(request, ending=Text))
    assert errand.answer in agent.run("What do the two files say?")
    assert_all_served_and_charged(route, vendor)


def test_claude_code_prints_an_answer_that_reasoning_follows(connect, vendor):
    agent, _ = connect("claude-code", RESPONSES)
    vendor.always(Turn("The answer.", Thought("An afterthought.")))
    assert "The answer." in agent.run("Well?")


def test_claude_code_knows_the_real_context_window(connect, vendor):
    agent, _ = connect("claude-code", CHAT)
    result = json.loads(agent.run("--output-format=json", "Hi"))
    assert result["modelUsage"]["house-model"]["contextWindow"] == 200_000


@pytest.mark.parametrize(("format", "tool"), [(RESPONSES, {"type": "web_search"}), (GEMINI, {"googleSearch": {}})])
def test_claude_code_searches_the_web_on_another_vendor(connect, vendor, format, tool):
    agent, route = connect("claude-code", format)
    vendor.reply(
        Turn(Call("ToolSearch", {"query": "select:WebSearch", "max_results": 1})),
        Turn(Call("WebSearch", {"query": "weather in Oslo"})),
        Turn("Oslo has snow."),
        Turn("It is cold."),
    )
    assert "It is cold." in agent.run("--allowedTools=WebSearch", "Search for the weather.")
    assert vendor.requests[2].json["tools"] == [tool]
    assert b"Oslo has snow." in vendor.last.body
    assert_all_served_and_charged(route, vendor)


@pytest.mark.parametrize(
    ("name", "format", "resuming"),
    [("claude-code", RESPONSES, ["--continue"]), ("codex", GEMINI, ["resume", "--last"]), ("opencode", CHAT, ["-c"])],
)
def test_a_resumed_conversation_keeps_its_state_and_its_prefix(connect, vendor, name, format, resuming):
    agent, _ = connect(name, format)
    errand = Errand(agent, READERS[name, "house-model"])
    vendor.always(errand)
    agent.run("What do the two files say?")
    assert errand.answer in agent.run(*resuming, "Say it again.")
    for earlier, later in pairwise(request for request in vendor.requests if request.tools):
        assert_extends(earlier, later)


def test_gemini_cli_searches_and_compacts_on_the_chosen_model(connect, vendor):
    agent, route = connect("gemini-cli", MESSAGES)
    steps = [
        Turn(Call("google_web_search", {"query": "weather"})),
        Turn("It is cold."),
        Turn(Call("list_directory", {"dir_path": "."}), usage=Usage(150_000, 20)),
        Turn("It is empty."),
    ]
    vendor.always(lambda request: steps.pop(0) if request.stream else Turn("<state_snapshot>Cold.</state_snapshot>"))
    assert "It is cold." in agent.run("Search for the weather.")
    assert "It is empty." in agent.run("What is in the folder?", "--resume=latest")
    search, *compaction = [request for request in vendor.requests if not request.stream]
    assert [tool["type"] for tool in search.json["tools"]] == ["web_search_20250305"]
    assert compaction
    assert b"<state_snapshot>Cold." in vendor.last.body
    assert {entry["model"] for entry in route.logs()} == {"house-model"}


def test_opencode_shows_the_model_an_image(connect, vendor):
    agent, route = connect("opencode", CHAT)
    (agent.work / "dot.png").write_bytes(base64.b64decode(DOT))
    reading = Turn(Call("read", {"filePath": str(agent.work / "dot.png")}))
    vendor.always(lambda request: reading if request.tools and b'"tool"' not in request.body else Turn("A dot."))
    assert "A dot." in agent.run("What is in the picture?")
    assert any(b"data:image/png;base64," in request.body for request in vendor.requests)
    assert_all_served_and_charged(route, vendor)


@pytest.mark.parametrize("format", FORMATS)
def test_claude_code_finds_a_deferred_tool_and_uses_it(connect, vendor, format):
    agent, route = connect("claude-code", format)
    notebook = agent.work / "notes.ipynb"
    cell = {"cell_type": "markdown", "id": "one", "metadata": {}, "source": "old"}
    notebook.write_text(json.dumps({"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}))
    edit = {"notebook_path": str(notebook), "cell_id": "one", "new_source": "new"}
    vendor.reply(
        Turn(Thought("I need a tool."), Call("ToolSearch", {"query": "select:NotebookEdit", "max_results": 1})),
        Turn(Thought("Read it first."), Call("Read", {"file_path": str(notebook)})),
        Turn(Thought("Now edit."), Call("NotebookEdit", edit)),
        Turn("The cell is edited."),
    )
    # On other routes, `gateway connect` has already chosen this mode.
    by_hand = ["--permission-mode=acceptEdits"] if format == MESSAGES else []
    assert "The cell is edited." in agent.run(*by_hand, "Edit the notebook.")
    assert ["NotebookEdit" in request.tools for request in vendor.requests] == [False, True, True, True]
    assert json.loads(notebook.read_text())["cells"][0]["source"] == "new"
    assert_all_served_and_charged(route, vendor)


@pytest.mark.parametrize("format", FORMATS)
def test_codex_applies_a_patch_with_its_free_text_tool(connect, vendor, format):
    agent, route = connect("codex", format, "gpt-5.5")
    patch = '*** Begin Patch\n*** Add File: made.txt\n+"quoted" 北京\n*** End Patch\n'
    vendor.reply(lambda request: Turn(Thought("Patch."), call(request, "apply_patch", patch)), Turn("Patched."))
    assert "Patched." in agent.run("--config=sandbox_mode=workspace-write", "Make the file.")
    assert (agent.work / "made.txt").read_text() == '"quoted" 北京\n'
    assert_all_served_and_charged(route, vendor)


@pytest.mark.parametrize("live", [False, True], ids=["default", "live"])
def test_codex_searches_on_claude_only_if_it_allows_the_live_web(connect, vendor, live):
    agent, _ = connect("codex", MESSAGES)
    agent.run(*(["--config=web_search=live"] if live else []), "Hi")
    assert ("web_search" in vendor.last.tools) == live


@pytest.mark.parametrize("by_trigger", [False, True], ids=["ordinary", "compaction_trigger"])
def test_codex_compacts_and_carries_on(connect, vendor, by_trigger):
    agent, route = connect("codex", MESSAGES)
    errand = Errand(agent, READERS["codex", "house-model"])
    (first_file, first_word), _ = errand.files.items()
    vendor.reply(
        Turn(Thought("Start."), Call("exec_command", {"cmd": f"cat {first_file}"}), usage=Usage(195_000, 20)),
        Turn(f"SUMMARY: the first file says {first_word}."),
    )
    vendor.always(errand)
    # Codex leaves compaction to the server when its provider has this name.
    provider = tomllib.loads((agent.home / ".codex/config.toml").read_text())["model_provider"]
    options = [f"--config=model_providers.{provider}.name=OpenAI"] if by_trigger else []

    assert errand.answer in agent.run(*options, "What do the two files say?")

    opening, summarising, resumed, _ = vendor.requests
    assert first_word.encode() in summarising.body
    assert b"SUMMARY: the first file" in resumed.body
    assert b"tool_result" not in resumed.body
    if by_trigger:
        assert summarising.json["tool_choice"] == {"type": "none"}
        assert summarising.json["tools"] == opening.json["tools"]
        assert summarising.json["system"] == opening.json["system"] == resumed.json["system"]
    assert [entry["outcome"] for entry in route.logs()] == ["ok"] * 4
    assert route.balance() == 100 - cost(Usage(195_000, 20)) - 3 * cost(Turn().usage)
