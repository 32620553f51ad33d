"""Clients of the gateway. Tests usually reach them through a Route, which fills in the address, key and model.

The official SDKs, behind one interface. A conversation echoes each reply as that SDK's users do:

    talk = route.conversation(CHAT, system="Be brief.", tools=[WEATHER], stream=True, temperature=0)
    result = talk.say("Weather in Oslo?")       further keywords, here or above, go to the SDK as they are
    result = talk.answer("-3 C")                one result for each call of the last reply
    talk.model = other.model                    talk.history is the SDK's own list, and talk.sdk its client

A failure raises, unless `check=False` is given: then it is in `result.error`, beside whatever arrived before it.

Plain HTTP, for bodies and replies that an SDK would tidy up:

    response = route.post(MESSAGES, {"messages": [...]}, stream=True)   these fields laid over hello(MESSAGES)
    [event.name for event in events(response)]
"""

import json
import re
import ssl
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anthropic
import httpx2
import openai
import requests
from google import genai
from openai.lib.streaming.chat import ChatCompletionStreamState

from .script import CHAT, GEMINI, MESSAGES, RESPONSES, Call, Usage

TIMEOUT = 60
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
STOPS = {
    **dict.fromkeys(["stop", "completed", "end_turn", "stop_sequence", "STOP"], "end"),
    **dict.fromkeys(["tool_calls", "tool_use"], "tool"),
    **dict.fromkeys(["length", "max_output_tokens", "max_tokens", "MAX_TOKENS"], "length"),
    **dict.fromkeys(["content_filter", "refusal", "SAFETY"], "refusal"),
}


class Tool(NamedTuple):
    name: str
    parameters: dict
    description: str = "A tool."


WEATHER = Tool("weather", {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]})


@dataclass
class Result:
    text: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)  # arguments that are not JSON stay a str
    usage: Usage | None = None
    stop: str | None = None  # as in Turn; None if the reply had no end
    model: str | None = None
    error: str | None = None
    code: Any = None  # the error's, where the SDK has one
    status: int | None = None
    headers: Any = None
    native: Any = None  # the SDK's own object; for Gemini, the list of chunks


class StreamFailed(Exception):
    """A Responses stream reported a failure, on which the SDK does not raise."""


class Conversation:
    def __init__(self, format, url, key, model, *, system=None, tools=(), stream=False, check=True, **options):
        transport = options.pop("transport", None)
        self.format, self.model, self.system, self.tools = format, model, system, tools
        self.stream, self.check, self.options = stream, check, options
        self.history, self.last = [], None
        # Loopback needs no certificates, which are slow to load, and idle connections would delay a shutdown.
        http = httpx2.Client(
            verify=_NO_TLS,
            transport=transport,
            trust_env=False,
            timeout=TIMEOUT,
            limits=httpx2.Limits(max_keepalive_connections=0),
            event_hooks={"response": [self._note]},
        )
        if format == GEMINI:
            settings = {"base_url": url, "httpx_client": http, "client_args": {"verify": _NO_TLS}}
            settings["async_client_args"] = {"verify": _NO_TLS, "ssl": _NO_TLS}
            self.sdk = genai.Client(api_key=key, vertexai=False, http_options=settings)
        elif format == MESSAGES:
            self.sdk = anthropic.Anthropic(base_url=url, api_key=key, http_client=http, max_retries=0, timeout=TIMEOUT)
        else:
            self.sdk = openai.OpenAI(base_url=url + "/v1", api_key=key, http_client=http, max_retries=0)

    def say(self, text, **options):
        content = {"parts": [{"text": text}]} if self.format == GEMINI else {"content": text}
        self.history.append({"role": "user", **content})
        return self.send(**options)

    def answer(self, *outputs, **options):
        pairs = list(zip(self.last.calls, outputs, strict=True))
        if self.format == CHAT:
            self.history += [{"role": "tool", "tool_call_id": call.id, "content": out} for call, out in pairs]
        elif self.format == RESPONSES:
            self.history += [{"type": "function_call_output", "call_id": call.id, "output": out} for call, out in pairs]
        elif self.format == MESSAGES:
            blocks = [{"type": "tool_result", "tool_use_id": call.id, "content": out} for call, out in pairs]
            self.history.append({"role": "user", "content": blocks})
        else:
            answers = [{"id": call.id, "name": call.name, "response": {"output": out}} for call, out in pairs]
            self.history.append({"role": "user", "parts": [{"function_response": one} for one in answers]})
        return self.send(**options)

    def send(self, **options):
        """Sends the history as it stands."""
        exchange = {CHAT: _chat, RESPONSES: _responses, MESSAGES: _messages, GEMINI: _gemini}[self.format]
        result = self.last = Result()
        try:
            self.history += exchange(self, result, {**self.options, **options})
        except (openai.APIError, anthropic.APIError, genai.errors.APIError, httpx2.HTTPError, StreamFailed) as error:
            if self.check:
                raise
            result.error, result.code = str(error), getattr(error, "code", None)
        result.stop = STOPS.get(result.stop, result.stop)
        if result.stop == "end" and result.calls and self.format in (RESPONSES, GEMINI):
            result.stop = "tool"  # these two formats have no word for it
        return result

    def _note(self, response):
        if self.last:
            self.last.status, self.last.headers = response.status_code, response.headers


