"""Metrics and the log line of each request."""

import errno
import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from gateway import store
from gateway.base import logs
from gateway.billing import money
from gateway.billing.ledger import COUNTS, Charge
from gateway.usage.request_log import Entry

MAX_MODELS = 200  # for each worker: customers choose the names, and each name is a few dozen series
_MIN_FREE_BYTES = 2**20
_SECONDS = (0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_GAUGES = {
    "open_requests": ("Requests that hold credit now.", "SELECT COUNT(*) FROM holds WHERE expires_at > ?", 1),
    "held_dollars": ("The credit that they hold.", "SELECT SUM(amount) FROM holds WHERE expires_at > ?", money.NANO),
    "resting_keys": ("Upstream keys set aside.", "SELECT COUNT(DISTINCT key_id) FROM key_rests WHERE until > ?", 1),
    "open_breakers": (
        "Targets and hosts whose circuit breaker is open.",
        "SELECT COUNT(*) FROM breakers WHERE retry_at > 0 AND expires_at > ?",
        1,
    ),
}

log = logging.getLogger(__name__)


class _Metrics:
    """Each worker counts in files of its own, and a scrape adds them up."""

    def __init__(self, folder: Path) -> None:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(folder)  # the library reads this when it is imported
        from prometheus_client import Counter, Histogram

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"gateway_{name}", text, labels, registry=None)

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(f"gateway_{name}_seconds", text, ["provider"], registry=None, buckets=_SECONDS)

        self.requests = counter("requests", "Requests with a valid key.", "provider", "model", "outcome", "status")
        self.tokens = counter("tokens", "Tokens and searches charged for.", "provider", "model", "bucket")
        self.dollars = counter("charged_dollars", "Credit charged.", "provider", "model")
        self.estimates = counter("estimated_charges", "Charges made without the vendor's counts.", "provider", "model")
        self.errors = counter("http_errors", "Replies with a status of 400 or more, on any route.", "status")
        self.duration = histogram("request_duration", "From a request's start to its end.")
        self.first_token = histogram("first_token", "From a request's start to its first content.")
        self._folder = folder
        self._models: set[str] = set()
        self._series: dict[tuple[Any, ...], Any] = {}

    def of(self, *key: Any) -> Any:
        """A metric with its labels. The library's own lookup costs more than counting does."""
        if (series := self._series.get(key)) is None:
            # A new series may need a new page of a mapped file, and on a full disk that kills the worker with SIGBUS.
            if shutil.disk_usage(self._folder).free < _MIN_FREE_BYTES:
                raise OSError(errno.ENOSPC, "the disk is full")
            series = self._series[key] = key[0].labels(*key[1:])
        return series

    def count(self, entry: Entry, charge: Charge | None) -> None:
        provider, model = entry.provider or "", entry.served_model or ""
        if model not in self._models:
            if len(self._models) < MAX_MODELS and (entry.route != "prefix" or entry.outcome == "ok"):
                self._models.add(model)
            else:
                model = "other"
        self.of(self.requests, provider, model, entry.outcome, entry.status).inc()
        if entry.duration_ms is not None:
            self.of(self.duration, provider).observe(entry.duration_ms / 1000)
        if entry.first_token_ms is not None:
            self.of(self.first_token, provider).observe(entry.first_token_ms / 1000)
        if charge:
            self.of(self.dollars, provider, model).inc(charge.cost / money.NANO)
            for bucket in COUNTS:
                if tokens := getattr(charge.usage, bucket):
                    self.of(self.tokens, provider, model, bucket).inc(tokens)
            if charge.estimated:
                self.of(self.estimates, provider, model).inc()


class _Database:
    """What is true of the whole installation, read at each scrape."""

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily

        try:
            values = {name: store.rows(query, (time.time(),))[0][0] or 0 for name, (_, query, _) in _GAUGES.items()}
        except store.DB_ERRORS:
            values = {}
        yield GaugeMetricFamily("gateway_database_up", "Whether the database answers.", bool(values))
        for name, value in values.items():
            yield GaugeMetricFamily(f"gateway_{name}", _GAUGES[name][0], value / _GAUGES[name][2])


_metrics: _Metrics | None = None


def start(data_dir: Path) -> None:
    global _metrics
    _folder(data_dir).mkdir(mode=0o700, exist_ok=True)
    _metrics = _Metrics(_folder(data_dir))


def reset(data_dir: Path) -> None:
    """Delete the metrics of the last run. The first worker after a stop does so; a reload keeps them."""
    shutil.rmtree(_folder(data_dir), ignore_errors=True)


def count_request(entry: Entry, charge: Charge | None) -> None:
    """Add a request to the metrics, with no line in the server's log."""
    if _metrics:
        with _harmless():
            _metrics.count(entry, charge)


def request_ended(entry: Entry, charge: Charge | None) -> None:
    """Called once for each request. The error's text stays out, since a vendor may quote the prompt in it."""
    count_request(entry, charge)
    logs.event(
        {
            "message": "request",
            "request_id": entry.id,
            "user_id": entry.user_id,
            "key_id": entry.key_id,
            "model": entry.model[:200],
            "provider": entry.provider,
            "format": entry.client_format,
            "stream": entry.stream,
            "outcome": entry.outcome,
            "status": entry.status,
            "first_token_ms": entry.first_token_ms,
            "duration_ms": entry.duration_ms,
            "prompt_tokens": charge.usage.prompt if charge else 0,
            "output_tokens": charge.usage.output if charge else 0,
            "cost": money.show(charge.cost) if charge else "0",
        }
    )


def http_error(status: str) -> None:
    if _metrics:
        with _harmless():
            _metrics.of(_metrics.errors, status).inc()


@contextmanager
def _harmless() -> Iterator[None]:
    """Log an error in counting and go on, since the reply may be charged for already."""
    try:
        yield
    except Exception as error:
        _warn_of_loss(str(error))


@lru_cache(maxsize=16)
def _warn_of_loss(cause: str) -> None:
    log.warning("Some metrics are not counted: %s", cause)


def exposition() -> bytes:
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.multiprocess import MultiProcessCollector

    registry = CollectorRegistry()
    registry.register(_Database())
    if _metrics:
        MultiProcessCollector(registry)
    return generate_latest(registry)


def _folder(data_dir: Path) -> Path:
    return data_dir / "metrics"
