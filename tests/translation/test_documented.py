"""The tables of docs/translation.md say what the code does."""

import re

import pytest

from gateway.protocol.errors import GatewayError
from gateway.protocol.profiles import Profile
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, RESPONSES, ROOT

from .kit import User, send, write

PAGE = (ROOT / "docs/translation.md").read_text()
ROWS = {
    row[0]: row[1:] for row in re.findall(r"^\| (.+?)" + r" \| (kept|emulated|dropped|refused)" * 4, PAGE, re.MULTILINE)
}
LINK = "https://files.example/a"


def showing(format, part):
    return format, write(format, {"role": "user", "parts" if format == GEMINI else "content": [part]})


def asking(format, **fields):
    return format, write(format, User("Hi"), tools=["read"], **fields)


def offering(format, tool):
    _, body = asking(format)
    return format, body | {"tools": [*body["tools"], tool]}


def linked(mime):
    return showing(GEMINI, {"fileData": {"fileUri": LINK, "mimeType": mime}})


def inline(mime):
    return showing(GEMINI, {"inlineData": {"data": "QUJD", "mimeType": mime}})


# Each row: what shows upstream if it is kept, and two clients' requests, so that one is always a translation.
CASES = {
    "Image by URL": (LINK, linked("image/png"), showing(CHAT, {"type": "image_url", "image_url": {"url": LINK}})),
    "PDF by URL": (LINK, linked("application/pdf"), showing(RESPONSES, {"type": "input_file", "file_url": LINK})),
    "Audio": (
        "QUJD",
        inline("audio/wav"),
        showing(CHAT, {"type": "input_audio", "input_audio": {"data": "QUJD", "format": "wav"}}),
    ),
    "Video": (LINK, linked("video/mp4"), showing(CHAT, {"type": "video_url", "video_url": {"url": LINK}})),
    "Stop strings": ("HALT", asking(CHAT, stop="HALT"), asking(MESSAGES, stop_sequences=["HALT"])),
    "`top_k`": (":77", asking(MESSAGES, top_k=77), asking(GEMINI, topK=77)),
    "Seed": (":77", asking(CHAT, seed=77), asking(GEMINI, seed=77)),
    "Penalties": (":0.7", asking(CHAT, presence_penalty=0.7), asking(GEMINI, frequencyPenalty=0.7)),
    "One call at a time": ("parallel", *(asking(format, parallel_tool_calls=False) for format in (CHAT, RESPONSES))),
    "Strict tools": (
        '"strict":true',
        offering(MESSAGES, {"name": "f", "strict": True}),
        offering(RESPONSES, {"type": "function", "name": "f", "strict": True}),
    ),
    "Cache marks": (
        '"1h"',
        *(showing(f, {"type": "text", "text": "Hi", "cache_control": {"ttl": "1h"}}) for f in (CHAT, MESSAGES)),
    ),
    "`verbosity`": ("verbosity", asking(CHAT, verbosity="low"), asking(RESPONSES, text={"verbosity": "low"})),
    "Web search beside functions": (
        "earch",
        offering(RESPONSES, {"type": "web_search"}),
        offering(GEMINI, {"googleSearch": {}}),
    ),
    "Other vendor-run tools beside functions": (
        "code",
        offering(RESPONSES, {"type": "code_interpreter"}),
        offering(GEMINI, {"codeExecution": {}}),
    ),
    "Tools without a schema, such as Claude's `bash`": (
        "sh",
        offering(MESSAGES, {"type": "bash_20250124", "name": "bash"}),
        offering(RESPONSES, {"type": "local_shell"}),
    ),
    "Several answers (`n`)": (":2", asking(CHAT, n=2), asking(GEMINI, candidateCount=2)),
    "Image output": ("image", asking(CHAT, modalities=["image"]), asking(GEMINI, responseModalities=["IMAGE"])),
    "Audio output": (
        "odalities",
        asking(CHAT, modalities=["audio"]),
        asking(GEMINI, responseModalities=["AUDIO"]),
    ),
    "Unknown field, `service_tier`, `safeguards`": (
        "flex",
        asking(CHAT, service_tier="flex"),
        asking(MESSAGES, safeguards=["flex"]),
    ),
    "Unknown kind of content": ("novelty", *(showing(format, {"type": "novelty"}) for format in (CHAT, MESSAGES))),
}


def outcome(client, upstream, body, trace):
    try:
        sent = send(
            client, upstream, body, "unheard-of", overlook=["fields"] if trace == "image" else ()
        )  # OpenRouter's
    except GatewayError:
        return "refused"
    if any("applied by the gateway" in name for name in sent.dropped):
        return "emulated"
    return {(True, False): "kept", (False, True): "dropped"}[
        trace.lower().encode() in sent.body.lower(), bool(sent.dropped)
    ]


@pytest.mark.parametrize("row", sorted({*ROWS, *CASES}))
def test_each_loss_is_as_the_table_says(row):
    trace, *requests = CASES[row]
    for upstream, documented in zip(FORMATS, ROWS[row], strict=True):
        found = {outcome(client, upstream, body, trace) for client, body in requests if client != upstream}
        assert found == {documented}, upstream


def test_every_profile_flag_is_explained():
    table = PAGE.partition("| Flag |")[2]
    names = [name for cell in re.findall(r"^\| (`.+?) \|", table, re.MULTILINE) for name in re.findall(r"\w+", cell)]
    assert sorted(names) == sorted(Profile.__struct_fields__)