def _call(name, arguments, id):
    try:
        return Call(name, json.loads(arguments), id)
    except ValueError:
        return Call(name, arguments, id)


def _openai_usage(prompt, output, prompt_details, output_details):
    read, write = (getattr(prompt_details, name, 0) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Usage(prompt - read - write, output, read, write, getattr(output_details, "reasoning_tokens", 0) or 0)


def _chat(talk, result, options):
    system = [{"role": "system", "content": talk.system}] if talk.system else []
    tools = {"tools": [{"type": "function", "function": tool._asdict()} for tool in talk.tools]} if talk.tools else {}
    request = {"model": talk.model, "messages": system + talk.history, **tools, **options}
    if talk.stream:
        state = ChatCompletionStreamState()
        for chunk in talk.sdk.chat.completions.create(
            **{"stream_options": {"include_usage": True}, **request}, stream=True
        ):
            state.handle_chunk(chunk)
            result.text += "".join(choice.delta.content or "" for choice in chunk.choices)
        reply = state.current_completion_snapshot
    else:
        reply = talk.sdk.chat.completions.create(**request)
    message = reply.choices[0].message
    result.native, result.model, result.stop = reply, reply.model, reply.choices[0].finish_reason
    result.text, result.reasoning = message.content or "", getattr(message, "reasoning_content", None) or ""
    result.calls = [_call(call.function.name, call.function.arguments, call.id) for call in message.tool_calls or []]
    if used := reply.usage:
        details = used.prompt_tokens_details, used.completion_tokens_details
        result.usage = _openai_usage(used.prompt_tokens, used.completion_tokens, *details)
    # Standard fields only, like most Chat clients.
    calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.function.name, "arguments": call.function.arguments},
        }
        for call in message.tool_calls or []
    ]
    return [{"role": "assistant", "content": message.content, **({"tool_calls": calls} if calls else {})}]


def _responses(talk, result, options):
    request = {"model": talk.model, "input": talk.history, "store": False}
    request |= {"instructions": talk.system} if talk.system else {}
    request |= (
        {"tools": [{"type": "function", "strict": False, **tool._asdict()} for tool in talk.tools]}
        if talk.tools
        else {}
    )
    if talk.stream:
        reply = None
        with talk.sdk.responses.stream(**{**request, **options}) as stream:
            for event in stream:
                if event.type == "response.output_text.delta":
                    result.text += event.delta
                elif event.type in ("response.completed", "response.incomplete", "response.failed"):
                    reply = event.response
        if reply is None:
            return []
    else:
        reply = talk.sdk.responses.create(**{**request, **options})
    if reply.error:
        raise StreamFailed(f"{reply.error.code}: {reply.error.message}")
    assert not talk.stream or result.text == reply.output_text, "the deltas and the final response disagree"
    result.native, result.model, result.text = reply, reply.model, reply.output_text
    result.stop = reply.incomplete_details.reason if reply.status == "incomplete" else reply.status
    for item in reply.output:
        if item.type == "reasoning":
            result.reasoning += "".join(part.text for part in item.summary or item.content or [])
        elif item.type == "function_call":
            result.calls.append(_call(item.name, item.arguments, item.call_id))
    if used := reply.usage:
        details = used.input_tokens_details, used.output_tokens_details
        result.usage = _openai_usage(used.input_tokens, used.output_tokens, *details)
    added = {"parsed_arguments": True, "content": {"__all__": {"parsed"}}}  # by the accumulator
    return [item.model_dump(exclude_none=True, by_alias=True, exclude=added, warnings=False) for item in reply.output]


