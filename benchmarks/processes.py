"""A server's processes: started in a clean environment, measured through /proc, and stopped as a group."""

import contextlib
import os
import resource
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parents[1]
START_SECONDS = 180


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def allow_many_sockets() -> None:
    """For this process and all that it starts."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Server:
    """Leaving a `with` block stops it. Its folder is its HOME, and holds its log."""

    def __init__(
        self, command: Sequence[object], folder: Path, port: int, env: dict[str, str], key: str = "", cwd: Path = ROOT
    ) -> None:
        folder.mkdir(exist_ok=True)
        self.command = list(map(str, command))
        self.folder, self.port, self.key, self.cwd = folder, port, key, cwd
        self.env = {"HOME": str(folder), **env}
        self.log = folder / "server.log"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        """Returns when the port is open."""
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=self.cwd,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        deadline = time.monotonic() + START_SECONDS
        while self.running and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.005)
        raise RuntimeError(f"{self.folder.name} did not start:\n{self.log.read_text()[-3000:]}")

    def kill(self) -> None:
        if self.process:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            while self.pids():  # a dying worker still holds the port
                time.sleep(0.01)
            self.process = None

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    @property
    def master(self) -> int:
        assert self.process
        return self.process.pid

    def pids(self) -> list[int]:
        return sorted(self._stats())

    def workers(self) -> list[int]:
        return [pid for pid in self.pids() if pid != self.master]

    def cpu_seconds(self) -> float:
        """User and system time, of all threads and of children that have ended."""
        return sum(int(ticks) for stat in self._stats().values() for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, measure: str = "VmRSS") -> float:
        """Resident memory; `VmHWM` is its peak."""
        lines = (line for pid in self.pids() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith(measure)) / 1024

    def descriptors(self) -> list[Counter[str]]:
        """For each process, how many lead to each file or socket."""
        found: dict[int, Counter[str]] = {pid: Counter() for pid in self.pids()}
        for pid, files in found.items():
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    files[os.readlink(link)] += 1
        return list(found.values())

    def _stats(self) -> dict[int, list[str]]:
        """For each living process of the group, the fields of /proc/PID/stat that follow its name."""
        found = {}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getpgid(pid) == self.master:
                    found[pid] = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return {pid: stat for pid, stat in found.items() if stat and (stat[0] != "Z" or int(stat[17]) > 1)}
