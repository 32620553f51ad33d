"""Load every page of the console through gunicorn, with a million logged requests, while a stream runs.

    python -m benchmarks.console_pages [--requests 1000000] [--folder KEEP_THE_DATA_HERE]

Exits 1 if a page takes more than 300 ms. Filling the database takes minutes, so --folder keeps it for another run.
"""

import argparse
import contextlib
import itertools
import json
import math
import random
import re
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import requests
from msgspec.structs import replace
from tabulate import tabulate

from gateway import customers, store
from gateway.accounts import audit, keys, login
from gateway.billing import groups, ledger, prices, request_log
from gateway.billing.payments import checkout, codes, orders, processors
from gateway.console import site
from gateway.protocol.types import ANTHROPIC, CHAT, RESPONSES, Usage
from gateway.routing import mappings, providers
from gateway.store import options
from models import Order, RequestLog, User
from tests.support import Gateway, Pause, Turn, Vendor, post

LIMIT_MS, DAYS, GAP_SECONDS, LOADS = 300, 90, 0.01, 5
PASSWORD = "made-up password"
# Name, provider, format, input and output price, and share of the traffic.
MODELS = (
    ("claude-sonnet-5", "anthropic", ANTHROPIC, "3", "15", 30),
    ("gpt-5.5", "openai", RESPONSES, "5", "30", 12),
    ("deepseek-v4-pro", "deepseek", CHAT, "0.5", "1", 30),
    ("kimi-k2.6", "moonshot", CHAT, "1", "4", 15),
    ("glm-5.1", "zhipu", CHAT, "1.4", "4.4", 13),
)
BUSIEST = ("build-team", "research", "support-bot", "数据组", "mobile-app", "night-jobs", "docs-search", "qa")
# Beside each page's plain address: the filters that match least, and so read most.
QUERIES = {
    "/admin": ("period=24h", "period=90d"),
    "/overview": ("period=24h", "period=90d"),
    "/top-up": ("charges=1",),
    "/requests": ("outcome=cancelled", "model=absent", "key_id=999999"),
    "/admin/requests": ("outcome=cancelled", "model=absent", "provider=absent", "user=build-team&model=absent"),
    "/admin/users/<id:user_id>": ("period=90d&charges=1",),
    "/admin/users": ("search=absent",),
    "/admin/audit": ("search=absent",),
    "/admin/routing": ("search=gpt-6",),
}


def fill(count: int, users: int = 1000) -> None:
    """Made-up traffic, written by the gateway's own functions. The first customer sends a quarter of it."""
    chance, now = random.Random(1), time.time()
    for name, provider, wire_format, fresh, output, _ in MODELS:
        providers.add(provider, [f"made-up-key-{provider}-{n:08}" for n in range(3)], providers.Options())
        sheet = {"input": fresh, "output": output, "cache_read": f"{float(fresh) / 10:g}"}
        target = mappings.TargetOptions(provider=provider, format=wire_format, prices=sheet, context_window=200_000)
        mappings.add(name, target, mappings.Options())
    groups.add("partners", "0.9")
    processors.set_epay(url="http://127.0.0.1:9", merchant="1001", key="made-up", rate="7.2")
    codes.add("10", count=60, note="launch")
    login.create_admin(login.new_admin_link().partition("=")[2], "owner", PASSWORD)
    login.set_sign_up_mode("invitation")
    names = [*BUSIEST, *(f"customer-{number}" for number in range(users - len(BUSIEST)))]
    callers = store.write(lambda: [_customer(name) for name in names])
    login.set_password(User.get_by_id(callers[0][0]), PASSWORD)
    weights = list(itertools.accumulate(1 / rank**1.2 for rank in range(1, users + 1)))
    moments = sorted(itertools.islice(_moments(chance, now), count))
    for start in range(0, count, 5000):
        batch = [(moment, *chance.choices(callers, cum_weights=weights)[0]) for moment in moments[start : start + 5000]]
        store.write(lambda batch=batch: [_request(chance, *request) for request in batch])
    options.put("filled", count)


def _customer(name: str) -> tuple[int, int]:
    user = customers.add_user(name, credit="50000" if name in BUSIEST else "500")
    order = checkout.start(user.id, "20", "epay")
    orders.mark_paid(order.id)
    audit.record("owner", "user add", name, "credit=500")
    return user.id, keys.find(keys.add(user, "laptop")).id


def _moments(chance: random.Random, now: float) -> Iterator[float]:
    """Traffic grows, and is lighter at night and at weekends."""
    while True:
        age = chance.random() * DAYS
        moment = now - age * 86_400
        busy = (1 - age / DAYS * 0.8) * (0.6 if time.gmtime(moment).tm_wday > 4 else 1)
        if chance.random() < busy * (0.7 + 0.3 * math.sin(moment / 86_400 * math.tau)):
            yield moment


