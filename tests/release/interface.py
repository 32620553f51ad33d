"""Lists what a gateway offers to those outside it, as names under subjects such as "options: user add".

The same code made data/interface.json from the release, so the two can be compared name by name.
"""

import json
import re

import click
import flask
from gateway.inputs import InputError
from prometheus_client.parser import text_string_to_metric_families

from gateway import settings
from gateway.cli import main
from gateway.web import create_app
from tests.support import CHAT, FORMATS, GEMINI, MESSAGES, Raw, Turn, Usage, post

from . import installation, read_json

SECRETS, EXPECTED = read_json("secrets.json"), read_json("expected.json")
CLIENTS = ("claude-code", "codex", "gemini-cli", "opencode", "cursor", "openai", "anthropic", "google-genai", "curl")
SERVERS_HEADERS = {"server", "date", "connection", "content-length", "transfer-encoding"}
LIMITS = {
    "requests_per_minute": 60,
    "tokens_per_minute": 200_000,
    "open_requests": 8,
    "daily_spend": "5",
    "monthly_spend": "50",
    "total_spend": 500,
    "models": ["quick", "w*"],
    "expires": "2100-06-30",
}
PRICES = {
    "input": "3",
    "output": 15,
    "cache_read": "0.3",
    "cache_write": "3.75",
    "cache_write_long": "6",
    "search": "0.01",
    "long_context": [{"above": 200_000, "input": "6", "output": "22.5"}],
    "service_tiers": {"priority": "2"},
    "upstream_cost": {"input": "2.4", "output": "12"},
}


def paths(value, prefix=""):
    """The path of every field in a JSON value, such as `data[].limits.models`."""
    if isinstance(value, list):
        return {path for inner in value for path in paths(inner, prefix + "[]")}
    if not isinstance(value, dict):
        return set()
    named = {f"{prefix}.{name}".lstrip("."): inner for name, inner in value.items()}
    return set(named).union(*(paths(inner, path) for path, inner in named.items()))


def commands(command=main, name="gateway"):
    """An option that takes a value ends in `=`. Arguments are known by their place."""
    offered, required, place = set(), set(), 0
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            names = [f"argument {(place := place + 1)}"]
        else:
            names = [option + "=" * (not parameter.is_flag) for option in (*parameter.opts, *parameter.secondary_opts)]
        offered.update(names)
        if parameter.nargs == -1 or parameter.multiple:
            offered.add(f"{names[0]} repeated")
        if parameter.required:
            required.add(names[0])
    yield f"command: {name}", offered
    yield f"required by: {name}", required
    if isinstance(command, click.Group):
        context = click.Context(command)
        for inner in command.list_commands(context):
            yield from commands(command.get_command(context, inner), f"{name} {inner}")


def routes(gateway):
    """The console is an application of its own, so the applications are found by sending a request to each."""
    apps, client = set(), create_app(gateway.open(), timed_jobs=False).test_client()
    with flask.request_started.connected_to(lambda app, **_: apps.add(app)):
        for path in ("/healthz", "/console"):
            client.get(path)
    for rule in (rule for app in apps for rule in app.url_map.iter_rules()):
        yield "route: " + re.sub(r"<[^>]*>", "*", rule.rule), rule.methods - {"HEAD", "OPTIONS"}


def settings_that_are_read():
    """A setting counts if giving it a value changes the settings, or is refused."""

    def is_read(name):
        try:
            return settings.load({name: "?"}) != settings.load({})
        except InputError:
            return True

    yield "settings", set(filter(is_read, settings.NAMES))


def command_output(gateway):
    """The fields of each `--json` that needs no server."""
    key, order = SECRETS["keys"]["ada"], EXPECTED["order list"][-1]["id"]
    for command in (
        *(command for command in EXPECTED if command not in ("rows", "audit")),
        *("provider list", "provider key list south", "model show writer", "model target list quick", "catalog status"),
        *("user show ada", "key show 4", "group show partners", "price show writer", "price show quick"),
        *("payment show epay", "payment show stripe", f"order show {order}", "code show 2", "doctor --offline"),
        *(f"connect {client} --model writer --key {key}" for client in CLIENTS),
    ):
        yield _output(gateway, command)
    yield _output(gateway, "catalog refresh", "--from", gateway.data_dir / "catalog.json")


