"""The options that describe a cloud account."""

import json
from collections.abc import Sequence
from typing import BinaryIO

import click

from gateway.base.errors import InputError
from gateway.cli import common

_MAX_FILE_BYTES = 65_536


def _read_files(_context: click.Context, _option: click.Parameter, files: Sequence[BinaryIO]) -> list[str]:
    contents = [file.read(_MAX_FILE_BYTES + 1) for file in files]
    if any(len(data) > _MAX_FILE_BYTES for data in contents):
        raise InputError("A key file is at most 64 KB.", code="key_file_too_large")
    return [data.decode(json.detect_encoding(data), "replace") for data in contents]


key_file = click.option(
    "--key-file",
    "key_files",
    type=click.File("rb"),
    multiple=True,
    callback=_read_files,
    help="A Google service account's JSON, AWS credentials, or a list of keys.",
)
options = common.combine(
    key_file,
    click.option("--region", help="For Bedrock and Vertex."),
    click.option("--project", help="For Vertex. By default, the key file's."),
    click.option("--tenant", help="For Azure, when the key is an Entra application's CLIENT_ID:SECRET."),
    click.option("--api-version", help="For Azure. A dated one selects the deployment paths."),
    click.option("--token-url", metavar="URL", help="For Azure and Vertex: where tokens are asked for."),
)
