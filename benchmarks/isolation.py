"""What one customer, or a stranger with no key, can cost the others on one worker."""

import asyncio
import contextlib
import gzip
import json
import socket
import time
import timeit
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from itertools import pairwise
from pathlib import Path
from typing import Any

import zstandard

from benchmarks import load, report, workloads
from benchmarks.load import Call
from benchmarks.script import CHAT, GEMINI, MESSAGES, Script
from benchmarks.systems import Gateway, Upstream, model_on
from benchmarks.upstream import KEYS
from gateway import store
from gateway.base import memory
from gateway.endpoints.generation import size_limits
from models import Mapping, MappingTarget

MB = 2**20
PAUSE_MS, PEAK_MB, KEPT_MB, REFUSAL_MS, STRANGERS_MB = 100, 500, 50, 50, 100
_TRIES = 3  # of a pause that misses, since another program on the machine may have caused it
_PROMPT = {"role": "user", "content": Script().prompt}
_CHAT = "/v1/chat/completions"

Row = tuple[str, str, str, bool]  # the case, what was measured, the target, and whether it was met


def of_one_worker(folder: Path, upstream: Upstream, only: tuple[str, ...] = ()) -> str:
    """Each group has a new worker, so that its peak of memory is its own."""
    rows: list[Row] = []
    for name, group in GROUPS.items():
        if name in only or not only:
            with Gateway(folder / f"isolation-{name}", upstream.url) as gateway:
                workloads.start(gateway)
                rows += group(gateway)
    shown = [[*row[:3], "pass" if row[3] else "**fail**"] for row in rows]
    return report.table("Isolation on one worker", ["Under", "Measured", "Target", "Result"], shown)


def _pauses(gateway: Gateway) -> Iterator[Row]:
    """The other customer has an upstream of their own, since the scripted one also pauses over a large request."""
    with Upstream(gateway.folder / "other") as other:
        other.start()
        gateway.run("provider", "add", "other", "--base-url", other.url, "--format=openai_chat", "--key", KEYS[0])
        gateway.run("model", "add", "other", "--provider=other", "--input-price=1", "--output-price=1")
        yield from _heavy_work(gateway)


def _heavy_work(gateway: Gateway) -> Iterator[Row]:
    key = gateway.customer("heavy", "1000000")
    short = [{"role": ("assistant", "user")[n % 2], "content": f"Message {n}"} for n in range(600_000)]
    parts = [{"type": "text", "text": "A part"}] * size_limits.MAX_PARTS
    schema = {"type": "object", "properties": {f"p{n}": {"type": "string"} for n in range(20)}}
    tools = [
        {"type": "function", "function": {"name": f"t{n}", "parameters": schema}} for n in range(size_limits.MAX_TOOLS)
    ]
    most = size_limits.MAX_MESSAGES
    cases = [
        ("A 45 MB image, passed through", _image(45, CHAT), 1, 200),
        ("A 45 MB image, translated", _image(45, MESSAGES), 1, 200),
        ("Five of those", _image(45, MESSAGES), 5, 200),
        ("Five requests of 20,000 messages", _body(short[:20_000]), 5, 200),
        (f"Five of {most:,} messages", _body(short[: most - 2], GEMINI), 5, 200),
        (f"{len(parts):,} parts", _body([{"role": "user", "content": parts}]), 1, 200),
        (f"{len(tools):,} tools", _body([], GEMINI, tools=tools), 1, 200),
        ("600,000 messages, refused", _body(short), 1, 400),
    ]
    for title, body, count, status in cases:
        yield _pause(gateway, title, lambda: _all(gateway, [key] * count, body), status, 3 * _parse_ms(body))  # noqa: B023
    for title, script, stream in (
        ("A burst of 100,000 deltas", Script(deltas=100_000), True),
        ("A reply of 30 MB", Script(deltas=30, padding=MB), False),
    ):
        body = _body([], messages=[{"role": "user", "content": script.prompt}], stream=stream)
        allowed = 0 if stream else 3 * _parse_ms(json.dumps(script.text).encode())
        yield _pause(gateway, title, lambda: _all(gateway, [key], body), 200, allowed)  # noqa: B023


def _pause(gateway: Gateway, title: str, work: Callable[[], Counter[int]], status: int, allowed: float) -> Row:
    allowed, best = max(allowed, PAUSE_MS), float("inf")
    for _ in range(_TRIES):
        with ThreadPoolExecutor(1) as threads, _other_stream(gateway) as stream:
            working, arrivals = threads.submit(work), [time.monotonic()]
            while not working.done() and stream.read1(65_536):
                arrivals.append(time.monotonic())
        if set(working.result()) != {status}:
            return title, f"statuses {dict(working.result())}", f"all {status}", False
        if (best := min(best, 1000 * max((b - a for a, b in pairwise(arrivals)), default=0))) <= allowed:
            break
    return title, f"pause {best:.0f} ms", f"{allowed:.0f} ms", best <= allowed


