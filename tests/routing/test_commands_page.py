"""docs/commands.md against the commands themselves."""

import re

import click

from gateway.cli import main
from tests.support import ROOT


def commands(group, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))
        else:
            yield (*path, name), command


def test_the_page_names_every_command_and_only_real_options():
    page = (ROOT / "docs/commands.md").read_text()
    rows = [row.replace("\\|", "|") for row in re.findall(r"^\| `([a-z][^`]*)`", page, re.MULTILINE)]
    unmatched, every_option = set(rows), {"--help"}
    for path, command in commands(main):
        options = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
        every_option |= options
        pattern = " ".join(rf"(\S+\|)?{word}(\|\S+)?" for word in path) + "( |$)"
        row = next((row for row in rows if re.match(pattern, row)), None)
        assert row, path
        assert set(re.findall(r"--[\w-]+", row)) <= options, row
        unmatched.discard(row)
    assert not unmatched
    assert set(re.findall(r"--\w[\w-]*", page)) <= every_option
