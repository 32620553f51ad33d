"""The package's entry points: parse a client's request, and prepare it for one upstream."""

from collections.abc import Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from gateway.protocol import (
    anthropic,
    chat,
    converse,
    cursor,
    extras,
    fit,
    gemini,
    hints,
    history,
    media_types,
    paid_features,
    reasoning_state,
    responses,
    schema_dialects,
    wire,
)
from gateway.protocol.codec import Codec, Dropped, Memory, Reader
from gateway.protocol.destination import Destination
from gateway.protocol.errors import GatewayError, invalid
from gateway.protocol.json_answer import JsonAnswer
from gateway.protocol.names import ClientCalls, ToolNames
from gateway.protocol.rewriting import Rewriter, StopStrings, ThinkTags
from gateway.protocol.tool_calls import ToolCalls
from gateway.protocol.types import ANTHROPIC, CHAT, CONVERSE, GEMINI, RESPONSES, Call, Message, Reasoning, Request, Text
from gateway.protocol.wire import Json

CODECS: dict[str, Codec] = {
    CHAT: chat.CODEC,
    RESPONSES: responses.CODEC,
    ANTHROPIC: anthropic.CODEC,
    GEMINI: gemini.CODEC,
    CONVERSE: converse.CODEC,
}


class PreparedRequest(Struct, frozen=True):
    """The body to send upstream, the reader for its reply, and the names of what was left out."""

    body: Json
    reader: Reader
    passthrough: bool
    dropped: Dropped
    unpriced: tuple[str, ...] = ()  # the units for whose want of a price something was left out
    rewriters: tuple[Rewriter, ...] = ()  # for the reply's events
    hints: frozenset[str] = frozenset()  # those in the body, without which it could be sent again


def load(raw: bytes) -> Json:
    """Parse a request body as a JSON object, or raise a 400."""
    try:
        body = wire.loads(raw)
    except ValueError as cause:
        raise GatewayError(400, f"The request body is not usable JSON: {cause}") from None
    if not isinstance(body, dict):
        raise GatewayError(400, "The request body must be a JSON object.")
    return body


def parse(wire_format: str, body: Json) -> Request:
    """Validate a client's body and decode it into the neutral form."""
    request = cursor.decode(body) if wire_format == CHAT and cursor.departs(body) else CODECS[wire_format].decode(body)
    found = tuple(extra for extra, _ in extras.find(wire_format, body))
    if not found:
        return request
    tier = next((extra.unit.removeprefix("tier.") for extra in found if extra.unit.startswith("tier.")), request.tier)
    return replace(request, extras=found, tier=tier)


def is_passthrough(request: Request, upstream_format: str) -> bool:
    """Whether the client's own body can go to an upstream of this format, with no translation."""
    return request.relayable and request.format == upstream_format


def remembered_by(request: Request, upstream_format: str) -> list[str]:
    """The keys that the caller must look up in its store of reasoning state, to make the `memory` for `prepare`."""
    if CODECS[request.format].carries_state and is_passthrough(request, upstream_format):
        return list(request.signatures)
    return (
        [call.id for turn in _turns(request) if (call := _call_without_state(turn))] if _needs_memory(request) else []
    )


def opening(request: Request) -> str:
    """Identify a conversation by a digest of its first user messages, which is the same on all of its turns."""
    texts: list[str] = []
    for message in request.messages:
        if message.role == "assistant":
            break
        if message.role == "user":
            texts += [part.text for part in message.parts if isinstance(part, Text)]
    return wire.digest("\n".join(texts))


