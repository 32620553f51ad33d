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
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    if _SERVICE in sys.prefix:
        return _run_in_source(extra, "sudo deploy/install.sh")
    if not (_ROOT / "run").is_file():
        # pip finds the wheel installed, and fetches only what its extra needs.
        return Message(
            "This needs the {extra} extra, which is not installed. Run: {command}",
            code="extra_missing_from_wheel",
            extra=extra,
            command=f'{pip} "llm-gateway[{extra}]"',
        )
    if Path(sys.prefix).resolve() == (_ROOT / ".venv").resolve():
        return _run_in_source(extra, f"./run install {extra}")
    # Without --editable, pip would replace a clone's code with a copy that no pull changes.
    return _run_in_source(extra, f'{pip} --editable ".[{extra}]"')


def _run_in_source(extra: str, command: str) -> Message:
    return Message(
        "This needs the {extra} extra, which is not installed. In the folder of the gateway's source, run: {command}",
        code="extra_missing",
        extra=extra,
        command=command,
    )
