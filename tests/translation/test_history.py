"""Ids, names and the shape of a conversation, as each upstream needs them."""

import re
from itertools import chain, pairwise

import pytest

from gateway.protocol.history import NO_RESULT
from tests.support import CHAT, GEMINI, MESSAGES, RESPONSES
from tests.support.deployment import MODELS
from tests.support.strict import Issued, problems

from .kit import (
    HISTORY,
    PNG,
    Answered,
    Asked,
    Said,
    System,
    User,
    as_received,
    assert_extends,
    but,
    each_client,
    each_pair,
    each_translation,
    each_upstream,
    refusal,
    send,
    write,
)

ODD_IDS = ["functions.Bash:0", "functions_Bash_0", "x" * 89 + "1", "x" * 89 + "2"]
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}


def loop(ids):
    return [User("Go"), Asked(*[(id, "read", {"n": id}) for id in ids]), Answered(*[(id, f"of {id}") for id in ids])]


def assert_results_follow_calls(sent, given_ids):
    calls, results = sent.only("call"), dict(sent.only("result"))
    assert len({id for id, _, _ in calls}) == len(given_ids)
    assert [results[id] for id, _, _ in calls] == [f"of {id}" for id in given_ids]


@each_pair
def test_call_ids_become_legal_and_stay_distinct(client, upstream):
    body = write(client, *loop(ODD_IDS), tools=["read"])
    sent = send(client, upstream, body)
    assert_results_follow_calls(sent, ODD_IDS)
    assert sent.only("call")[1][0] == "functions_Bash_0"
    assert send(client, upstream, body).body == sent.body


@pytest.mark.parametrize("upstream", but(GEMINI))
def test_the_scripted_vendor_would_refuse_unrepaired_call_ids(upstream):
    unmended = as_received(upstream, MODELS[upstream], {"model": "m", **write(upstream, *loop(ODD_IDS))})
    assert {rule for rule, _ in problems(unmended, Issued())} == {"ids"}


@each_client
def test_mistral_gets_call_ids_of_nine_letters_or_digits(client):
    sent = send(client, CHAT, write(client, *loop(ODD_IDS), tools=["read"]), "mistral-large-4")
    assert_results_follow_calls(sent, ODD_IDS)
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id, _, _ in sent.only("call"))


@each_pair
def test_a_repeated_id_is_made_unique_and_pairs_with_the_nearest_call(client, upstream):
    turns = [turn for n in "123" for turn in (Asked(("call_0", "read", {"n": n})), Answered(("call_0", f"of {n}")))]
    assert_results_follow_calls(send(client, upstream, write(client, User("Go"), *turns, tools=["read"])), "123")


@each_pair
def test_the_client_never_sees_an_id_twice(client, upstream):
    back = send(client, upstream, write(client, *loop(["call_0"]), tools=["read"])).calls_back
    assert len({"call_0", back.admit("call_0", "read").id, back.admit("call_0", "read").id}) == 3


@each_pair
def test_tool_names_are_made_legal_everywhere_and_come_back(client, upstream):
    size = 80 if client != upstream else 140  # some vendors take 128 characters
    names = ["n" * size + "1", "n" * size + "2", "9fs.read", "legal_name"]
    turns = User("Go"), Asked(("a", names[1])), Answered(("a", "ok"), name=names[1])
    sent = send(client, upstream, write(client, *turns, tools=names, force=names[1]))
    declared = list(sent.tools)
    assert (len(declared), declared[3]) == (4, "legal_name")
    assert client == upstream or all(re.fullmatch("[A-Za-z_][A-Za-z0-9_-]{0,63}", name) for name in declared)
    assert sent.only("call")[0][1] == sent.forced == declared[1]
    assert [sent.calls_back.admit(None, name).name for name in declared] == names


