"""Variables and commands as each shell reads them, so that what is printed can be pasted whatever it quotes."""

import json
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gateway.base import inputs
from gateway.base.messages import term

# For each language: the program with its option for code in an argument, and for code on standard input.
_INTERPRETERS = {
    "python": ("python -c", "python -"),
    "javascript": ("node --input-type=module -e", "node --input-type=module"),
}


@dataclass(frozen=True)
class Shell:
    export: Callable[[str, str], str]  # a variable's name and value
    run: Callable[[str, str], str]  # a language, and a program in it
    post: Callable[[str, str, object], str]  # a URL, a key and a JSON body

    def exports(self, env: Mapping[str, str]) -> str:
        return "\n".join(self.export(name, value) for name, value in env.items())


def _sh_run(language: str, code: str) -> str:
    return f"{_INTERPRETERS[language][0]} {shlex.quote(code)}"


def _sh_post(url: str, key: str, body: object) -> str:
    headers = ["-H", f"Authorization: Bearer {key}", "-H", "Content-Type: application/json"]
    return shlex.join(["curl", url, *headers, "-d", json.dumps(body)])


def _literal(text: str) -> str:
    """A PowerShell string in which nothing is expanded. Typographic quotes would end it too."""
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text) + "'"


def _powershell_run(language: str, code: str) -> str:
    """Windows PowerShell strips the double quotes from a program's arguments, and by default pipes only ASCII."""
    encoding = "" if code.isascii() else "$OutputEncoding = [Text.UTF8Encoding]::new($false)\n"
    return f"{encoding}@'\n{code.strip()}\n'@ | {_INTERPRETERS[language][1]}"


def _powershell_post(url: str, key: str, body: object) -> str:
    return (
        f"Invoke-RestMethod -Method Post -Uri {_literal(url)} -Headers @{{Authorization = {_literal(f'Bearer {key}')}}}"
        f" -ContentType 'application/json' -Body {_literal(json.dumps(body))} | ConvertTo-Json -Depth 10"
    )


SHELLS = {
    "sh": Shell(lambda name, value: f"export {name}={shlex.quote(value)}", _sh_run, _sh_post),
    "powershell": Shell(lambda name, value: f"$env:{name} = {_literal(value)}", _powershell_run, _powershell_post),
}
_OTHER_NAMES = {"bash": "sh", "zsh": "sh", "posix": "sh", "pwsh": "powershell"}


def find(name: str) -> Shell:
    return SHELLS[inputs.choice(_OTHER_NAMES.get(inputs.plain(name), name), tuple(SHELLS), term("shell"))]