def _request(chance: random.Random, moment: float, user_id: int, key_id: int) -> None:
    name, provider, wire_format, fresh, output, _ = chance.choices(MODELS, [model[-1] for model in MODELS])[0]
    mood = random.Random(int(moment // 86_400)).random()  # some days are worse than others
    outcome = chance.choices(("ok", "failed", "refused"), (100, 0.2 + 2 * mood**4, 0.8))[0]
    status, first = {"ok": 200, "failed": 503, "refused": 429}[outcome], int(chance.uniform(300, 1100) + 300 * mood)
    tried = [{"provider": provider, "model": name, "format": wire_format, "key": 1, "ms": first * 7, "status": status}]
    entry = request_log.Entry(
        request_log.id_at(moment) + chance.randbytes(7).hex(),
        *(moment, user_id, key_id, name, outcome, status),
        billed_model=name,
        client_format=ANTHROPIC,
    )
    if outcome != "ok":
        return request_log.record(entry)
    served = {"served_model": name, "provider": provider, "upstream_format": wire_format, "route": "exact"}
    entry = replace(
        entry, **served, stream=True, first_token_ms=first, duration_ms=first * 7, attempts=json.dumps(tried)
    )
    cached = int(chance.randrange(60_000) * (1 - mood / 2))
    usage = Usage(input=chance.randrange(200, 9000), cache_read=cached, output=chance.randrange(50, 1500))
    rate, output_rate = (int(float(price) * 10**9) for price in (fresh, output))
    applied = prices.Prices(rate, rate // 10, rate, rate, output_rate)
    charge = ledger.Charge(key_id, name, usage, applied, upstream_cost=prices.cost(usage, applied) * 3 // 4)
    ledger.post(user_id, -charge.cost, "usage", f"request:{entry.id}", charge=charge)
    return request_log.record(entry, charge)


def addresses() -> list[str]:
    """From the URL map, so that a new page is measured too. Each shows the busiest customer's rows."""
    user = User.get(User.name == BUSIEST[0])
    newest = RequestLog.select().where(RequestLog.user == user, RequestLog.cost > 0).order_by(RequestLog.id.desc())
    ids = {"user_id": user.id, "key_id": newest.get().key_id, "request_id": newest.get().id, "provider_id": 1}
    ids |= {"model_id": 1, "order_id": Order.get(Order.user == user).id}
    found = []
    for rule in site.create(store.settings()).url_map.iter_rules():
        if "GET" in (rule.methods or ()) and not rule.endpoint.endswith(("static", "prefer", "export")):
            path = re.sub(r"<(?:id:)?(\w+)>", lambda part: str(ids[part[1]]), rule.rule)
            found += [path, *(f"{path}?{query}" for query in QUERIES.get(rule.rule.removeprefix("/console"), ()))]
    return found


def sign_in(url: str, name: str) -> requests.Session:
    session = requests.Session()
    token = re.findall(r'name="csrf_token" value="([^"]+)', session.get(f"{url}/console").text)[0]
    form = {"csrf_token": token, "name": name, "password": PASSWORD}
    session.post(f"{url}/console/sign-in", form, allow_redirects=False).raise_for_status()
    return session


@contextlib.contextmanager
def streaming(gateway: Gateway) -> Iterator[list[float]]:
    """The gaps between the chunks of a stream, which the vendor sends every 10 ms."""
    gaps: list[float] = []
    stop = threading.Event()

    def read(reply: requests.Response) -> None:
        last = time.perf_counter()
        for _ in itertools.takewhile(lambda _: not stop.is_set(), reply.iter_content(None)):
            gaps.append((now := time.perf_counter()) - last)
            last = now

    with Vendor() as vendor:
        vendor.always(Turn(*[part for _ in range(30_000) for part in ("word ", Pause(GAP_SECONDS))]))
        name = f"stream-{time.time_ns()}"
        gateway.run("provider", "add", name, "--base-url", vendor.url(), "--key", "made-up")
        gateway.run("model", "add", name, "--provider", name)
        with post(CHAT, gateway.url, gateway.run("key", "add", "owner"), name, stream=True) as reply:
            reply.raise_for_status()
            reader = threading.Thread(target=read, args=(reply,))
            reader.start()
            try:
                yield gaps
                assert reader.is_alive(), "the stream ended before the last page"
            finally:
                stop.set()
                reader.join()
        gateway.run("model", "remove", name)
        gateway.run("provider", "remove", name)


def measure(gateway: Gateway) -> bool:
    paths, rows = addresses(), []
    with streaming(gateway) as gaps:

        def load(session: requests.Session, path: str) -> float:
            began = time.perf_counter()
            session.get(gateway.url + path).raise_for_status()
            return (time.perf_counter() - began) * 1000

        def stall() -> int:
            """The longest gap since the last call."""
            time.sleep(3 * GAP_SECONDS)
            longest, gaps[:] = max(gaps, default=0), []
            return round(longest * 1000)

        time.sleep(1)
        stall()
        time.sleep(5)
        idle, stranger = stall(), requests.Session()
        building, building_stall = load(stranger, "/console"), stall()
        operator, customer = sign_in(gateway.url, "owner"), sign_in(gateway.url, BUSIEST[0])
        for path in paths:
            session = operator if "/admin" in path else stranger if path == "/console" else customer
            first, *later = (load(session, path) for _ in range(1 + LOADS))
            rows.append((path[:60], round(first), round(statistics.median(later)), round(max(later)), stall()))
        exporting = load(customer, "/console/requests.csv") / 1000, stall()
    print(tabulate(rows, ("page", "first ms", "median ms", "slowest ms", "longest gap ms")))
    slowest = max(max(row[1:4]) for row in rows)
    print(f"\n{options.get('filled'):,} requests. Slowest load of any page: {slowest} ms, of {LIMIT_MS} allowed.")
    print(f"Longest gap in the stream: {max(row[4] for row in rows)} ms with pages loading, {idle} ms without.")
    print(f"A worker's first request builds the console: {building:.0f} ms, longest gap {building_stall} ms.")
    print("The busiest customer's whole log as CSV: {:.1f} s, longest gap {} ms.".format(*exporting))
    return slowest <= LIMIT_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        # One worker, so that the pages and the stream must share it.
        gateway = Gateway(given.folder or temporary, GATEWAY_WORKERS=1)
        gateway.open()
        if not options.get("filled"):
            fill(given.requests)
        gateway.start()
        try:
            raise SystemExit(0 if measure(gateway) else 1)
        finally:
            gateway.kill()


if __name__ == "__main__":
    main()
