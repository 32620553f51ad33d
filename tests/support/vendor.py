"""A scripted vendor on a loopback socket. It speaks all four formats, chosen by path, and shares no gateway code.

    vendor.reply(Error(500), Turn("Hi"))            the next replies, in order; see `script`
    vendor.always(lambda request: Turn(request.key))    what follows them; at first, Turn("Hello.")
    vendor.requests, vendor.last                    what arrived
    vendor.last.hung_up.wait(5)                     did the gateway close the connection before the reply's end?

It refuses what a real vendor would (see `strict`), and the `vendor` fixture fails a test that leaves a refusal in
`vendor.refusals`. `vendor.overlook("lost-state")` turns rules off, and `vendor.overlook()` all of them.
A request to count tokens is answered with COUNTED; any other path takes a Raw reply from the script.
"""

import collections
import contextlib
import json
import re
import select
import socket
import threading
import time
import traceback
from dataclasses import dataclass, field
from email.message import Message
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from .render import render
from .script import ABORT, CHAT, END, FORMATS, GEMINI, MESSAGES, RESPONSES, STALL, Error, Pause, Raw, Turn
from .strict import Issued, problems

PATHS = {
    CHAT: r"/chat/completions$",
    RESPONSES: r"/responses$",
    MESSAGES: r"/messages$",
    GEMINI: r":(generateContent|streamGenerateContent)$",
}
COUNTED = 42  # the answer to any request to count tokens


@dataclass
class Request:
    method: str
    path: str  # with its query
    headers: Message  # names in any case
    body: bytes
    port: int  # the caller's, which tells connections apart
    hung_up: threading.Event = field(default_factory=threading.Event)

    @cached_property
    def json(self):
        return json.loads(self.body)

    @cached_property
    def format(self):
        return next((format for format, path in PATHS.items() if re.search(path, urlsplit(self.path).path)), None)

    @property
    def model(self):
        if self.format == GEMINI:
            return unquote(urlsplit(self.path).path.partition("/models/")[2].rpartition(":")[0])
        return self.json.get("model", "")

    @property
    def stream(self):
        return ":streamGenerateContent" in self.path or bool(self.json.get("stream"))

    @property
    def key(self):
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        return self.headers["x-api-key"] or self.headers["x-goog-api-key"] or bearer

    @cached_property
    def tools(self):
        """The declared tools by name, wherever the format keeps them. One from a namespace has that as a field."""
        pending = list(self.json.get("tools") or [])
        if isinstance(self.json.get("input"), list):
            pending += [tool for item in self.json["input"] for tool in item.get("tools", [])]
        found = {}
        for tool in pending:
            if tool.get("type") == "namespace":
                pending += [{**inner, "namespace": tool["name"]} for inner in tool["tools"]]
            elif inner := tool.get("functionDeclarations") or tool.get("function_declarations"):
                pending += inner
            elif "name" in (tool := tool.get("function", tool)):
                found[tool["name"]] = tool
        return found

    def frames(self, turn):
        """The events of this turn as bytes, for a Raw reply that leaves some out or puts others among them."""
        return render(turn, self).steps


class Vendor:
    def __init__(self, tls=None):
        """`tls` is a server's SSLContext."""
        self.requests, self.refusals = [], []
        self.issued = {format: Issued() for format in FORMATS}
        self._script, self._otherwise = collections.deque(), Turn("Hello.")
        self._strict, self._overlooked = True, set()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.vendor, self._server.connections = self, set()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def url(self, format=CHAT):
        return self.origin + ("/v1beta" if format == GEMINI else "/v1")

    def reply(self, *replies):
        self._script.extend(replies)

    def always(self, reply):
        self._otherwise = reply

    def overlook(self, *rules):
        self._overlooked.update(rules)
        self._strict = bool(rules)

    @property
    def last(self):
        return self.requests[-1]

    def close(self):
        # Shutting the listener down wakes the accepting thread, which would otherwise wait out its poll.
        for connection in [self._server.socket, *self._server.connections]:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def answer(self, request):
        self.requests.append(request)
        if re.search(r"(/count_tokens|/input_tokens|:countTokens)(\?|$)", request.path):
            return Raw({"totalTokens" if ":countTokens" in request.path else "input_tokens": COUNTED})
        if request.format and self._strict:
            for rule, message in problems(request, self.issued[request.format]):
                if rule not in self._overlooked:
                    self.refusals.append(f"{request.format} {rule}: {message}")
                    code = "invalid_encrypted_content" if "encrypted content" in message else None
                    return render(Error(400, message, code), request)
        try:
            reply = self._script.popleft()
        except IndexError:
            reply = self._otherwise
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Turn):
            if not request.format:
                return render(Error(404, f"No such path: {request.path}"), request)
            if self._strict:
                self.issued[request.format].remember(reply, request.format)
        return reply if isinstance(reply, Raw) else render(reply, request)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(OSError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body, self.client_address[1])
        try:
            reply = self.server.vendor.answer(request)
        except Exception:  # a malformed request or a broken script: the test must hear of either
            self.server.vendor.refusals.append(traceback.format_exc())
            reply = render(Error(400, "The request could not be read."), request)
        try:
            self._send(reply)
        except OSError:
            request.hung_up.set()
            self.close_connection = True

    do_GET = do_HEAD = do_POST

    def _send(self, reply):
        if not self._play(reply.before, reply):
            return
        self.send_response(reply.status)
        length = sum(len(step) for step in reply.steps if isinstance(step, bytes))
        framing = {"Transfer-Encoding": "chunked"} if reply.chunked else {"Content-Length": length}
        for name, value in {**framing, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD" and self._play(reply.steps, reply) and reply.chunked:
            self.wfile.write(b"0\r\n\r\n")

    def _play(self, steps, reply):
        """False if the connection is to be dropped."""
        for step in steps:
            if step is ABORT:
                self.close_connection = True
                return False
            if step is END:
                break
            if isinstance(step, bytes):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(step), step) if step and reply.chunked else step)
            elif isinstance(step, Pause):
                self._watch(step.seconds)
            elif step is STALL:
                self._watch(3600)
            else:
                while not step.wait(0.05):
                    self._watch(0)
        return True

    def _watch(self, seconds):
        """Waits, but raises as soon as the caller hangs up."""
        deadline, poll = time.monotonic() + seconds, select.poll()
        poll.register(self.connection, select.POLLIN)
        if poll.poll(seconds * 1000):
            if not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionResetError
            time.sleep(max(0, deadline - time.monotonic()))
