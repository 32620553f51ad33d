"""Runs the real coding agents, each in an empty home with only the settings that it is given and telemetry off."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

QUIET_ENV = {
    "claude-code": {
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_ERROR_REPORTING": "1",
    },
    "codex": {},
    "gemini-cli": {"GEMINI_CLI_NO_RELAUNCH": "true"},
    "opencode": {
        f"OPENCODE_DISABLE_{what}": "1"
        for what in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE")
    },
}
QUIET_FILES = {
    "gemini-cli": {
        "~/.gemini/settings.json": {
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False},
        }
    },
    "opencode": {"~/.config/opencode/opencode.json": {"autoupdate": False, "share": "disabled", "snapshot": False}},
}
QUIET_CODEX = [
    "--config=check_for_update_on_startup=false",
    "--config=analytics.enabled=false",
    "--config=feedback.enabled=false",
    "--config=features.plugins=false",
    "--config=approval_policy=never",
    "--config=sandbox_mode=read-only",
]
HEADLESS = {
    "claude-code": ["--print"],
    "codex": ["exec", "--skip-git-repo-check", *QUIET_CODEX],
    "gemini-cli": ["--skip-trust", "--prompt"],
    "opencode": ["run", "--pure"],
}


class Agent:
    def __init__(self, programs, folder, name, settings):
        """`settings` is what `gateway connect NAME --json` prints."""
        self.home, self.work = folder / "home", folder / "work"
        self.home.mkdir()
        self.work.mkdir()
        program, *arguments = shlex.split(settings["command"])
        self.command = [programs / program, *arguments, *HEADLESS[name]]
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([str(Path(shutil.which("node")).parent), os.defpath]),
            **settings["env"],
            **QUIET_ENV[name],
        }
        files = dict(settings["files"])
        for path, quiet in QUIET_FILES.get(name, {}).items():
            files[path] = json.dumps(json.loads(files.get(path, "{}")) | quiet)
        for path, content in files.items():
            file = self.home / path.removeprefix("~/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)

    def run(self, *arguments):
        """Returns what the agent printed as its answer. The last argument is the prompt."""
        with subprocess.Popen(
            [*self.command, *arguments],
            cwd=self.work,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        ) as process:
            try:
                answer, errors = process.communicate(timeout=150)
            finally:
                # The npm launchers start children, which must not outlive a timeout.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        assert process.returncode == 0, answer + errors[-3000:]
        return answer