@contextlib.contextmanager
def _other_stream(gateway: Gateway) -> Iterator[Any]:
    """Another customer's stream, with a delta every 5 ms for a minute."""
    prompt = {"role": "user", "content": Script(deltas=12_000, gap_ms=5).prompt}
    with contextlib.closing(HTTPConnection("127.0.0.1", gateway.port, timeout=60)) as connection:
        body = _body([], model="other", messages=[prompt], stream=True)
        connection.request("POST", _CHAT, body, {"Authorization": f"Bearer {gateway.key}"})
        with connection.getresponse() as response:
            response.read1(65_536)
            yield response


def _memory(gateway: Gateway) -> Iterator[Row]:
    keys, idle = [gateway.customer(f"heavy{n}", "1000") for n in range(20)], gateway.megabytes()
    image = _image(40, MESSAGES)
    for title, senders, body, headers in (
        ("Twenty 40 MB requests of one account", keys[:1] * 20, image, {}),
        ("Of twenty accounts", keys, image, {}),
        ("The same, compressed", keys, zstandard.compress(image), {"Content-Encoding": "zstd"}),
        ("The same, chunked", keys, image, {"Transfer-Encoding": "chunked"}),
    ):
        Path(f"/proc/{gateway.workers()[0]}/clear_refs").write_text("5")  # resets the peak
        statuses, peak = _all(gateway, senders, body, headers), gateway.megabytes("VmHWM")
        met = peak < PEAK_MB and 200 in statuses and set(statuses) <= {200, 429, 503}
        yield title, f"peak {peak:.0f} MB, {statuses[200]} served", f"{PEAK_MB} MB", met
    yield _kept("Memory after those", gateway, idle)
    unknown = image.replace(Script().prompt.encode(), b"no script")  # which the upstream refuses
    poor = gateway.customer("poor", "0.001")
    for key, body in ((poor, image), (keys[0], unknown), (keys[0], image[:-1])) * 4:
        assert _post(gateway, key, body) in (400, 402)
    yield _kept("Memory after twelve of them were refused", gateway, idle)


def _kept(title: str, gateway: Gateway, idle: float) -> Row:
    time.sleep(memory.TRIM_SECONDS + 0.5)
    more = gateway.megabytes() - idle
    return title, f"{more:.0f} MB more than idle", f"{KEPT_MB} MB", more < KEPT_MB


def _refusals(gateway: Gateway) -> Iterator[Row]:
    empty, spent, rated = (gateway.customer(*account) for account in (("empty", "0"), ("spent", "9"), ("rated", "9")))
    gateway.run("user", "set", "spent", "--daily-spend", "0")
    gateway.run("user", "set", "rated", "--requests-per-minute", "1")
    _post(gateway, rated, _body([]))
    image, bomb = _image(40, CHAT), gzip.compress(_body([{"role": "user", "content": "Hi"}] * 600_000))
    sent = ((image, None), (image, {"Transfer-Encoding": "chunked"}), (bomb, {"Content-Encoding": "gzip"}))
    for title, key, path, status in (
        ("A wrong key", "wrong", _CHAT, 401),
        ("A wrong path", gateway.key, "/v1/nothing", 404),
        ("An empty balance", empty, _CHAT, 402),
        ("A spent limit", spent, _CHAT, 402),
        ("A rate limit", rated, _CHAT, 429),
    ):
        worst, statuses = 0.0, set()
        for body, headers in sent:
            before = gateway.cpu_seconds()
            statuses |= {_post(gateway, key, body, headers, path) for _ in range(4)}
            worst = max(worst, (gateway.cpu_seconds() - before) * 1000 / 4)
        measured = f"{worst:.0f} ms of CPU, status {', '.join(map(str, statuses))}"
        yield (
            f"{title}, with 40 MB or a gzip bomb",
            measured,
            f"{REFUSAL_MS} ms",
            worst < REFUSAL_MS and statuses == {status},
        )


