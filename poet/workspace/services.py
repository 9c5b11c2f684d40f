"""Servers that run as children of one command, on loopback."""

import socket
import subprocess
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from poet.errors import PoetError
from poet.processes import child
from poet.workspace.layout import Workspace

HOST = "127.0.0.1"
SECONDS_TO_START = 180


class Services(ExitStack):
    """All that it starts is stopped when it closes."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.running: dict[str, subprocess.Popen[str]] = {}

    def start(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._log(name).parent.mkdir(parents=True, exist_ok=True)
        log = self.enter_context(self._log(name).open("w"))
        self.running[name] = self.enter_context(child(command, self.workspace.root, env, stdout=log, stderr=log))

    def wait_for(self, url: str) -> None:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + SECONDS_TO_START
        while time.monotonic() < deadline:
            self.check()
            try:
                return direct.open(url, timeout=5).close()
            except OSError:
                time.sleep(0.3)
        raise PoetError(f"{url} did not answer in {SECONDS_TO_START} s; see {self._log('*')}")

    def check(self) -> None:
        for name, process in self.running.items():
            if process.poll() is not None:
                raise PoetError(f"{name} has stopped; see {self._log(name)}")

    def _log(self, name: str) -> Path:
        return self.workspace.private / "logs" / f"{name}.log"


def require_free(port: int, option: str, host: str = HOST) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise PoetError(
            f"cannot listen on {host} port {port} ({error.strerror}); choose another with {option}"
        ) from None


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]