@pytest.mark.parametrize("upstream", but(RESPONSES))
@pytest.mark.parametrize("in_item", [False, True], ids=["tools", "additional_tools"])
def test_free_text_and_grouped_tools_become_functions_and_replay(upstream, in_item):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: PATCH"}
    tools = [
        {"type": "custom", "name": "apply_patch", "format": grammar},
        {"type": "namespace", "name": "mcp__db", "tools": [{"type": "function", "name": "query"}]},
    ]
    history = [
        {"role": "user", "content": "Go"},
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": '*** "raw"\n'},
        {"type": "function_call", "call_id": "b", "name": "query", "namespace": "mcp__db", "arguments": "{}"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "patched"},
        {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "rows"}]},
    ]
    listed = {"type": "additional_tools", "role": "developer", "tools": tools}
    sent = send(RESPONSES, upstream, {"input": [listed, *history]} if in_item else {"input": history, "tools": tools})
    assert sent.steps[1:] == [
        ("call", "a", "apply_patch", {"input": '*** "raw"\n'}),
        ("call", "b", "mcp__db__query", {}),
        ("result", "a", "patched"),
        ("result", "b", "rows"),
    ]
    assert "start: PATCH" in sent.schema("apply_patch")["properties"]["input"]["description"]
    patch, query = (sent.calls_back.admit(None, name) for name in sent.tools)
    assert (patch.kind, query.name, query.namespace) == ("custom", "query", "mcp__db")


def test_a_flattened_name_does_not_displace_a_plain_one():
    group = {"type": "namespace", "name": "db", "tools": [{"type": "function", "name": "query"}]}
    sent = send(RESPONSES, CHAT, {"input": "Go", "tools": [group, {"type": "function", "name": "db__query"}]})
    back = [sent.calls_back.admit(None, name) for name in sent.tools]
    assert [(call.namespace, call.name) for call in back] == [("db", "query"), ("", "db__query")]


@pytest.mark.parametrize("upstream", but(RESPONSES))
def test_a_tool_that_codex_found_by_search_is_declared(upstream):
    search = {"type": "tool_search", "execution": "client", "description": "Finds.", "parameters": {"type": "object"}}
    found = {"type": "function", "name": "spawn", "defer_loading": True}
    history = [
        {"role": "user", "content": "Go"},
        {"type": "tool_search_call", "call_id": "s", "execution": "client", "arguments": {"query": "agent"}},
        {"type": "tool_search_output", "call_id": "s", "execution": "client", "tools": [found]},
    ]
    sent = send(RESPONSES, upstream, {"input": history, "tools": [search]})
    assert list(sent.tools) == ["tool_search", "spawn"]
    assert "spawn" in sent.only("result")[0][1]
    assert sent.calls_back.admit(None, "tool_search").kind == "search"


def deferred_history():
    tools = [
        {"name": "unused", "input_schema": {"type": "object"}, "defer_loading": True},
        {"name": "Edit", "input_schema": {"type": "object"}, "defer_loading": True},
        {"name": "ToolSearch", "input_schema": {"type": "object"}},
    ]
    found = Answered(("a", [{"type": "tool_reference", "tool_name": "Edit"}]))
    return write(MESSAGES, User("Go"), Asked(("a", "ToolSearch")), found) | {"tools": tools}


@each_upstream
def test_a_deferred_tool_is_declared_once_found_where_the_vendor_cannot_load_it(upstream):
    sent = send(MESSAGES, upstream, deferred_history(), "kimi-k2.6" if upstream == MESSAGES else None)
    assert list(sent.tools) == ["ToolSearch", "Edit"]
    assert "Edit" in sent.only("result")[0][1]
    assert not re.search(rb"defer_loading|tool_reference", sent.body)


def test_claude_gets_deferred_tools_as_they_are():
    body = deferred_history()
    sent = send(MESSAGES, MESSAGES, body).json
    assert (sent["tools"], sent["messages"]) == (body["tools"], body["messages"])


