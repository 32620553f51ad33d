"""How the upstream, this gateway and its peers are set up. Each serves one model for each upstream format."""

import datetime
import ipaddress
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from benchmarks.processes import Server, free_port
from benchmarks.script import BEDROCK, CHAT, GEMINI, MESSAGES, RESPONSES, SPEECH, TRANSCRIPTION
from benchmarks.upstream import KEYS
from gateway.cli import main as gateway_command

OURS, LITELLM, ROSETTA = NAMES = ("gateway", "litellm", "llm-rosetta")
BARE = "bare"
PINS = {LITELLM: "litellm[proxy]==1.108.22", ROSETTA: "llm-rosetta==0.13.0", "py-spy": "py-spy==0.4.4"}
PRICES = {"input": "3", "cache-read": "0.3", "output": "15"}  # dollars per million tokens
MINUTE_PRICE, CHARACTER_PRICE = "0.006", "15"  # dollars for a minute transcribed, and for a million characters spoken
FORMAT_NAMES = {
    CHAT: "openai_chat",
    RESPONSES: "openai_responses",
    MESSAGES: "anthropic_messages",
    GEMINI: "google_gemini",
}
_PEER_KEY = "sk-made-up-for-the-benchmark"
_CLAUDE, _REGION, _AWS_SECRET = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", "us-east-1", "made-up-aws-secret"
_PRICE_OPTIONS = [f"--{bucket}-price={price}" for bucket, price in PRICES.items()]
# What LiteLLM would fetch from the internet unless told to use its own copy.
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


def model_on(upstream_format: str) -> str:
    return f"on-{upstream_format}"


class Upstream(Server):
    def __init__(self, folder: Path) -> None:
        port, tls_port = free_port(), free_port()
        self.url, self.tls_url = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}"
        self.certificate = folder / "loopback.pem"
        command = [sys.executable, "-m", "benchmarks.upstream", port, tls_port, self.certificate]
        super().__init__(command, folder, port, {})
        self.certificate.write_bytes(_loopback_certificate())