def _messages(talk, result, options):
    request = {"model": talk.model, "messages": talk.history, "max_tokens": 4096}
    request |= {"system": talk.system} if talk.system else {}
    tools = [
        {"name": tool.name, "description": tool.description, "input_schema": tool.parameters} for tool in talk.tools
    ]
    request |= {**({"tools": tools} if tools else {}), **options}
    if talk.stream:
        with talk.sdk.messages.stream(**request) as stream:
            for text in stream.text_stream:
                result.text += text
            reply = stream.get_final_message()
    else:
        reply = talk.sdk.messages.create(**request)
    result.native, result.model, result.stop = reply, reply.model, reply.stop_reason
    result.text = "".join(block.text for block in reply.content if block.type == "text")
    result.reasoning = "".join(block.thinking for block in reply.content if block.type == "thinking")
    result.calls = [Call(block.name, block.input, block.id) for block in reply.content if block.type == "tool_use"]
    if used := reply.usage:
        cache = used.cache_read_input_tokens or 0, used.cache_creation_input_tokens or 0
        thinking = getattr(used.output_tokens_details, "thinking_tokens", 0)
        result.usage = Usage(used.input_tokens, used.output_tokens, *cache, thinking)
    return [{"role": "assistant", "content": reply.content}]


def _gemini(talk, result, options):
    config = {"system_instruction": talk.system, "automatic_function_calling": {"disable": True}}
    if talk.tools:
        functions = [
            {"name": t.name, "description": t.description, "parameters_json_schema": t.parameters} for t in talk.tools
        ]
        config["tools"] = [{"function_declarations": functions}]
    request = {"model": talk.model, "contents": talk.history, "config": {**config, **options}}
    models, echo, result.native = talk.sdk.models, [], []
    for chunk in models.generate_content_stream(**request) if talk.stream else [models.generate_content(**request)]:
        result.native.append(chunk)
        result.model = chunk.model_version or result.model
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            result.stop = "refusal"
        if used := chunk.usage_metadata:
            cached, thoughts = used.cached_content_token_count or 0, used.thoughts_token_count or 0
            prompt = (used.prompt_token_count or 0) + (used.tool_use_prompt_token_count or 0)
            result.usage = Usage(prompt - cached, (used.candidates_token_count or 0) + thoughts, cached, 0, thoughts)
        for candidate in (chunk.candidates or [])[:1]:
            result.stop = candidate.finish_reason.value if candidate.finish_reason else result.stop
            parts = (candidate.content and candidate.content.parts) or []
            echo += [candidate.content] if parts else []  # like the SDK's chats: each chunk is a turn of its own
            for part in parts:
                if call := part.function_call:
                    result.calls.append(Call(call.name, call.args or {}, call.id))
                elif part.thought:
                    result.reasoning += part.text or ""
                else:
                    result.text += part.text or ""
    return echo


def hello(format):
    """The smallest body of this format, without its model."""
    question = [{"role": "user", "content": "Hi"}]
    return {
        CHAT: {"messages": question},
        RESPONSES: {"input": question},
        MESSAGES: {"messages": question, "max_tokens": 4096},
        GEMINI: {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
    }[format]


def post(format, url, key, model, body=None, *, stream=False, headers=None):
    """Posts hello(format) with the fields of `body` laid over it, or `body` itself if it is bytes.

    With `stream`, this returns at the headers, and closing the response hangs up.
    """
    method = "streamGenerateContent?alt=sse" if stream else "generateContent"
    path, sign_in = {
        CHAT: ("/v1/chat/completions", {"Authorization": f"Bearer {key}"}),
        RESPONSES: ("/v1/responses", {"Authorization": f"Bearer {key}"}),
        MESSAGES: ("/v1/messages", {"x-api-key": key, "anthropic-version": "2023-06-01"}),
        GEMINI: (f"/v1beta/models/{model}:{method}", {"x-goog-api-key": key}),
    }[format]
    if not isinstance(body, bytes):
        named = {} if format == GEMINI else {"model": model, "stream": stream}
        body = json.dumps({**hello(format), **named, **(body or {})})
    headers = {"Content-Type": "application/json", **sign_in, **(headers or {})}
    return requests.post(url + path, data=body, headers=headers, stream=stream, timeout=TIMEOUT)


class Event(NamedTuple):
    name: str | None  # ":" for a comment
    data: Any  # parsed, if it is JSON


def events(response):
    """Yields a response's server-sent events as they arrive. An aborted connection raises ChunkedEncodingError."""
    pending = b""
    for chunk in response.iter_content(None):
        *frames, pending = re.split(rb"\r?\n\r?\n", pending + chunk)
        for frame in frames:
            lines = [line.decode().partition(":") for line in frame.splitlines() if line]
            yield from (Event(":", value.strip()) for name, _, value in lines if not name)
            if data := "\n".join(value.removeprefix(" ") for name, _, value in lines if name == "data"):
                event = next((value.strip() for name, _, value in lines if name == "event"), None)
                yield Event(event, data if data == "[DONE]" else json.loads(data))
    assert not pending.strip(), f"the stream ends inside an event: {pending[:200]}"
