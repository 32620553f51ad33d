"""Optional packages, and how to install a missing one into this kind of installation."""

import importlib.util
import shlex
import sys
from pathlib import Path

from gateway.base.errors import InputError
from gateway.base.messages import Message

_ROOT = Path(__file__).parents[2]
_SERVICE = "/opt/llm-gateway/"  # where deploy/install.sh puts its virtual environments


def require(extra: str, module: str) -> None:
    """Refuse a setting that needs an extra, unless the module that the extra brings is installed."""
    if not all(map(importlib.util.find_spec, (module.partition(".")[0], module))):  # a missing parent would raise
        raise InputError(missing(extra))


def missing(extra: str) -> Message:
    return Message(
        "This needs the {extra} extra, which is not installed. In the folder of the gateway's source, run: {command}",
        code="extra_missing",
        extra=extra,
        command=_install_command(extra),
    )


def _install_command(extra: str) -> str:
    if _SERVICE in sys.prefix:
        return "sudo deploy/install.sh"
    is_clone = (_ROOT / "run").is_file()
    if is_clone and Path(sys.prefix).resolve() == (_ROOT / ".venv").resolve():
        return f"./run install {extra}"
    # Without --editable, pip would replace a clone's code with a copy that no pull changes.
    return f'{shlex.quote(sys.executable)} -m pip install {"--editable " * is_clone}".[{extra}]"'