class Gateway(Server):
    """As it is deployed, with a customer whose every request is authenticated, held and settled."""

    def __init__(
        self, folder: Path, url: str, *, suffix: str = "", provider: Sequence[str] = (), **settings: object
    ) -> None:
        """`suffix` ends each model's name, and `provider` has further options for `provider add`."""
        port = free_port()
        env = {
            "GATEWAY_DATA_DIR": str(folder / "data"),
            "GATEWAY_BIND": f"127.0.0.1:{port}",
            "GATEWAY_WORKERS": "1",
            "GATEWAY_CATALOG_URL": "",
            "GATEWAY_DATABASE_URL": "",
            "GATEWAY_SECRET_KEY": "",
            **{name: str(value) for name, value in settings.items()},
        }
        super().__init__([sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", "app:app"], folder, port, env)
        self.database = folder / "data" / "gateway.db"
        self._url, self._suffix = url, suffix
        for name, full_name in FORMAT_NAMES.items():
            vendor = f"scripted-{name}"
            self.run("provider", "add", vendor, "--base-url", url, "--format", full_name, "--key", KEYS[0], *provider)
            self._add_model(name, vendor, "scripted", *_PRICE_OPTIONS)
        self.key = self.customer("customer", "1000000")

    def add_bedrock_and_sound(self, keys: Sequence[str] = KEYS[:1], provider: Sequence[str] = ()) -> None:
        """The models beyond the four formats, which an older checkout could not serve."""
        signing = [f"--key={key}:{_AWS_SECRET}" for key in keys]
        self.run("provider", "add", BEDROCK, "--base-url", self._url, "--region", _REGION, *signing, *provider)
        self._add_model(BEDROCK, BEDROCK, _CLAUDE, *_PRICE_OPTIONS)
        for kind, price in ((TRANSCRIPTION, f"minute={MINUTE_PRICE}"), (SPEECH, f"character={CHARACTER_PRICE}")):
            self._add_model(kind, f"scripted-{CHAT}", "scripted", "--kind", kind, "--price", price)

    def _add_model(self, upstream: str, provider: str, served: str, *options: str) -> None:
        name = model_on(upstream) + self._suffix
        self.run("model", "add", name, "--provider", provider, "--upstream-model", served, *options)

    def run(self, *arguments: str) -> str:
        """A `gateway` command, in this process. It leaves this gateway's store open."""
        result = CliRunner().invoke(gateway_command, arguments, env=self.env, catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(f"gateway {' '.join(arguments)}: {result.output}")
        return result.stdout.strip()

    def customer(self, name: str, dollars: str) -> str:
        """A new account's key."""
        self.run("user", "add", name, "--credit", dollars)
        return self.run("key", "add", name)


class Checkout(Gateway):
    """The gateway of another clone, run with this environment's packages."""

    def __init__(self, folder: Path, url: str, clone: Path) -> None:
        self._clone = clone
        super().__init__(folder, url, PYTHONPATH=clone)
        self.cwd = clone

    def run(self, *arguments: str) -> str:
        command = [sys.executable, "-m", "gateway", *arguments]
        done = subprocess.run(command, cwd=self._clone, env=self.env, capture_output=True, text=True, check=True)
        return done.stdout.strip()


def bare(folder: Path, url: str) -> Server:
    """See `benchmarks.bare`. It calls the upstream in the client's own format."""
    port = free_port()
    env = {"BARE_UPSTREAM": url, "GATEWAY_BIND": f"127.0.0.1:{port}", "GATEWAY_WORKERS": "1"}
    return Server(
        [sys.executable, "-m", "gunicorn", "-c", "gunicorn.conf.py", "benchmarks.bare:app"], folder, port, env
    )


def litellm(folder: Path, url: str, cache: Path) -> Server:
    """With a master key and no database, so it checks a key but keeps no ledger."""
    openai = {"model": "openai/scripted", "api_base": f"{url}/v1", "api_key": KEYS[0]}
    # With credentials and an endpoint of its own, it looks for none on the machine or at a metadata address.
    aws = {"access_key_id": KEYS[0], "secret_access_key": _AWS_SECRET, "region_name": _REGION}
    served = {
        CHAT: openai,
        TRANSCRIPTION: openai,
        MESSAGES: {"model": "anthropic/scripted", "api_base": url, "api_key": KEYS[0]},
        BEDROCK: {"model": f"bedrock/invoke/{_CLAUDE}", "aws_bedrock_runtime_endpoint": url}
        | {f"aws_{name}": value for name, value in aws.items()},
    }
    models = [{"model_name": model_on(name), "litellm_params": given} for name, given in served.items()]
    port, config = free_port(), folder / "config.yaml"
    env = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_DOWNLOADS}
    env["LITELLM_USE_CHAT_COMPLETIONS_URL_FOR_ANTHROPIC_MESSAGES"] = env["AWS_EC2_METADATA_DISABLED"] = "true"
    options = ["--config", config, "--host", "127.0.0.1", "--port", port, "--num_workers", 1, "--telemetry", False]
    server = Server([installed(LITELLM, cache) / "litellm", *options], folder, port, env, _PEER_KEY, folder)
    config.write_text(json.dumps({"model_list": models, "general_settings": {"master_key": _PEER_KEY}}))
    return server


def rosetta(folder: Path, url: str, cache: Path) -> Server:
    """It checks a key and logs each request, but keeps no ledger."""
    programs, port, config = installed(ROSETTA, cache), free_port(), folder / "config.jsonc"
    command = [programs / "llm-rosetta-gateway", "--config", config, "--data-dir", folder, "--no-banner"]
    server = Server(command, folder, port, {}, _PEER_KEY, folder)
    providers = {
        CHAT: {"type": "openai_chat", "base_url": f"{url}/v1", "api_key": KEYS[0]},
        MESSAGES: {"type": "anthropic", "base_url": url, "api_key": KEYS[0]},
    }
    models = {model_on(name): {"provider": name, "capabilities": ["text", "tools"]} for name in providers}
    listening = {"host": "127.0.0.1", "port": port}
    config.write_text(json.dumps({"providers": providers, "models": models, "server": listening}))
    add_key = (
        "from llm_rosetta.gateway.keystore import KeyStore;"
        f"KeyStore('keys.db').import_from_config([{{'key': {_PEER_KEY!r}}}])"
    )
    subprocess.run([programs / "python", "-c", add_key], cwd=folder, env=server.env, check=True)
    return server


def installed(name: str, cache: Path) -> Path:
    """The folder of programs of a pinned package, which gets an environment of its own on first use."""
    home = cache / f"{name}-{PINS[name].partition('==')[2]}"
    if not (home / "installed").exists():
        print(f"Installing {PINS[name]} in {home}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        subprocess.run([home / "bin/pip", "install", "--quiet", PINS[name]], check=True)
        (home / "installed").touch()
    return home / "bin"


def _loopback_certificate() -> bytes:
    """A self-signed certificate, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=scripted upstream")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return certificate.public_bytes(pem) + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