def served_command_output(served):
    """The fields of each `--json` that calls a vendor or a processor."""
    notice = SECRETS["paid_notice"]
    served.epay.records[notice["out_trade_no"]] = {**notice, "code": 1, "status": 1}
    yield _output(served.gateway, "order check", notice["out_trade_no"])
    yield _output(served.gateway, "provider test north")
    for options in ("", " --all"):
        served.vendor.reply(Raw({"data": [{"id": "south-listed"}]}))
        yield _output(served.gateway, "provider import south" + options)


def _output(gateway, command, *more):
    value = json.loads(gateway.invoke(*command.split(), *more, "--json").stdout or "null")
    name = re.sub(r" (--key \S+|--by \S+|req_\w+|\d+\w*)", "", command)
    return f"output of: {name}", {f"a {type(value).__name__}", *paths(value)}


def admin_calls(vendor):
    """Calls that between them send every field that the release's admin API takes, and succeed in this order."""
    terms = {"unlimited": False, "group": "partners", "limits": LIMITS}
    entry = {"user": "zed", "amount": "2", "note": "Invoice"}
    period = "user=ada&key_id=3&model=writer&since=2000-01-01&until=2100-01-01"
    provider = {
        "keys": ["made-up-key-0123456789"],
        "enabled": True,
        "preset": None,
        "base_url": vendor.url(CHAT),
        "format": CHAT,
        "urls": {GEMINI: vendor.url(GEMINI)},
        "stream_usage": "on",
        "connect_timeout": 5,
        "idle_timeout": 60,
        "headers": {"X-Team": "a"},
        "proxy": None,
        "catalog_pin": "east",
        "prices": PRICES,
        "flags": {"max_stops": 2},
    }
    target = {
        "provider": "extra",
        "upstream_model": "east-large",
        "format": CHAT,
        "priority": 2,
        "weight": 3,
        "context_window": 32_000,
        "output_limit": 4_000,
        "prices": PRICES,
        "flags": {"max_stops": 1},
    }
    model = {"kind": "chat", "enabled": True, "default": False, "web_search": False, **target}
    rows = EXPECTED["rows"]
    key, upstream_key, target_id = rows["api_keys"] + 1, rows["provider_keys"] + 1, rows["mapping_targets"] + 1
    return [
        ("GET /users?search=a&after=1&limit=9", None),
        ("POST /users", {"name": "zoe", "credit": "1", **terms}),
        ("PATCH /users/zoe", {"rename": "zed", "enabled": True, **terms}),
        ("GET /users/zed", None),
        ("POST /keys", {"user": "zed", "name": "laptop", "limits": LIMITS}),
        ("GET /keys?user=ada&after=1&limit=9", None),
        (f"PATCH /keys/{key}", {"name": "desk", "enabled": False, "limits": LIMITS}),
        (f"GET /keys/{key}", None),
        (f"DELETE /keys/{key}", None),
        ("POST /credit", entry | {"reference": "in"}),
        ("POST /debit", entry | {"reference": "out"}),
        ("DELETE /users/cy", None),
        ("GET /ledger?user=ada&before=999&limit=99", None),
        ("GET /ledger/verify", None),
        (f"GET /usage?by=user,key,model,day&{period}", None),
        ("GET /usage?by=hour", None),
        (f"GET /requests?{period}&provider=north&outcome=ok&before=req_f&limit=99", None),
        (f"GET /requests/{EXPECTED['log list'][-1]['id']}", None),
        ("GET /providers", None),
        ("POST /providers", {"name": "spare", **provider}),
        ("POST /providers/spare/keys", {"keys": ["another-made-up-key-0123456789"]}),
        (f"PATCH /providers/spare/keys/{upstream_key}", {"enabled": False}),
        (f"DELETE /providers/spare/keys/{upstream_key}", None),
        ("PATCH /providers/spare", {"rename": "extra", **provider}),
        ("GET /providers/extra", None),
        ("POST /providers/south/test", {"model": "quick"}),
        ("DELETE /providers/extra/catalog-pin", None),
        ("PUT /providers/extra/catalog-pin", {"entry": "east"}),
        ("GET /catalog", None),
        ("GET /models", None),
        ("POST /models", {"name": "new", **model}),
        ("PATCH /models/new", model),
        ("GET /models/new", None),
        ("POST /models/new/targets", target | {"provider": "south"}),
        (f"PATCH /models/new/targets/{target_id}", target),
        (f"DELETE /models/new/targets/{target_id}", None),
        ("POST /aliases", {"name": "newer", "alias_of": "writer"}),
        ("GET /prices?user=ada", None),
        ("DELETE /models/new", None),
        ("DELETE /providers/extra", None),
    ]


