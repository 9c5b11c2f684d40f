"""The local MLflow and Prefect servers, on loopback."""

import os
import secrets
import shlex
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from poet.errors import PoetError
from poet.privacy import QUIET
from poet.processes import child
from poet.workspace.layout import Workspace

HOST = "127.0.0.1"
SECONDS_TO_START = 120


class Services(ExitStack):
    """All that it starts is stopped when it closes."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.running: dict[str, subprocess.Popen[str]] = {}

    def start(self, name: str, module: Sequence[str], env: Mapping[str, str]) -> None:
        self._log(name).parent.mkdir(parents=True, exist_ok=True)
        log = self.enter_context(self._log(name).open("w"))
        self.running[name] = self.enter_context(child(module, self.workspace.root, env, stdout=log, stderr=log))

    def start_mlflow(self, store: str, port: int) -> str:
        require_free(port, "MLflow")
        command = [
            "mlflow",
            "server",
            "--backend-store-uri",
            store,
            "--host",
            HOST,
            "--port",
            str(port),
            "--workers",
            "1",
        ]
        artifacts = ["--artifacts-destination", str(self.workspace.private / "mlflow" / "artifacts")]
        self.start("mlflow", command + artifacts, {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"})
        return f"http://{HOST}:{port}"

    def start_prefect(self, port: int) -> dict[str, str]:
        """Gives a client's environment. The API can run code, so it takes a password even on loopback."""
        require_free(port, "Prefect")
        address, login = f"http://{HOST}:{port}", f"poet:{secrets.token_urlsafe(16)}"
        client = {
            "PREFECT_HOME": str(self.workspace.private / "prefect"),
            "PREFECT_API_URL": f"{address}/api",
            "PREFECT_API_AUTH_STRING": login,
        }
        server = {
            "PREFECT_SERVER_API_AUTH_STRING": login,
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address,
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        }
        self.start("prefect", ["prefect", "server", "start", "--host", HOST, "--port", str(port)], client | server)
        return client

    def wait_for(self, url: str) -> None:
        direct, deadline = (
            urllib.request.build_opener(urllib.request.ProxyHandler({})),
            time.monotonic() + SECONDS_TO_START,
        )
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


def require_free(port: int, name: str) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        raise PoetError(f"port {port} is taken; choose another with --{name.lower()}-port") from None


@contextmanager
def env_file(path: Path, values: Mapping[str, str]) -> Iterator[None]:
    """A file for other shells to source, readable by its owner alone."""
    lines = {name: os.environ[name] for name in QUIET} | dict(values)
    path.touch(0o600)
    path.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in lines.items()))
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
