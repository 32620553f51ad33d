"""Gets a JSON answer from a model that cannot be given the schema, and returns it as an ordinary answer.

The substitute is JSON mode with the schema in the instructions, or else a tool whose arguments are the answer, or else
the instructions alone. The choice depends on the request's settings and never on its history.
"""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from gateway.protocol import schema, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.profiles import Profile
from gateway.protocol.rewriting import OpenBlock, Rewriter
from gateway.protocol.types import Call, Delta, End, Event, Finish, Output, Request, Start, Text, Tool, ToolChoice

_JSON_ONLY = "Answer with one JSON object and nothing else."
_WITH_SCHEMA = "Give your final answer as JSON that follows this JSON Schema, with no other text and no code fence."
_BY_TOOL = "Give your final answer by calling the tool {}, and in no other way."
_ANSWER_TOOL = "final_answer"
_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL | re.IGNORECASE)


def fit(request: Request, profile: Profile, dropped: Dropped, *, may_force: bool) -> Request:
    """Replace an output format that the model does not take. `may_force` says whether a tool call can be forced now."""
    output = request.output
    is_possible = profile.json_with_tools or not (request.tools or request.search)
    if output is None or (is_possible and (profile.json_mode if output.schema is None else profile.output_schema)):
        return request
    request = replace(request, output=None)
    if output.schema is None:
        dropped["json_object (sent as an instruction)"] = None
        return _instructed(request, _JSON_ONLY)
    is_object = schema.object_root(output.schema)["properties"] or output.schema.get("type") == "object"
    if is_object and is_possible and profile.json_mode:
        dropped["json_schema (sent as JSON mode)"] = None
        request = replace(request, output=Output())
    elif schema.has_object_root(output.schema) and request.choices == 1 and _leaves_choice(request):
        dropped["json_schema (sent as a tool)"] = None
        return _with_answer_tool(request, output, may_force and not request.search)
    else:
        dropped["json_schema (sent as an instruction)"] = None
    return _instructed(
        request, "\n".join(filter(None, (_WITH_SCHEMA, output.description, wire.to_text(output.schema))))
    )


def _leaves_choice(request: Request) -> bool:
    """Whether the model would be free to call one more tool."""
    return not request.tools or request.tool_choice in (None, ToolChoice("auto"))


def _with_answer_tool(request: Request, output: Output, may_force: bool) -> Request:
    name, taken = _ANSWER_TOOL, {tool.name for tool in request.tools}
    while name in taken:
        name = f"{_ANSWER_TOOL}_{wire.digest(name)[:8]}"
    choice = ToolChoice("required", () if request.tools else (name,)) if may_force else None
    tool = Tool(name, output.description or "Gives the final answer.", output.schema)
    request = replace(request, tools=(*request.tools, tool), tool_choice=choice, answer_tool=name)
    return _instructed(request, _BY_TOOL.format(name))


def _instructed(request: Request, instruction: str) -> Request:
    return replace(request, system=(*request.system, Text(instruction)))


class JsonAnswer(Rewriter):
    """Makes the answer tool's arguments the reply's text, and takes a code fence or a preamble off a written answer."""

    def __init__(self, tool: str) -> None:
        self._tool = tool
        self._answer = OpenBlock(Text(""))
        self._preamble: list[str] = []  # text that does not open as JSON, and may yet turn out to be the answer
        self._reading = ""  # what the open block is: "text" that is undecided, "answer", "preamble" or "surplus"
        self._has_answer = self._has_calls = False

    def rewrite(self, event: Event) -> Iterable[Event]:
        match event:
            case Delta(text) if self._reading:
                return self._read(text)
            case End() if self._reading:
                self._reading = ""
                return self._answer.end()
            case Start(Text(refusal=False)) if self._tool or not self._has_answer:
                self._reading = "surplus" if self._has_answer else "preamble" if self._preamble else "text"
                return ()
            case Start(Call(name=self._tool)):
                self._reading = "surplus" if self._has_answer or self._has_calls else "answer"
                self._has_answer, self._preamble = True, []
                return ()
            case Start(Call()):
                self._has_calls = True
                return [*self.flush(), event]
        return (event,)

    def flush(self) -> Iterable[Event]:
        text, self._preamble = "".join(self._preamble), []
        if not self._has_calls and (fenced := _FENCED.search(text)):
            text = fenced[1].strip()
        return self._answer.write(text) + self._answer.end()

    def finish(self, finish: Finish) -> Finish:
        return replace(finish, stop="stop") if finish.stop == "tool_calls" and not self._has_calls else finish

    def _read(self, text: str) -> list[Event]:
        if self._reading == "text" and (text := text.lstrip()):
            self._has_answer = text[0] in "{["
            self._reading = "answer" if self._has_answer else "preamble"
        if self._reading == "preamble":
            self._preamble.append(text)
        return self._answer.write(text) if self._reading == "answer" else []
