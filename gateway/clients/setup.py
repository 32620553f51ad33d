"""What a client's settings are made from, and what they consist of."""

import json
from dataclasses import dataclass, field

from gateway.clients import shells
from gateway.clients.shells import Shell
from gateway.routing.table import RoutingTable
from gateway.routing.targets import Target


@dataclass(frozen=True)
class ClientSettings:
    env: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    command: str = ""
    notes: list[str] = field(default_factory=list)

    def as_text(self, shell: str = "sh") -> str:
        """Each piece as it is to be pasted."""
        pieces = [shells.find(shell).exports(self.env)]
        pieces += [f"# {path}\n{content.strip()}" for path, content in self.files.items()]
        pieces += ["\n".join(f"# {note}" for note in self.notes), self.command]
        return "\n\n".join(filter(None, pieces))


@dataclass(frozen=True)
class Setup:
    url: str
    key: str
    model: str  # blank if the gateway has none yet
    target: Target | None
    table: RoutingTable
    shell: Shell

    @property
    def window(self) -> int | None:
        return self.target.profile.context_window if self.target else None

    @property
    def shown_model(self) -> str:
        return self.model or "MODEL"


def quoted(text: str) -> str:
    """A string literal that TOML, Python and JavaScript read alike."""
    return json.dumps(text, ensure_ascii=False)
