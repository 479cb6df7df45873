"""Runs `semlink` commands as separate processes, as users do."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

import psutil

from link_core.errors import UnreachableError

Found = TypeVar("Found")
SEMLINK = (sys.executable, "-m", "semlink")


def wait_for(condition: Callable[[], Found | None], what: str, timeout_s: float = 60) -> Found:
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise UnreachableError(f"waited {timeout_s:g} s for {what}")
        time.sleep(0.02)
    return found


class Service:
    """Its output goes to `log`. Give it port 0, and read back the port that it took."""

    def __init__(self, log: Path, *arguments: object) -> None:
        self.log = log
        with log.open("w") as output:
            self.process = psutil.Popen([*SEMLINK, *map(str, arguments)], stdout=output, stderr=subprocess.STDOUT)

    def said(self, pattern: str) -> str:
        def search() -> re.Match[str] | None:
            ended, match = self.process.poll() is not None, re.search(pattern, self.log.read_text())
            if ended and not match:
                raise UnreachableError(f"a service stopped: {self.log.read_text().strip()[-2000:]}")
            return match

        return wait_for(search, f"{pattern!r} in {self.log}")[1]

    @property
    def address(self) -> str:
        return self.said(r"listening on ([^\s,]+)")

    @property
    def http(self) -> str:
        return self.said(r"HTTP on (\S+)")

    @property
    def cpu_s(self) -> float:
        return sum(self.process.cpu_times()[:2])

    @property
    def peak_mb(self) -> float:
        """Linux only."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1000

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()
