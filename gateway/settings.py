"""Settings from the environment, checked once at start."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gateway.base import inputs
from gateway.base.errors import InputError
from gateway.base.messages import Message

CATALOG_URL = "https://models.dev/api.json?type=all"
PROXY, CALLBACK, METRICS = "PROXY", "CALLBACK", "METRICS"
NAMES = tuple(
    f"GATEWAY_{name}"
    for name in (
        *("DATA_DIR", "DATABASE_URL", "SECRET_KEY", "WORKERS", "LOG_LEVEL"),
        *("BIND", "PROXY_BIND", "CALLBACK_BIND", "METRICS_BIND", "PUBLIC_URL", "CATALOG_URL", "CLOUDFLARED_URL"),
        *("PING_SECONDS", "HOLD_SECONDS", "CLIENT_SECONDS", "STATUS_SECONDS", "BODY_BUDGET_MB", "CREDIT_WAIT_SECONDS"),
        "CORS_ORIGINS",
    )
)
BODY_BUDGET_MB = 128
ANY_ORIGIN = "*"
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://(\*|(\*\.)?[a-z0-9_.-]+|\[[0-9a-f:]+\])(:([0-9]+|\*))?")
LOG_LEVELS = ("debug", "info", "warning", "error")


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    bind: str
    listeners: Mapping[int, str]  # the further ones: port -> PROXY, CALLBACK or METRICS
    public_url: str
    local_url: str
    cloudflared_url: str
    catalog_url: str
    ping_seconds: float
    hold_seconds: float
    client_seconds: float
    status_seconds: float
    log_level: str
    database_url: str = field(repr=False)
    secret_key: str = field(repr=False)
    body_budget_mb: int = BODY_BUDGET_MB
    credit_wait_seconds: float = 20
    cors_origins: tuple[str, ...] = (ANY_ORIGIN,)


def load(environ: Mapping[str, str] = os.environ) -> Settings:
    def get(name: str, default: str = "") -> str:
        return environ.get(f"GATEWAY_{name}", "").strip() or default

    def seconds(name: str, default: str) -> float:
        try:
            if 0.01 <= (value := float(get(name, default))) <= 86_400:
                return value
        except ValueError:
            pass
        raise InputError(
            "GATEWAY_{name} must be a number of seconds from 0.01 to 86400.", code="bad_seconds_setting", name=name
        )

    workers = get("WORKERS", "1")
    if not workers.isdecimal() or not 1 <= int(workers[:4]) <= 256:
        raise InputError("GATEWAY_WORKERS must be a whole number from 1 to 256.", code="bad_workers_setting")
    budget = re.fullmatch(r"([1-9][0-9]{0,6})\s*(mb?)?", get("BODY_BUDGET_MB", str(BODY_BUDGET_MB)).lower())
    if not budget:
        raise InputError(
            "GATEWAY_BODY_BUDGET_MB must be a whole number of megabytes, such as 128.", code="bad_body_budget"
        )
    bind = get("BIND", "127.0.0.1:8080")
    host, _, port = bind.rpartition(":")
    if not bind.startswith("unix:") and not _is_address(bind):
        raise InputError(
            "GATEWAY_BIND must be HOST:PORT, such as 127.0.0.1:8080, or unix:PATH.", code="bad_bind_setting"
        )
    local = "localhost" if host == "unix" else f"{'127.0.0.1' if host in ('', '0.0.0.0', '[::]') else host}:{port}"
    user_data = Path(environ.get("XDG_DATA_HOME") or "~/.local/share")
    return Settings(
        data_dir=Path(get("DATA_DIR") or user_data / "llm-gateway").expanduser().absolute(),
        bind=bind,
        listeners=_listeners({role: get(f"{role}_BIND") for role in (PROXY, CALLBACK, METRICS)}, port),
        public_url=inputs.url(get("PUBLIC_URL", f"http://{local}"), _setting("GATEWAY_PUBLIC_URL")),
        local_url=f"http://{local}",
        cloudflared_url=get("CLOUDFLARED_URL")
        and inputs.url(get("CLOUDFLARED_URL"), _setting("GATEWAY_CLOUDFLARED_URL")),
        catalog_url=environ.get("GATEWAY_CATALOG_URL", CATALOG_URL).strip(),
        ping_seconds=seconds("PING_SECONDS", "15"),
        hold_seconds=seconds("HOLD_SECONDS", "120"),
        client_seconds=seconds("CLIENT_SECONDS", "30"),
        status_seconds=seconds("STATUS_SECONDS", "45"),
        credit_wait_seconds=seconds("CREDIT_WAIT_SECONDS", "20"),
        log_level=inputs.choice(get("LOG_LEVEL", "info"), LOG_LEVELS, _setting("GATEWAY_LOG_LEVEL")),
        database_url=database_url(get("DATABASE_URL")),
        secret_key=get("SECRET_KEY"),
        body_budget_mb=int(budget[1]),
        cors_origins=_origins(get("CORS_ORIGINS", ANY_ORIGIN)),
    )


def database_url(text: str) -> str:
    """The checked URL of a PostgreSQL database, or "" for SQLite. Hosting panels spell its scheme in several ways."""
    if not text.strip():
        return ""
    scheme, found, rest = text.strip().partition("://")
    if not found or scheme.lower().partition("+")[0] not in ("postgres", "postgresql"):
        raise InputError(
            "GATEWAY_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME. For SQLite leave it unset: "
            "the database then lies in GATEWAY_DATA_DIR.",
            code="bad_database_setting",
        )
    return f"postgresql://{rest}"


def _origins(text: str) -> tuple[str, ...]:
    """Origins as a browser writes them: in lower case, with no slash at the end and no default port."""
    origins = [typed.rstrip("/") for typed in re.findall(r"[^\s,;]+", inputs.plain(text)) if typed != "none"]
    if not all(origin == ANY_ORIGIN or _ORIGIN.fullmatch(origin) for origin in origins):
        raise InputError(
            "GATEWAY_CORS_ORIGINS must list origins such as https://chat.example.com or https://*.example.com, "
            "or be * or none.",
            code="bad_origins_setting",
        )
    return tuple(origin.removesuffix(":443" if origin.startswith("https:") else ":80") for origin in origins)


def _is_address(bind: str) -> bool:
    found = re.fullmatch(r"(?:[\w.-]*|\[[\w:.%]+\]):([0-9]{1,5})", bind)
    return bool(found and int(found[1]) < 65_536)


def _listeners(binds: Mapping[str, str], main_port: str) -> dict[int, str]:
    """Each listener's role by its port. A request's listener is known by its port, so no two may share one."""
    roles: dict[int, str] = {}
    for role, bind in binds.items():
        if not bind:
            continue
        host, _, port = bind.rpartition(":")
        if host in ("", "unix") or not _is_address(bind) or not int(port):
            raise InputError(
                "GATEWAY_{role}_BIND must be HOST:PORT, such as 127.0.0.1:8081.", code="bad_listener_setting", role=role
            )
        if int(port) in roles or port.lstrip("0") == main_port.lstrip("0"):
            raise InputError(
                "GATEWAY_{role}_BIND needs a port of its own; another listener has {port}.",
                code="listener_port_taken",
                role=role,
                port=port,
            )
        roles[int(port)] = role
    return roles


def _setting(name: str) -> Message:
    return Message("setting {name}", code="setting_name", name=name)
