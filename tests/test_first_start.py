"""From nothing to a gateway that serves, in one command."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
import zipfile

import pytest
import requests

from tests.support import CHAT, MESSAGES, ROOT, Gateway, post, wait_until

KEY = re.compile(r"ANTHROPIC_AUTH_TOKEN=(\S+)")


@pytest.fixture
def fresh(tmp_path):
    gateway = Gateway(tmp_path, GATEWAY_WORKERS=1)
    yield gateway
    gateway.kill()


def serve(gateway, *options, root=ROOT, **streams):
    """`gateway serve`, from a folder whose app.py and models.py are someone else's."""
    for name in ("app.py", "models.py"):
        (gateway.folder / name).write_text("raise SystemExit('the wrong module')")
    command = [sys.executable, "-P", "-m", "gateway", "serve", *options]
    with (gateway.folder / "gunicorn.log").open("ab") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log} | streams
        env = gateway.env | {"PYTHONPATH": str(root)}
        gateway.process = subprocess.Popen(command, cwd=gateway.folder, env=env, process_group=0, **streams)


def wait_until_serving(gateway):
    def serving():
        assert gateway.process.poll() is None, gateway.log()
        with contextlib.suppress(requests.RequestException):
            return requests.get(gateway.url + "/healthz", timeout=30).ok
        return False

    wait_until(serving, 90)


def ask_as_claude_code(gateway, key):
    return post(MESSAGES, gateway.url, key, "claude-opus-5-6")


def test_options_set_up_a_default_model_and_the_key_goes_to_a_private_file(fresh, vendor):
    options = ["--provider", " DeepSeek ", "--base-url", vendor.url() + "/", "--key", "vendor-key"]
    serve(fresh, *options)
    wait_until_serving(fresh)
    welcome = fresh.data_dir / "first-start.txt"
    key = KEY.search(welcome.read_text())[1]
    assert str(welcome) in fresh.log() and key not in fresh.log()
    assert (welcome.stat().st_mode & 0o777, fresh.data_dir.stat().st_mode & 0o777) == (0o600, 0o700)
    assert "CLAUDE_CODE_MAX_CONTEXT_TOKENS=" in welcome.read_text()
    response = ask_as_claude_code(fresh, key)
    assert (response.json()["content"][0]["text"], response.headers["X-Gateway-Route"]) == ("Hello.", "default")
    assert (vendor.last.format, vendor.last.key, vendor.last.model[:9]) == (CHAT, "vendor-key", "deepseek-")

    fresh.kill()
    welcome.unlink()
    serve(fresh, *options)
    wait_until_serving(fresh)
    assert ask_as_claude_code(fresh, key).ok
    assert (welcome.exists(), len(fresh.json("key", "list")), len(fresh.json("model", "list"))) == (False, 1, 1)


def test_at_a_terminal_it_asks_and_prints_and_leaves_no_file(fresh, vendor):
    ours, theirs = pty.openpty()
    serve(fresh, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = ""
    answers = [("Provider", "local"), ("Base URL", vendor.url()), ("API key", "typed-secret"), ("Model", "small")]
    for question, answer in [*answers, ("Serving on", "")]:
        while question not in screen:
            screen += os.read(ours, 9999).decode()
        os.write(ours, answer.encode() + b"\n")
    wait_until_serving(fresh)
    assert ask_as_claude_code(fresh, KEY.search(screen)[1]).ok
    assert (vendor.last.key, vendor.last.model) == ("typed-secret", "small")
    assert "typed-secret" not in screen
    assert not (fresh.data_dir / "first-start.txt").exists()
    fresh.process.send_signal(signal.SIGINT)
    assert fresh.process.wait(60) == 0
    os.close(ours)


def test_plain_gunicorn_with_no_provider_makes_one_owner_and_says_what_to_do(start_gateway, vendor):
    gateway = start_gateway()
    welcome = gateway.data_dir / "first-start.txt"
    wait_until(welcome.exists)
    key = KEY.search(welcome.read_text())[1]
    assert "gateway setup" in ask_as_claude_code(gateway, key).text
    wait_until(lambda: "gateway setup" in gateway.log())
    gateway.run("setup", "--base-url", vendor.url(), "--key", "-", "--model", "small", input="piped-key\r\n")
    assert ask_as_claude_code(gateway, key).ok
    assert (vendor.last.key, len(gateway.json("key", "list"))) == ("piped-key", 1)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--provider", "nobody", "--key", "k"], "base URL"),
        (["--provider", "deepseek"], "needs a key"),
        (["--base-url", "http://127.0.0.1:1", "--key", "k"], "--model"),
        (["--provider", "deepseek", "--key", "k", "--input-price", "free"], "input price"),
    ],
)
def test_a_wrong_set_up_names_its_cause_and_leaves_nothing_half_made(fresh, options, cause):
    result = fresh.invoke("setup", *options)
    assert (result.exit_code, cause in result.stderr) == (1, True), result.output
    assert fresh.json("provider", "list") == fresh.json("user", "list") == []


def test_a_taken_port_stops_the_first_start_before_it_gives_settings_that_name_it(fresh, vendor):
    serve(fresh, "--bind", vendor.origin.removeprefix("http://"))
    assert (fresh.process.wait(60), "--bind HOST:PORT" in fresh.log()) == (1, True)
    assert fresh.json("user", "list") == []


def test_the_wheel_holds_all_that_serving_needs(fresh, vendor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    serve(fresh, "--base-url", vendor.url(), "--key", "k", "--model", "small", root=folder)
    wait_until_serving(fresh)
    assert ask_as_claude_code(fresh, KEY.search((fresh.data_dir / "first-start.txt").read_text())[1]).ok

    page = requests.get(fresh.url + "/console", headers={"Accept-Language": "zh-CN"})
    assert page.ok and re.search("[\u4e00-\u9fff]{4}", page.text)
    static = re.search(r'"(/[^"]*/static/)', page.text)[1]
    sources = ROOT / "gateway/console/static"
    for file in sources.rglob("*.*"):
        assert requests.get(f"{fresh.url}{static}{file.relative_to(sources)}").content == file.read_bytes()

    command = [sys.executable, "-P", "-m", "gateway", "deploy", "render", "wheel", "--domain", "llm.example"]
    command += ["--ssh-relay", "tunnel@relay.example"]
    subprocess.run(command, cwd=fresh.folder, env=fresh.env | {"PYTHONPATH": str(folder)}, check=True)
    fresh.run("deploy", "render", fresh.folder / "clone", *command[7:])
    from_wheel, from_clone = ({file.name for file in (fresh.folder / name).rglob("*")} for name in ("wheel", "clone"))
    assert from_wheel == from_clone != set()