def prepare(
    request: Request, body: Json, to: Destination, memory: Memory, salt: str, *, aside: bool = False
) -> PreparedRequest:
    """Build the upstream's body for one attempt, by passthrough or by translation.

    `body` is the client's own, which a passthrough changes in place. `salt` makes new call ids unique. `aside` means
    that the gateway itself added the last message, to ask about the conversation before it.
    """
    codec, client = CODECS[to.format], CODECS[request.format]
    passthrough = is_passthrough(request, to.format)
    dropped: Dropped = {}
    to = hints.with_substitutes(to)
    if passthrough:
        names = ToolNames((tool for tool in request.tools if not tool.namespace), codec.tool_names)
        fitted = fit.fit_request(request, to, codec, dropped, passthrough=True)
        screened = paid_features.screen(request, fitted, body, to, dropped)
        codec.patch(body, request, fitted, to, memory, dropped)
        media_types.correct(body, request)
    else:
        refuse_untranslatable(request, to)
        dropped = dict.fromkeys(request.dropped)
        names = ToolNames(request.tools)
        whole = _with_reasoning_state(request, memory) if memory else request
        repaired = history.repair(whole, to, codec, names, dropped, aside=aside)
        fitted = fit.fit_request(repaired, to, codec, dropped, passthrough=False)
        screened = paid_features.screen(request, fitted, None, to, dropped)
        body = codec.encode(fitted, to, dropped)
    schema_dialects.fit(codec.schema_slots(body), schema_dialects.DIALECTS[to.profile.schemas], dropped)
    sent_hints = hints.remove(body, to, dropped).union(hints.replaceable(body, fitted, to)) - to.refused_hints
    paid_features.set_default_tier(body, to)
    used_ids = (part.id for message in request.messages for part in message.parts if type(part) is Call)
    calls = ClientCalls(names.tools, used_ids, client.client_ids, salt)
    reader = codec.reader(to.issuer, calls)
    image = paid_features.image_unit(fitted, to)
    reader.tool_calls = ToolCalls(screened.sent, search_per_prompt=to.profile.search_per_prompt, image=image)
    reader.client_media = client.reply_media
    reader.has_one_answer = request.choices == 1
    rewriters = _rewriters(request, fitted, to, passthrough)
    if passthrough and rewriters:  # the reply is written anew from its events, which hold no probabilities
        dropped.update((name, None) for name in request.dropped if "logprobs" in name.lower())
    return PreparedRequest(body, reader, passthrough, dropped, screened.unpriced, rewriters, sent_hints)


def _rewriters(asked: Request, fitted: Request, to: Destination, passthrough: bool) -> tuple[Rewriter, ...]:
    """The rewriters that do to the reply what the upstream could not be asked to do."""
    needed: list[Rewriter] = []
    if asked.output != fitted.output and asked.choices == 1:
        needed.append(JsonAnswer(fitted.answer_tool))
    if fitted.own_stops:
        needed.append(StopStrings(fitted.own_stops))
    if to.profile.think_tags and (needed or not passthrough):
        needed.insert(0, ThinkTags(to.issuer))
    return tuple(needed)


def refuse_untranslatable(request: Request, to: Destination) -> None:
    """Raise the 400 for a request whose meaning only its own format can carry."""
    for param, what in request.blockers:
        raise invalid(param, f"{what} cannot be translated for {to.shown_model}, which speaks {to.format}")
    if set(request.modalities) - {"text", *CODECS[to.format].modalities}:
        param = CODECS[request.format].modalities_param
        raise invalid(
            param, f"output other than text cannot be translated for {to.shown_model}, which speaks {to.format}"
        )
    if request.choices > 1:
        param = CODECS[request.format].choices_param
        raise invalid(
            param, f"more than one answer cannot be translated for {to.shown_model}, which speaks {to.format}"
        )
    if request.limit == 0:
        raise invalid("max_tokens", f"must be at least 1 for {to.shown_model}")


def _needs_memory(request: Request) -> bool:
    return request.may_lose_state or not CODECS[request.format].carries_state


def _with_reasoning_state(request: Request, memory: Memory) -> Request:
    messages = []
    for turn in _turns(request):
        call = _call_without_state(turn)
        layout = memory.get(call.id) if call else None
        messages.append(Message(turn.role, reasoning_state.restore(layout, turn.parts)) if layout else turn)
    return replace(request, messages=tuple(messages))


def _turns(request: Request) -> Iterator[Message]:
    """The messages, with the items that make up one reply of a Responses model joined."""
    for role, run in groupby(request.messages, lambda message: message.role):
        if role == "assistant" and request.format == RESPONSES:
            yield Message(role, tuple(part for message in run for part in message.parts))
        else:
            yield from run


def _call_without_state(turn: Message) -> Call | None:
    """The first call of an assistant's turn that has come back with no reasoning state."""
    if turn.role != "assistant" or any(type(part) is Reasoning and part.seal for part in turn.parts):
        return None
    return next((part for part in turn.parts if type(part) is Call), None)