def image_result(client):
    body = write(client, User("Go"), Asked(("a", "read"), ("b", "read")), Answered(("a", ""), ("b", "text")))
    if client == MESSAGES:
        body["messages"][-1]["content"][0]["content"] = [IMAGE]
    elif client == RESPONSES:
        body["input"][-2]["output"] = [{"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}]
    else:
        blob = {"inline_data": {"mime_type": "image/png", "data": PNG.replace("+", "-").replace("/", "_")}}
        body["contents"][-1]["parts"][0]["functionResponse"]["parts"] = [blob]
    return body


@pytest.mark.parametrize(("client", "upstream"), [(c, u) for c in but(CHAT) for u in but(c)])
def test_an_image_in_a_result_stays_an_image(client, upstream):
    sent = send(client, upstream, image_result(client))
    after_results = ["result", "result", "user", "media"]
    assert [step[0] for step in sent.steps[3:]] == (
        after_results if upstream == CHAT else ["result", "media", "result"]
    )
    assert sent.only("media") == [(PNG,)]
    assert sent.body.count(PNG.encode()) == 1


def test_an_older_gemini_gets_the_image_in_a_following_turn():
    sent = send(MESSAGES, GEMINI, image_result(MESSAGES), "gemini-2.5-flash")
    assert [step[0] for step in sent.steps[3:]] == ["result", "result", "user", "media"]
    assert len(sent.json["contents"]) == 4


def test_a_text_only_model_gets_a_note_in_place_of_an_image():
    sent = send(MESSAGES, CHAT, image_result(MESSAGES), "deepseek-v4-pro", "deepseek")
    assert "image left out" in sent.only("result")[0][1]
    assert (sent.only("media"), sent.dropped) == ([], ["image"])


@pytest.mark.parametrize("model", ["deepseek-flash", "deepseek-v4-flash"])
def test_deepseek_flash_takes_images(model):
    assert send(MESSAGES, CHAT, image_result(MESSAGES), model, "deepseek").only("media") == [(PNG,)]


def test_media_that_the_model_cannot_take_is_refused_only_in_the_newest_question():
    question, blind = {"role": "user", "content": [IMAGE]}, {"flags": {"inputs": [], "late_system": True}}
    assert "cannot take image" in refusal(MESSAGES, CHAT, write(MESSAGES, question, System("Note.")), **blind)
    assert send(MESSAGES, CHAT, write(MESSAGES, question, Said("A cat."), User("So?")), **blind).dropped == ["image"]


@each_translation
def test_an_unanswered_call_gets_a_placeholder_and_a_stray_result_becomes_text(client, upstream):
    turns = Answered(("x", "stray")), Asked(("y", "read")), User("Stop."), *loop(["z"])[1:]
    assert send(client, upstream, write(client, *turns, tools=["read"])).steps[1:] == [
        ("user", "stray"),
        ("call", "y", "read", {}),
        ("result", "y", NO_RESULT),
        ("user", "Stop."),
        ("call", "z", "read", {"n": "z"}),
        ("result", "z", "of z"),
    ]


@each_translation
def test_parallel_calls_share_a_turn_and_results_follow_in_call_order(client, upstream):
    turns = User("Go"), Asked(("a", "read")), Asked(("b", "read")), Answered(("b", "B")), Answered(("a", "A"))
    sent = send(client, upstream, write(client, *turns, tools=["read"]))
    assert sent.only("result") == [("a", "A"), ("b", "B")]
    assert len(sent.json[HISTORY[upstream]]) == {CHAT: 4, RESPONSES: 5, MESSAGES: 3, GEMINI: 3}[upstream]


@pytest.mark.parametrize("upstream", but(GEMINI))
def test_gemini_calls_without_ids_pair_by_name_and_order(upstream):
    calls = [("", "read", {"n": "1"}), ("", "list", {"n": "2"}), ("", "read", {"n": "3"})]
    step = Asked(*calls), Answered(("", "of 2"), name="list"), Answered(("", "of 1"), ("", "of 3"))
    first, second = (send(GEMINI, upstream, write(GEMINI, User("Go"), *step * n)) for n in (1, 2))
    assert_results_follow_calls(second, "123123")
    assert_extends(first, second)


@pytest.mark.parametrize("upstream", but(GEMINI))
def test_given_ids_decide_which_call_a_result_answers(upstream):
    turns = *loop("ab")[:2], Answered(("b", "of b"), ("a", "of a"))
    assert_results_follow_calls(send(GEMINI, upstream, write(GEMINI, *turns)), "ab")


@each_translation
def test_blank_text_and_empty_turns_are_not_sent(client, upstream):
    turns = User(""), Said("Well?"), User("Go"), Said(" \n"), Asked(("a", "read")), Answered(("a", "")), Said("")
    sent = send(client, upstream, write(client, *turns, system=" "))
    assert (sent.only("assistant"), sent.only("system"), len(sent.only("call"))) == ([("Well?",)], [], 1)


def test_a_passthrough_removes_the_blank_text_that_another_model_left():
    body = write(MESSAGES, *loop("a"))
    body["messages"][1]["content"].insert(0, {"type": "text", "text": "\n\n"})
    assert [block["type"] for block in send(MESSAGES, MESSAGES, body).json["messages"][1]["content"]] == ["tool_use"]


@pytest.mark.parametrize("client", but(GEMINI))
@each_upstream
@pytest.mark.parametrize("tools", [{}, {"tools": []}])
def test_without_tools_there_is_no_tool_choice(client, upstream, tools):
    body = write(client) | tools | {"tool_choice": {"type": "auto"} if client == MESSAGES else "auto"}
    assert not send(client, upstream, body).json.keys() & {"tools", "tool_choice", "toolConfig"}


@each_translation
def test_leading_instructions_lead_and_a_later_one_stays_in_place(client, upstream):
    turns = System("Two."), User("Go"), Said("Done."), User("More"), System("900 tokens left")
    assert send(client, upstream, write(client, *turns, system="One.")).steps == [
        ("system", "One."),
        ("system", "Two."),
        ("user", "Go"),
        ("assistant", "Done."),
        ("user", "More"),
        ("system" if upstream == RESPONSES else "user", "900 tokens left"),
    ]


@each_client
@pytest.mark.parametrize("upstream", [CHAT, MESSAGES])
@pytest.mark.parametrize("takes_it", [False, True])
def test_a_later_instruction_has_the_system_role_only_where_that_is_taken(client, upstream, takes_it):
    sent = send(client, upstream, write(client, User("Go"), System("Hurry.")), flags={"late_system": takes_it})
    assert sent.steps == [("user", "Go"), ("system" if takes_it else "user", "Hurry.")]


def test_an_instruction_between_a_call_and_its_result_follows_the_result():
    go, call, result = loop("a")
    sent = send(CHAT, RESPONSES, write(CHAT, go, call, System("Hurry."), result))
    assert [step[0] for step in sent.steps] == ["user", "call", "result", "system"]


@pytest.mark.parametrize("client", [CHAT, RESPONSES])
def test_a_vendor_without_the_developer_role_never_gets_it(client):
    sent = send(client, CHAT, write(client, {"role": "developer", "content": "Rules."}, User("Go")))
    assert sent.json["messages"][0] == {"role": "system", "content": "Rules."}


@each_client
def test_only_the_first_foreign_call_of_a_step_gets_the_placeholder_signature(client):
    parts = send(client, GEMINI, write(client, *loop("ab"))).json["contents"][1]["parts"]
    assert [part.get("thoughtSignature") for part in parts] == ["skip_thought_signature_validator", None]


@each_upstream
def test_thinking_without_a_signature_is_removed_and_the_rest_stays(upstream):
    body = write(MESSAGES, *loop("a"))
    body["messages"][1]["content"].insert(0, {"type": "thinking", "thinking": "Unsigned.", "signature": ""})
    sent = send(MESSAGES, upstream, body, "gpt-4.1" if upstream == CHAT else None)
    assert (b"Unsigned" in sent.body, sent.dropped) == (False, ["reasoning from another model"])
    assert_results_follow_calls(sent, "a")


def test_reasoning_without_content_is_removed_with_the_ids_tied_to_it():
    go, call, result = write(RESPONSES, *loop("a"))["input"]
    body = {"input": [go, {"type": "reasoning", "id": "rs_1", "summary": []}, call | {"id": "fc_1"}, result]}
    assert send(RESPONSES, RESPONSES, body).json["input"] == [go, call, result]


@each_client
def test_a_vendor_that_demands_reasoning_gets_a_placeholder_where_it_is_gone(client):
    sent = send(client, CHAT, write(client, *loop("a"), tools=["read"]), "kimi-k2.6")
    assert sent.json["messages"][1]["reasoning_content"] == " "


@each_pair
def test_each_turn_repeats_the_bytes_of_the_last(client, upstream):
    growth = [
        [User("Go")] + ([] if client == upstream == GEMINI else [System("900 left")]),
        loop(ODD_IDS)[1:],
        loop(ODD_IDS[:1])[1:],
        [Said("Done. "), User("More")],
    ]
    bodies = (write(client, *chain(*growth[:n]), system="Rules.", tools=["read", "9.x"]) for n in range(1, 5))
    sent = [send(client, upstream, body) for body in bodies]
    for earlier, later in pairwise(sent):
        assert_extends(earlier, later)


@each_upstream
@pytest.mark.parametrize("as_one_string", [False, True])
def test_claude_codes_attribution_line_is_kept_from_other_vendors(upstream, as_one_string):
    lines = ["x-anthropic-billing-header: cc_version=2; cch=11111;", "Rules."]
    system = "\n".join(lines) if as_one_string else [{"type": "text", "text": line} for line in lines]
    body = write(MESSAGES, system=system)
    assert send(MESSAGES, upstream, body, "glm-5.1" if upstream == MESSAGES else None).only("system") == [("Rules.",)]
    assert send(MESSAGES, MESSAGES, body).json["system"] == system


def marked(text, **mark):
    return {"type": "text", "text": text, "cache_control": {"type": "ephemeral", **mark}}


@pytest.mark.parametrize("client", [CHAT, MESSAGES])
@pytest.mark.parametrize("to", [(MESSAGES,), (CHAT, "anthropic/claude-sonnet-5", "openrouter")])
def test_given_cache_breakpoints_stay_where_they_are(client, to):
    turns = {"role": "user", "content": [marked("Go")]}, Said("Done."), User("More")
    body = write(client, *turns, system=[marked("Rules.", ttl="1h")])
    sent = send(client, to[0], body, *to[1:], overlook=["fields"] if to[0] == CHAT else [])
    contents = [sent.json.get("system"), *(message["content"] for message in sent.json["messages"])]
    assert list(filter(None, contents))[:2] == [[marked("Rules.", ttl="1h")], [marked("Go")]]
    assert sent.body.count(b"cache_control") == 2


@pytest.mark.parametrize("client", but(MESSAGES))
def test_claude_gets_cache_breakpoints_when_the_client_sets_none(client):
    body = write(client, User("Go"), Said("Done."), User("More"), system="Rules.")
    sent = send(client, MESSAGES, body).json
    assert (sent["system"], sent["messages"][-1]["content"]) == ([marked("Rules.")], [marked("More")])
    assert b"cache_control" not in send(client, MESSAGES, body, flags={"auto_cache": False}).body
    routed = send(client, CHAT, body, "anthropic/claude-sonnet-5", "openrouter", overlook=["fields"]).json["messages"]
    assert (routed[0]["content"], routed[-1]["content"]) == ([marked("Rules.")], [marked("More")])


def test_only_the_last_four_cache_breakpoints_are_kept():
    sent = send(CHAT, MESSAGES, write(CHAT, {"role": "user", "content": [marked(str(n)) for n in range(6)]}))
    assert ["cache_control" in block for block in sent.json["messages"][0]["content"]] == [False] * 2 + [True] * 4
    assert sent.dropped == ["cache_control"]


@pytest.mark.parametrize("client", [CHAT, MESSAGES])
@each_upstream
def test_a_vendor_that_refuses_cache_control_gets_none(client, upstream):
    body = write(client, {"role": "user", "content": [marked("Go")]}, system=[marked("Rules.")], tools=["read"])
    body["tools"][0]["cache_control"] = {"type": "ephemeral"}
    sent = send(client, upstream, body, flags={"cache_marks": False})
    assert b"cache_control" not in sent.body
    assert sent.dropped == ["cache_control"]
