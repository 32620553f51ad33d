"""Gets a JSON answer from a model that cannot be given the schema. `json_answer.py` reads the reply.

The substitute is JSON mode with the schema in the instructions, or else a tool whose arguments are the answer, or else
the instructions alone. The choice depends on the request's settings and never on its history.
"""

from msgspec.structs import replace

from gateway.protocol import schema, schema_dialects, wire
from gateway.protocol.codec import Dropped
from gateway.protocol.profiles import Profile
from gateway.protocol.schema_dialects import DIALECTS
from gateway.protocol.types import Output, Request, Text, Tool, ToolChoice

_JSON_ONLY = "Answer with one JSON object and nothing else."
_WITH_SCHEMA = "Give your final answer as JSON that follows this JSON Schema, with no other text and no code fence."
_BY_TOOL = "Give your final answer by calling the tool {}, and in no other way."
_ANSWER_TOOL = "final_answer"


def fit(request: Request, profile: Profile, dropped: Dropped, *, may_force: bool) -> Request:
    """Replace an output format that the model does not take. `may_force` says whether a tool call can be forced now."""
    output = request.output
    is_possible = profile.json_with_tools or not (request.tools or request.search)
    if output is None or (is_possible and _takes(output, profile)):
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


def _takes(output: Output, profile: Profile) -> bool:
    if output.schema is None:
        return profile.json_mode
    return profile.output_schema and schema_dialects.can_compile(output.schema, DIALECTS[profile.schemas])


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