def admin_api(served):
    for call, body in admin_calls(served.vendor):
        method, path = call.split()
        response = served.call(method, "/admin" + path, body)
        path, _, query = path.partition("?")
        name = f"{method} /admin{path}"
        yield from _reply(name, response)
        if response.ok and (body or query):
            yield f"accepted by: {name}", paths(body) | set(re.findall(r"(\w+)=", query))
    yield from _reply("an unknown admin record", served.call("GET", "/admin/users/nobody"))


def customer_api(served):
    url, keys = served.gateway.url, SECRETS["keys"]
    for path in ("/v1/account?by=model,day&since=2000-01-01&until=2100-01-01", "/healthz", "/readyz"):
        yield from _reply(f"GET {path}", served.call("GET", path, key=keys["limited"]))
    for path in ("/v1/models", "/v1/models/writer", "/v1beta/models", "/v1beta/models/writer"):
        yield from _reply(f"GET {path}", served.call("GET", path, key=keys["ada"]))
    for path in ("/v1/models", "/v1/models/writer"):
        response = served.call("GET", path, key=keys["ada"], headers={"anthropic-version": "2023-06-01"})
        yield from _reply(f"GET {path} from Anthropic's client", response)
    yield from _reply("a wrong method", served.call("GET", "/v1/messages"))

    served.vendor.always(Turn("Hi", usage=Usage(100, 20, 30, 40)))
    for format in FORMATS:
        yield from _reply(f"{format}", post(format, url, keys["ada"], "writer"))
        yield from _reply(f"{format} streamed", post(format, url, keys["ada"], "writer", stream=True))
        yield from _reply(f"{format} with a wrong key", post(format, url, keys["revoked"], "writer"))
    yield from _reply("a dropped hint", post(CHAT, url, keys["ada"], "writer", {"seed": 1}))
    _, key = served.gateway.customer("0.02")
    yield from _reply("a lowered limit", post(MESSAGES, url, key, "writer", {"max_tokens": 8000}))
    served.gateway.run("key", "set", key, "--rpm", "1")
    served.vendor.always(Turn("No counts", usage=None))
    post(CHAT, url, key, "quick")
    yield from _reply("a rate limit", post(CHAT, url, key, "quick"))


def _reply(name, response):
    headers = {header.lower() for header in response.headers} - SERVERS_HEADERS
    yield f"headers of: {name}", {f"status {response.status_code}", *headers}
    if response.content and "json" in response.headers.get("Content-Type", ""):
        yield f"reply to: {name}", paths(response.json())


def metrics(served):
    for family in text_string_to_metric_families(served.call("GET", "/metrics").text):
        for sample in family.samples:
            yield f"metric: {sample.name}", {f"a {family.type}", *sample.labels}


def describe(gateway):
    """Everything above, for a copy of the release's installation, which it changes."""
    found = [*commands(), *routes(gateway), *settings_that_are_read(), *command_output(gateway)]
    with installation.serving(gateway, SECRETS) as served:
        found += [*admin_api(served), *customer_api(served), *served_command_output(served), *metrics(served)]
    subjects = {}
    for subject, names in found:
        subjects.setdefault(subject, set()).update(names)
    return subjects