def _strangers(gateway: Gateway) -> Iterator[Row]:
    def form(path: str, size: int) -> bytes:
        head = f"POST {path} HTTP/1.1\r\nHost: x\r\nContent-Type: application/x-www-form-urlencoded\r\n"
        return f"{head}Content-Length: {size}\r\n\r\n".encode() + b"a" * (size - 1)

    def headers(size: int) -> bytes:
        return b"POST /v1/messages HTTP/1.1\r\n" + b"X-Filler: %b\r\n" % (b"a" * 7788) * (size // 7800)

    for title, data in (
        ("sign-in forms of 16 KB", form("/console/sign-in", 16_000)),
        ("sign-in forms of 490 KB", form("/console/sign-in", 490_000)),
        ("payment notices of 250 KB", form("/pay/stripe/webhook", 250_000)),
        ("header blocks of 31 KB", headers(31_200)),
        ("header blocks of 780 KB", headers(780_000)),
    ):
        gateway.kill()
        workloads.start(gateway)
        _post(gateway, "", b"", path="/console/sign-in")  # loads the console
        idle = gateway.megabytes()
        with contextlib.ExitStack() as stack:
            for _ in range(1000):
                connection = stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port), timeout=5))
                with contextlib.suppress(OSError):
                    connection.sendall(data)
            answer = asyncio.run(load.once(gateway.port, Call(CHAT, model_on(CHAT), gateway.key, Script(), False)))
            time.sleep(0.5)
            more = gateway.megabytes("VmHWM") - idle
        served = f"served in {(answer.ended - answer.began) * 1000:.0f} ms" if answer.is_right else "not served"
        met = more < STRANGERS_MB and answer.is_right
        yield f"1,000 unfinished {title}", f"{more:.0f} MB more; a customer {served}", f"{STRANGERS_MB} MB", met


def _flood(gateway: Gateway) -> Iterator[Row]:
    key, body = gateway.customer("empty", "0"), _body([])
    statuses = Counter(_post(gateway, key, body) for _ in range(3000))
    logged = len(json.loads(gateway.run("log", "list", "--user", "empty", "--limit", "500", "--json")))
    yield "3,000 refusals of one key", f"{logged} written to the log", "100", logged <= 100 and statuses[402] == 3000


def _model_list(gateway: Gateway) -> Iterator[Row]:
    costs = []
    for first, last in ((4, 500), (500, 5000)):
        gateway.run("model", "list")  # opens its store
        store.configure(partial(_copy_model, range(first, last)))
        _post(gateway, gateway.key, None, path="/v1/models")  # builds the routing table
        before, count = gateway.cpu_seconds(), 100_000 // last
        assert {_post(gateway, gateway.key, None, path="/v1/models") for _ in range(count)} == {200}
        costs.append((gateway.cpu_seconds() - before) * 1000 / count)
    few, many = costs
    yield "`/v1/models` with 5,000 models", f"{many:.1f} ms of CPU; {few:.1f} with 500", "10 times", many <= 10 * few


def _copy_model(numbers: range) -> None:
    """A command for each model would take minutes."""
    [model] = store.dicts(Mapping.select().where(Mapping.name == model_on(CHAT)))
    [target] = store.dicts(MappingTarget.select().where(MappingTarget.mapping == model.pop("id")))
    del target["id"]
    for number in numbers:
        MappingTarget.create(**target | {"mapping": Mapping.create(**model | {"name": f"listed-{number}"})})


GROUPS: dict[str, Callable[[Gateway], Iterator[Row]]] = {
    "pauses": _pauses,
    "memory": _memory,
    "refusals": _refusals,
    "strangers": _strangers,
    "flood": _flood,
    "models": _model_list,
}


def _body(history: list[dict[str, Any]], upstream_format: str = MESSAGES, **more: Any) -> bytes:
    """A Chat request."""
    fields = {"model": model_on(upstream_format), "messages": [_PROMPT, *history], "max_tokens": 100}
    return json.dumps(fields | more).encode()


def _image(megabytes: int, upstream_format: str) -> bytes:
    url = "data:image/png;base64,iVBORw0KGgoA" + "A" * megabytes * MB
    return _body([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}], upstream_format)


def _parse_ms(body: bytes) -> float:
    """The processor time of Python's own parser, at its best."""
    return 1000 * min(timeit.repeat(partial(json.loads, body), "gc.enable()", time.thread_time, _TRIES, 1))


def _all(gateway: Gateway, keys: list[str], body: bytes, headers: dict[str, str] | None = None) -> Counter[int]:
    """The statuses of one request with each key, all sent at once."""
    with ThreadPoolExecutor(len(keys)) as threads:
        return Counter(threads.map(lambda key: _post(gateway, key, body, headers), keys))


def _post(
    gateway: Gateway, key: str, body: bytes | None, headers: dict[str, str] | None = None, path: str = _CHAT
) -> int:
    """The status. Like the official SDKs, it sends all of the body before it reads. With no body it is a GET."""
    fields = {"Authorization": f"Bearer {key}", **(headers or {})}
    chunked = "Transfer-Encoding" in fields
    data = (body[at : at + 65_536] for at in range(0, len(body), 65_536)) if body and chunked else body
    with contextlib.closing(HTTPConnection("127.0.0.1", gateway.port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, data, fields, encode_chunked=chunked)
        response = connection.getresponse()
        while response.read(MB):
            pass
        return response.status
