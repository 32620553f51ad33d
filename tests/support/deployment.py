"""A gateway as an operator runs it: a data folder, commands, and a real gunicorn.

The `gateway` fixture is shared by the tests of one process, so a test takes a provider, model and customer of its
own, and leaves global settings alone:

    route = gateway.route(vendor, MESSAGES)         $100 of credit, PRICES, and the upstream model in MODELS
    route = gateway.route(vendor, CHAT, "gpt-5.5", keys=["a", "b"], credit="0.01",
                          provider=["--idle-timeout", "1"], model=["--output-limit", "8192"])
    route.conversation(CHAT).say("Hi"); route.post(GEMINI, stream=True)     see `clients`
    route.balance(), route.held(), route.logs(), route.ledger()
    gateway.run("credit", "add", route.user, "5"); gateway.json("route", route.model)

`start_gateway` gives a private one, for other settings, global state or a crash:

    private = start_gateway(GATEWAY_PING_SECONDS="0.2", GATEWAY_WORKERS="1")
    private.kill(); private.start(); private.log()

`Gateway(folder)` without `start()` is enough for commands. They run in this process, so call them from one thread.
`Gateway(folder).open()` also opens its store in this process, and returns the settings for `create_app`.

With `pytest --database postgresql`, each Gateway has a PostgreSQL database of its own in place of SQLite.
`gateway.sql(...)` and `with gateway.write_lock():` reach behind the gateway's back on either. A test of SQLite
itself passes `GATEWAY_DATABASE_URL=""`.
"""

import contextlib
import itertools
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import requests
from click.testing import CliRunner

from . import postgres
from .clients import Conversation, post
from .script import CHAT, GEMINI, MESSAGES, RESPONSES

ROOT = Path(__file__).parents[2]
MODELS = {CHAT: "deepseek-v4-pro", RESPONSES: "gpt-5.5", MESSAGES: "claude-sonnet-4-5", GEMINI: "gemini-3-flash"}
PRICES = {"input": "3", "output": "15", "cache-read": "0.3", "cache-write": "3.75"}
_numbers = itertools.count(1)


def cost(usage):
    """The dollars that this Usage costs at PRICES."""
    counts = usage.input, usage.output, usage.cache_read, usage.cache_write
    return sum(count * Decimal(price) for count, price in zip(counts, PRICES.values(), strict=True)) / 10**6


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=30):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.05)
    return value


