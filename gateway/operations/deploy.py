"""Filling in the files of deploy/ for one server."""

import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import gateway
from gateway.base import inputs
from gateway.base.errors import InputError

PROTOCOLS = ("auto", "quic", "http2")
FRONTS = ("cloudflared", "nginx")
_ALWAYS = (
    *("gateway.service", "gateway-backup.service", "gateway-backup.timer"),
    *("deployment.env", "gateway.env", "nginx.conf", "gateway.sh"),
)
_CLOUDFLARED = ("gateway-cloudflared.service", "cloudflared.yml")
_RELAY = ("gateway-ssh-tunnel.service", "relay/authorized_keys", "relay/sshd.conf", "relay/nginx.conf")
_OPERATORS = "gateway.env"
_HOST = r"(?:[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.)*[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_USER = r"[A-Za-z_][A-Za-z0-9_.-]{0,31}"
_PACKAGE = Path(gateway.__file__).parent
_INSTALLED = (_PACKAGE / "deploy_files").is_dir()  # a wheel carries what a clone has beside the package


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The options of `gateway deploy render`, as typed."""

    domain: str
    ssh_relay: str
    relay_domain: str
    relay_port: int
    front: str
    protocol: str
    port: int
    user: str
    tunnel_user: str
    config_dir: str
    data_dir: str
    cloudflared: str


def render(plan: Plan, folder: Path) -> list[Path]:
    """The files written. The operator's own settings are never overwritten."""
    values = _values(plan)
    templates = _PACKAGE / "deploy_files" if _INSTALLED else _PACKAGE.parent / "deploy"
    values["hardening"] = (templates / "hardening.conf").read_text().strip()
    unwanted = (*(() if values["cloudflared_url"] else _CLOUDFLARED), *(() if "relay_host" in values else _RELAY))
    written = []
    for name in (*_ALWAYS, *_CLOUDFLARED, *_RELAY):
        path = folder / name
        if name in unwanted:
            path.unlink(missing_ok=True)
        elif not (name == _OPERATORS and path.exists()):
            text = re.sub(r"\{\{(\w+)\}\}", lambda found: str(values[found[1]]), (templates / name).read_text())
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600 if name == _OPERATORS else 0o755 if name.endswith(".sh") else 0o644)
            path.write_text(text)
            written.append(path)
    return written


def is_in_a_home() -> bool:
    return any(str(path).startswith(("/home/", "/root/")) for path in (_PACKAGE, Path(sys.executable).resolve()))


def _values(plan: Plan) -> dict[str, object]:
    """The checked values for the templates. Each goes into them unquoted, so each is held to plain characters."""
    tunnelled = inputs.choice(plan.front, FRONTS, "front") == "cloudflared"
    values: dict[str, object] = asdict(plan) | {
        "domain": _host(plan.domain, "--domain"),
        "protocol": inputs.choice(plan.protocol.replace("/", ""), PROTOCOLS, "protocol"),
        "user": _user(plan.user, "--user"),
        "tunnel_user": _user(plan.tunnel_user, "--tunnel-user"),
        "config_dir": _path(plan.config_dir),
        "data_dir": _path(plan.data_dir),
        "cloudflared": _path(plan.cloudflared),
        "cloudflared_url": "http://127.0.0.1:20241" if tunnelled else "",  # as in cloudflared.yml
        "python": _path(sys.executable),
        "code_dir": _path(str(_PACKAGE.parent)),
        "gunicorn_config": _path(str((_PACKAGE if _INSTALLED else _PACKAGE.parent) / "gunicorn.conf.py")),
        "proxy_port": plan.port + 1,
        "callback_port": plan.port + 2,
        "metrics_port": plan.port + 3,
    }
    if relay := plan.ssh_relay.strip().removeprefix("ssh://").rstrip("/"):
        found = re.fullmatch(rf"({_USER})@([^:@/]+)(?::([0-9]{{1,5}}))?", relay)
        if not found or not 0 < int(found[3] or 22) < 65_536:
            raise InputError("--ssh-relay must be USER@HOST or USER@HOST:PORT.", code="bad_ssh_relay")
        host, key = _host(found[2], "--ssh-relay"), Path(f"{values['config_dir']}/ssh/id_ed25519.pub")
        values |= {
            "relay_user": found[1],
            "relay_host": host,
            "relay_ssh_port": found[3] or 22,
            "relay_domain": _host(plan.relay_domain.strip() or host, "--relay-domain"),
            "public_key": " ".join(key.read_text().split()[:2]) if key.exists() else f"PASTE_THE_LINE_FROM {key}",
        }
    return values


def _host(typed: str, option: str) -> str:
    host = re.sub(r"^https?://", "", typed.strip().lower()).rstrip("/")
    host = re.sub(r"\.?(:443)?(/v1|/v1beta|/console)?\Z", "", host, count=1)  # as in a client's base URL
    try:
        if re.fullmatch(_HOST, host := host.encode("idna").decode()) and len(host) < 254:
            return host
    except UnicodeError:
        pass
    raise InputError(
        "{option} needs a host name, such as llm.example.com, with no port or path.",
        code="bad_host_option",
        option=option,
    )


def _user(typed: str, option: str) -> str:
    if not re.fullmatch(_USER, name := typed.strip()) or name == "root":
        raise InputError(
            "{option} must name an unprivileged account, such as gateway.", code="bad_user_option", option=option
        )
    return name


def _path(typed: str) -> str:
    path = str(Path(typed.strip()).expanduser().absolute())
    if not typed.strip() or not re.fullmatch(r"[\w./+@-]+", path):
        raise InputError(
            "The path {typed!r} cannot go in a service's files. Use letters, digits and . / + @ _ -",
            code="bad_service_path",
            typed=typed,
        )
    return path
