"""Load every page of the console through gunicorn, with a million logged requests, while a stream runs.

    python -m benchmarks.console_pages [--requests 1000000] [--users 1000] [--folder KEEP_THE_DATA_HERE]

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
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import requests
from msgspec.structs import replace

from benchmarks import questions, report, script, upstream
from benchmarks.processes import Server, free_port
from benchmarks.systems import Upstream
from gateway import settings, store
from gateway.accounts import keys, login
from gateway.billing import ledger, money
from gateway.billing.plans import terms
from gateway.billing.pricing import bills, price_config, prices
from gateway.console import site
from gateway.protocol.types import ANTHROPIC, CHAT, RESPONSES, Usage
from gateway.services import admin_access, logins, models, payment_settings, plans, providers, site_settings
from gateway.services import codes as code_service
from gateway.services import groups as group_service
from gateway.services import orders as order_service
from gateway.services import users as user_service
from gateway.services.actors import SCRIPT
from gateway.services.models import ModelChange, TargetChange
from gateway.services.providers import ProviderChange
from gateway.store import options
from gateway.usage import request_log
from models import Group, Order, RequestLog, User

LIMIT_MS, DAYS, GAP_MS, LOADS, IDLE_MODELS = 300, 90, 10, 5, 300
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
    "/admin/requests": (
        "outcome=cancelled",
        "model=absent",
        "provider=absent",
        "user=build-team&model=absent",
        "id=absent",
    ),
    "/admin/users/<id:user_id>": ("period=90d&charges=1",),
    "/admin/users": ("search=absent",),
    "/admin/audit": ("search=absent",),
    "/admin/routing": ("search=gpt-6",),
}


def fill(count: int, users: int) -> None:
    """Made-up traffic, written by the gateway's own functions. The first customer sends a quarter of it."""
    chance, now = random.Random(1), time.time()
    for name, provider, wire_format, fresh, output, _ in MODELS:
        providers.add(SCRIPT, provider, ProviderChange(keys=[f"made-up-key-{provider}-{n:08}" for n in range(3)]))
        priced = price_config.parse({"input": fresh, "output": output, "cache_read": f"{float(fresh) / 10:g}"})
        target = TargetChange(provider=provider, format=wire_format, prices=priced, context_window=200_000)
        models.add(SCRIPT, name, target, ModelChange())
    for number in range(IDLE_MODELS):
        target = TargetChange(provider="openai", prices=price_config.parse({"input": "1", "output": "2"}))
        models.add(SCRIPT, f"model-{number}", target, ModelChange())
    group_service.add(SCRIPT, "partners", 900_000)
    epay = payment_settings.EpayChange(url="https://pay.invalid", merchant="1001", key="made-up", rate=7_200_000_000)
    payment_settings.set_epay(SCRIPT, epay)
    code_service.add(SCRIPT, 10 * money.NANO, count=60, note="launch")
    admin_access.create_admin(login.new_admin_link().partition("=")[2], "owner", PASSWORD)
    site_settings.update(SCRIPT, site_settings.SiteChange(sign_up="invitation", public_prices=True))
    names = [*BUSIEST, *(f"customer-{number}" for number in range(users - len(BUSIEST)))]
    callers = store.write(lambda: [_customer(name) for name in names])
    allowances = terms.parse_allowances(["5h=10", "7d=100"])
    plans.add(
        SCRIPT, "pro", plans.PlanChange(price=20 * money.NANO, days=terms.parse_days("30"), allowances=allowances)
    )
    for name in names:
        plans.grant(SCRIPT, name, "pro")
    logins.set_password(SCRIPT, User.get_by_id(callers[0][0]), PASSWORD)
    weights = list(itertools.accumulate(1 / rank**1.2 for rank in range(1, users + 1)))
    moments = sorted(itertools.islice(_moments(chance, now), count))
    for start in range(0, count, 5000):
        batch = [(moment, *chance.choices(callers, cum_weights=weights)[0]) for moment in moments[start : start + 5000]]
        store.write(partial(_requests, chance, batch))
    options.put("filled", count)


def _customer(name: str) -> tuple[int, int]:
    user = user_service.add(SCRIPT, name, credit=(50_000 if name in BUSIEST else 500) * money.NANO)
    order = order_service.start(SCRIPT, user.id, 20 * money.NANO, "epay")
    order_service.mark_paid(SCRIPT, order.id)
    return user.id, keys.find(keys.add(user, "laptop")).id


def _moments(chance: random.Random, now: float) -> Iterator[float]:
    """Traffic grows, and is lighter at night and at weekends."""
    while True:
        age = chance.random() * DAYS
        moment = now - age * 86_400
        busy = (1 - age / DAYS * 0.8) * (0.6 if time.gmtime(moment).tm_wday > 4 else 1)
        if chance.random() < busy * (0.7 + 0.3 * math.sin(moment / 86_400 * math.tau)):
            yield moment