class Gateway:
    database = "sqlite"  # as --database says
    code = ROOT  # what `start` runs, which may be a link that an upgrade moves

    def __init__(self, folder, **settings):
        self.folder, self.process = Path(folder), None
        self.folder.mkdir(parents=True, exist_ok=True)
        self.data_dir = self.folder / "data"
        self.settings = {
            "GATEWAY_DATA_DIR": str(self.data_dir),
            "GATEWAY_CATALOG_URL": "",
            "GATEWAY_BIND": f"127.0.0.1:{free_port()}",
            "GATEWAY_WORKERS": "2",
            "GATEWAY_CREDIT_WAIT_SECONDS": "0.2",
            **{name: str(value) for name, value in settings.items()},
        }
        if self.database == "postgresql" and "GATEWAY_DATABASE_URL" not in settings:
            self.settings["GATEWAY_DATABASE_URL"] = postgres.shared().url(self.settings["GATEWAY_DATA_DIR"])
        self.url = "http://" + self.settings["GATEWAY_BIND"]

    @property
    def env(self):
        """The environment for a process of this gateway, such as `python -m gateway` run in ROOT."""
        return {name: value for name, value in os.environ.items() if not name.startswith("GATEWAY_")} | self.settings

    def open(self):
        from gateway import settings, store

        store.open_store(settings.load(self.settings))
        return store.settings()

    def connect(self):
        """A connection of the test's own, which commits each statement."""
        if url := self.settings.get("GATEWAY_DATABASE_URL"):
            return contextlib.closing(postgres.connect(url))
        path = Path(self.settings["GATEWAY_DATA_DIR"]) / "gateway.db"
        return contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None))

    def sql(self, statement, *values):
        """The rows, if any, of one statement with `?` placeholders."""
        if values and self.settings.get("GATEWAY_DATABASE_URL"):
            statement = statement.replace("%", "%%").replace("?", "%s")
        with self.connect() as connection:
            cursor = connection.execute(statement, *[values] if values else [])
            return cursor.fetchall() if cursor.description else []

    @contextlib.contextmanager
    def write_lock(self):
        """Keeps every write of the gateway's waiting."""
        with self.connect() as connection:
            if self.settings.get("GATEWAY_DATABASE_URL"):
                from gateway.store.postgres import LOCK

                connection.execute(f"SELECT pg_advisory_lock({LOCK})")
            else:
                connection.execute("BEGIN IMMEDIATE")
            yield

    def start(self, application="app:app"):
        command = [sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", "--chdir", self.code, application]
        with (self.folder / "gunicorn.log").open("ab") as log:
            self.process = subprocess.Popen(
                command, cwd=self.code, env=self.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
        try:
            wait_until(self._healthy, 90)
        except BaseException:
            self.kill()
            raise
        return self

    def _healthy(self):
        assert self.process.poll() is None, "gunicorn exited:\n" + self.log()
        with contextlib.suppress(requests.RequestException):
            return requests.get(self.url + "/healthz", timeout=10).ok
        return False

    def kill(self):
        """SIGKILL for the master and its workers. For other signals there is `process`."""
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process = None

    def log(self):
        return (self.folder / "gunicorn.log").read_text()

    def workers(self):
        """The ids of the master's children."""
        found = subprocess.run(["pgrep", "-P", str(self.process.pid)], capture_output=True, text=True)
        return set(map(int, found.stdout.split()))

    def invoke(self, *args, input=None):
        """Runs a command, whether or not it succeeds, and returns click's result."""
        from gateway.cli import main

        unset = dict.fromkeys(name for name in os.environ if name.startswith("GATEWAY_"))
        return CliRunner().invoke(main, list(map(str, args)), input, unset | self.settings, catch_exceptions=False)

    def run(self, *args, input=None):
        """Runs a command that must succeed, and returns its standard output."""
        result = self.invoke(*args, input=input)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    def refusal(self, *args, input=None):
        """Runs a command that must fail, and returns what it said."""
        result = self.invoke(*args, input=input)
        assert result.exit_code != 0, result.output
        return result.stderr

    def json(self, *args):
        return json.loads(self.run(*args, "--json"))

    def customer(self, credit="100"):
        """A new user's name and key. With `credit=None` the account is unlimited."""
        user = f"user{next(_numbers)}"
        self.run("user", "add", user, *(["--unlimited"] if credit is None else ["--credit", credit]))
        return user, self.run("key", "add", user)

    def provider(self, vendor, format, *options, keys=("vendor-key-0123456789",)):
        """A new provider's name."""
        name = f"provider{next(_numbers)}"
        key_options = [f"--key={key}" for key in keys]
        self.run("provider", "add", name, "--base-url", vendor.url(format), "--format", format, *key_options, *options)
        return name

    def route(
        self, vendor, format, upstream=None, *, name=None, credit="100", keys=None, prices=PRICES, provider=(), model=()
    ):
        """`provider` and `model` are further options for `provider add` and `model add`."""
        provider = self.provider(vendor, format, *provider, **({"keys": keys} if keys else {}))
        name, upstream = name or f"model{next(_numbers)}", upstream or MODELS[format]
        price_options = [f"--{bucket}-price={price}" for bucket, price in prices.items()]
        self.run("model", "add", name, "--provider", provider, "--upstream-model", upstream, *price_options, *model)
        return Route(self, provider, name, *self.customer(credit))


@dataclass(frozen=True)
class Route:
    gateway: Gateway
    provider: str
    model: str
    user: str
    key: str

    def conversation(self, format, **options):
        return Conversation(format, self.gateway.url, self.key, self.model, **options)

    def post(self, format, body=None, **options):
        return post(format, self.gateway.url, self.key, self.model, body, **options)

    def balance(self):
        return Decimal(self.gateway.json("user", "show", self.user)["balance"])

    def held(self):
        return Decimal(self.gateway.json("user", "show", self.user)["held"])

    def logs(self):
        """This customer's requests, as `log list` gives them."""
        return self.gateway.json("log", "list", "--user", self.user)

    def log(self, reply):
        """The log entry of a Result or a response."""
        return self.gateway.json("log", "show", reply.headers["X-Request-Id"])

    def ledger(self):
        return self.gateway.json("ledger", "list", self.user)
