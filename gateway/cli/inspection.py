"""`gateway translate` and `capture`: seeing what is sent."""

import json
import sys

import click

from gateway.accounts import keys
from gateway.api.bodies import MAX_BODY_BYTES
from gateway.base import parsing
from gateway.cli import common
from gateway.cli.common import Command, Group
from gateway.relay import preview
from gateway.services import capturing
from gateway.services.actors import COMMAND_LINE
from gateway.usage import captures, reports

_key = click.argument("reference", metavar="KEY")


@click.command(cls=Command)
@click.argument("model")
@click.option("--from", "client_format", required=True, metavar="FORMAT", help=", ".join(preview.CLIENT_FORMATS))
@click.option("--stream", is_flag=True, help="As a streamed request, whatever the body says.")
@click.option("--provider", help="For the model's target at this provider, and not its first.")
@click.option("--key", metavar="KEY", help="As this customer's key: its id, or the key itself.")
@common.as_json
def translate(
    model: str, client_format: str, stream: bool, provider: str | None, key: str | None, as_json: bool
) -> None:
    """Print what would go upstream for the request body on standard input. Nothing is sent."""
    if sys.stdin.isatty():
        raise click.UsageError("Give the request's body on standard input, as with < request.json.")
    data = sys.stdin.buffer.read(MAX_BODY_BYTES + 1)
    if len(data) > MAX_BODY_BYTES:
        raise click.ClickException(f"A request's body may have {MAX_BODY_BYTES // 2**20} MB at most.")
    body = data.decode(json.detect_encoding(data), "replace").encode()  # a Windows shell saves files as UTF-16
    found = preview.of(
        model, client_format, body, stream=stream, key=keys.find(key) if key else None, provider=provider
    )
    if as_json:
        common.print_json(found)
        return
    _print_message(f"POST {found['url']}", found["headers"], json.dumps(found["body"], indent=2, ensure_ascii=False))
    click.echo(common.printable(f"Dropped: {', '.join(found['dropped']) or 'nothing'}"))


@click.group(cls=Group)
def capture() -> None:
    """Keep all that a key's requests send and receive, for a while. A KEY is its id, or the key itself."""


@capture.command()
@_key
@click.option("--minutes", default="", help=f"{capturing.DEFAULT_MINUTES} by default, {capturing.MAX_MINUTES} at most.")
def start(reference: str, minutes: str) -> None:
    """Capture a key's requests. Its owner can see that this is on."""
    until = capturing.start(COMMAND_LINE, keys.find(common.secret(reference)), capturing.parse_minutes(minutes))
    common.note(f"Capturing until {parsing.timestamp(until)}. Each capture is kept for {captures.KEPT_DAYS} days.")


@capture.command()
@_key
def stop(reference: str) -> None:
    """End the capture early. What was captured stays."""
    capturing.stop(COMMAND_LINE, keys.find(common.secret(reference)))


@capture.command("list")
@_key
@common.as_json
def list_captures(reference: str, as_json: bool) -> None:
    """List a key's captured requests, newest first."""
    common.print_rows(captures.of_key(keys.find(common.secret(reference)).id), as_json)


@capture.command()
@click.argument("request_id")
@common.as_json
def show(request_id: str, as_json: bool) -> None:
    """Print the client's request, each upstream request and reply, and the reply that the client got."""
    parts = captures.read(reports.request(request_id)["id"])
    if as_json:
        common.print_json(parts)
        return
    for part in parts:
        attempt = f", attempt {part['attempt']}" if part["attempt"] else ""
        left_out = f", {part['left_out']:,} left out" if part["left_out"] else ""
        click.echo(f"== {part['name'].replace('_', ' ')}{attempt} ({part['size']:,} bytes{left_out})")
        _print_message(part["line"], part["headers"], part["body"])


@capture.command()
@_key
def remove(reference: str) -> None:
    """Delete a key's captures now, and print how many there were."""
    click.echo(capturing.remove(COMMAND_LINE, keys.find(common.secret(reference))))


def _print_message(line: str, headers: dict[str, str], body: str) -> None:
    lines = [line, *(f"{name}: {value}" for name, value in headers.items()), "", *body.rstrip().split("\n"), ""]
    click.echo("\n".join(common.printable(text.removesuffix("\r")) for text in lines))


COMMANDS = (translate, capture)