def _requests(chance: random.Random, batch: list[tuple[float, int, int]]) -> None:
    for request in batch:
        _request(chance, *request)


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
    charge = ledger.Charge(key_id, name, usage, applied, upstream_cost=bills.cost(usage, applied) * 3 // 4)
    ledger.post(user_id, -charge.cost, "usage", f"request:{entry.id}", charge=charge)
    return request_log.record(entry, charge)


def addresses() -> list[str]:
    """From the URL map, so that a new page is measured too. Each shows the busiest customer's rows."""
    user = User.get(User.name == BUSIEST[0])
    newest = RequestLog.select().where(RequestLog.user == user, RequestLog.cost > 0).order_by(RequestLog.id.desc())
    ids = {"user_id": user.id, "key_id": newest.get().key_id, "request_id": newest.get().id, "provider_id": 1}
    ids |= {"model_id": 1, "plan_id": 1, "subscription_id": 1, "order_id": Order.get(Order.user == user).id}
    ids |= {"group_id": Group.get(Group.name == "partners").id}
    found = []
    for rule in site.create(store.settings()).url_map.iter_rules():
        if "GET" in (rule.methods or ()) and not rule.endpoint.endswith(("static", "prefer", "export")):
            path = re.sub(r"<(?:id:)?(\w+)>", lambda part: str(ids[part[1]]), rule.rule)
            found += [path, *(f"{path}?{query}" for query in QUERIES.get(rule.rule.removeprefix("/console"), ()))]
    return found


def send_form(session: requests.Session, url: str, path: str, **fields: str) -> None:
    token = re.findall(r'name="csrf_token" value="([^"]+)', session.get(f"{url}/console").text)[0]
    session.post(url + path, {"csrf_token": token, **fields}, allow_redirects=False).raise_for_status()


@contextlib.contextmanager
def streaming(url: str, vendor_url: str) -> Iterator[Callable[[], int]]:
    """Keeps a stream open. Gives a function that returns the longest gap in it since the last call, in ms."""
    name, gaps, stop = f"stream-{time.time_ns()}", [0.0], threading.Event()
    providers.add(SCRIPT, name, ProviderChange(keys=upstream.KEYS[:1], base_url=vendor_url, format=CHAT))
    models.add(SCRIPT, name, TargetChange(provider=name), ModelChange())
    path, body = questions.question(script.CHAT, name, script.Script(deltas=60_000, gap_ms=GAP_MS), True)
    key = keys.add(User.get(User.name == "owner"), name)

    def read(reply: requests.Response) -> None:
        last = time.perf_counter()
        for _ in itertools.takewhile(lambda _: not stop.is_set(), reply.iter_content(None)):
            gaps.append((now := time.perf_counter()) - last)
            last = now

    def longest_gap() -> int:
        time.sleep(3 * GAP_MS / 1000)
        if not reader.is_alive():
            raise RuntimeError("The stream ended before the last page.")
        longest, gaps[:] = max(gaps), [0.0]
        return round(longest * 1000)

    with requests.post(url + path, body, headers={"x-api-key": key}, stream=True) as reply:
        reply.raise_for_status()
        reader = threading.Thread(target=read, args=(reply,))
        reader.start()
        try:
            yield longest_gap
        finally:
            stop.set()
            reader.join()
            models.remove(SCRIPT, name)
            providers.remove(SCRIPT, name)


def milliseconds(work: Callable[[], object]) -> int:
    began = time.perf_counter()
    work()
    return round((time.perf_counter() - began) * 1000)


def measure(server: Server, vendor_url: str) -> bool:
    url, paths, rows = f"http://127.0.0.1:{server.port}", addresses(), []
    stranger, operator, customer = (requests.Session() for _ in range(3))

    def load(session: requests.Session, path: str) -> int:
        return milliseconds(lambda: session.get(url + path).raise_for_status())

    with streaming(url, vendor_url) as longest_gap:
        time.sleep(1)
        longest_gap()
        time.sleep(5)
        idle = longest_gap()
        others = [("A worker's first page, which builds the console", load(stranger, "/console"), longest_gap())]
        for session, name in ((operator, "owner"), (customer, BUSIEST[0])):
            send_form(session, url, "/console/sign-in", name=name, password=PASSWORD)
        longest_gap()
        for path in paths:
            session = operator if "/admin" in path else customer if path.startswith("/console/") else stranger
            cpu = server.cpu_seconds()
            times = [load(session, path) for _ in range(LOADS)]
            cpu = (server.cpu_seconds() - cpu) * 1000 / LOADS
            rows.append((path[:60], times[0], round(statistics.median(times)), max(times), round(cpu), longest_gap()))
        others.append(("The busiest customer's log as CSV", load(customer, "/console/requests.csv"), longest_gap()))
        verifying = milliseconds(lambda: send_form(operator, url, "/console/admin/settings/verify"))
        others.append(("Verifying the ledger", verifying, longest_gap()))
    title = f"Pages, with {options.get('filled'):,} logged requests (ms)"
    print(report.table(title, ("Page", "First", "Median", "Slowest", "CPU", "Longest gap"), rows))
    print(report.table("Long jobs (ms)", ("Job", "Time", "Longest gap"), others))
    slowest = max(row[3] for row in rows)
    print(f"Slowest load of any page: {slowest} ms, of {LIMIT_MS} allowed: {report.verdict(slowest <= LIMIT_MS)}.")
    print(
        f"Longest gap between deltas {GAP_MS} ms apart: {max(row[5] for row in rows)} ms, and {idle} ms with no pages."
    )
    return slowest <= LIMIT_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--users", type=int, default=1000)
    parser.add_argument("--folder", type=Path)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder, port = (given.folder or Path(temporary)).resolve(), free_port()
        # One worker, so that the pages and the stream must share it.
        env = {"GATEWAY_DATA_DIR": str(folder / "data"), "GATEWAY_WORKERS": "1", "GATEWAY_CATALOG_URL": ""}
        env["GATEWAY_BIND"] = f"127.0.0.1:{port}"
        server = Server([sys.executable, "-m", "gateway", "serve"], folder, port, env)
        store.open_store(settings.load(env))
        if not options.get("filled"):
            fill(given.requests, given.users)
        with server, Upstream(folder / "upstream") as vendor:
            vendor.start()
            server.start()
            raise SystemExit(0 if measure(server, vendor.url) else 1)


if __name__ == "__main__":
    main()
