"""Runs MLflow, Prefect and SeaweedFS on loopback, as children of one command."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from poet.errors import PoetError
from poet.utils.environment import silence_telemetry
from poet.utils.processes import child_process, python
from poet.utils.storage import Folder, call_s3, endpoint_of, local_client_options, provider_config
from poet.workspace.credentials import BUCKET, USER, in_place_of_own_settings, secret, write_private
from poet.workspace.layout import Workspace

HOST = "127.0.0.1"
SECONDS_TO_START = 180
SECONDS_TO_ANSWER = 5
SECONDS_BETWEEN_POLLS = 0.3

# SeaweedFS's own ports, which no client uses.
SEAWEED_INNER_PORTS = (
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
    "s3.port.grpc",
)
# Without these, the filer's and the volume's own ports serve every object to anyone.
SEAWEED_SIGNING_KEYS = (
    "WEED_JWT_SIGNING_KEY",
    "WEED_JWT_SIGNING_READ_KEY",
    "WEED_JWT_FILER_SIGNING_KEY",
    "WEED_JWT_FILER_SIGNING_READ_KEY",
)


class Services(ExitStack):
    """A group of servers that log to .poet/logs, and are all stopped when it closes."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self.running: dict[str, subprocess.Popen[str]] = {}

    def start(self, name: str, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Start a server in the workspace, with `env` added to its environment."""
        silence_telemetry()
        log_path = self._log_path(name)
        log_path.parent.mkdir(parents=True, exist_ok=True)
        log = self.enter_context(log_path.open("w"))
        process = child_process(command, self.workspace.root, env, stdout=log, stderr=log)
        self.running[name] = self.enter_context(process)

    def wait_for(self, url: str) -> None:
        """Wait until a URL answers. Raises PoetError if it takes too long, or if a server stops meanwhile."""
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + SECONDS_TO_START
        while time.monotonic() < deadline:
            self.check()
            try:
                return without_proxy.open(url, timeout=SECONDS_TO_ANSWER).close()
            except OSError:
                time.sleep(SECONDS_BETWEEN_POLLS)
        raise PoetError(f"{url} did not answer in {SECONDS_TO_START} s; see {self._log_path('*')}")

    def check(self) -> None:
        """Raise PoetError if a server has stopped."""
        for name, process in self.running.items():
            if process.poll() is not None:
                raise PoetError(f"{name} has stopped; see {self._log_path(name)}")

    def _log_path(self, name: str) -> Path:
        return self.workspace.private / "logs" / f"{name}.log"


def require_free(port: int, option: str, host: str = HOST) -> None:
    """Raise PoetError if nothing can listen on a port. The message names the option that sets it."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise PoetError(
            f"cannot listen on {host} port {port} ({error.strerror}); choose another with {option}"
        ) from None


def free_ports(count: int) -> list[int]:
    """Return different ports that were free a moment ago."""
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


def start_mlflow(services: Services, name: str, store: str, port: int) -> dict[str, str]:
    """Start MLflow's server with a login, and return a client's environment. `name` names the server's log."""
    require_free(port, "--mlflow-port")
    workspace = services.workspace
    folder = workspace.private / "mlflow"
    folder.mkdir(parents=True, exist_ok=True)
    storage = os.environ.get("POET_STORAGE")
    artifacts = f"{storage}/mlflow" if storage else str(folder / "artifacts")

    password = secret(workspace, "mlflow")
    server_env = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_AUTH_CONFIG_PATH": str(_write_mlflow_auth_config(services)),
        "MLFLOW_AUTH_ADMIN_PASSWORD": password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secret(workspace, "mlflow-session"),
    }
    if storage:
        server_env |= _mlflow_s3_settings(storage)
    command = python("mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1")
    command += ["--backend-store-uri", store, "--artifacts-destination", artifacts, "--app-name", "basic-auth"]
    services.start(name, command, server_env)
    return {
        "POET_MLFLOW_UI": f"http://{HOST}:{port}",
        "MLFLOW_TRACKING_USERNAME": USER,
        "MLFLOW_TRACKING_PASSWORD": password,
    }


def _write_mlflow_auth_config(services: Services) -> Path:
    """Give the server a new list of users: the password is then today's, and no other server's login is disturbed."""
    folder = Path(services.enter_context(TemporaryDirectory(prefix="mlflow-login-", dir=services.workspace.private)))
    lines = [
        "[mlflow]",
        f"database_uri = sqlite:///{folder / 'users.db'}",
        f"admin_username = {USER}",
        "default_permission = NO_PERMISSIONS",
        "auth_cache_ttl_seconds = 60",
    ]
    config = folder / "auth.ini"
    config.write_text("\n".join(lines).replace("%", "%%"))
    return config


def _mlflow_s3_settings(storage: str) -> dict[str, str]:
    """Return the variables with which MLflow's server, which runs none of Poet's code, reaches this storage."""
    if local_client_options(storage):
        aws = in_place_of_own_settings(os.environ)
        return aws | {"MLFLOW_S3_ENDPOINT_URL": aws["AWS_ENDPOINT_URL"]}
    if required := provider_config(endpoint_of(storage)):
        return {
            "MLFLOW_BOTO_CLIENT_ADDRESSING_STYLE": required["s3"]["addressing_style"],
            "AWS_REQUEST_CHECKSUM_CALCULATION": required["request_checksum_calculation"],
        }
    return {}


def start_prefect(services: Services, port: int) -> dict[str, str]:
    """Start Prefect's server, and return a client's environment. The API can run code, so it takes a password."""
    require_free(port, "--prefect-port")
    address = f"http://{HOST}:{port}"
    login = f"{USER}:{secret(services.workspace, 'prefect')}"
    client_env = {
        "PREFECT_HOME": str(services.workspace.private / "prefect"),
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_API_AUTH_STRING": login,
    }
    server_env = {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    command = python("prefect", "server", "start", "--host", HOST, "--port", str(port))
    services.start("prefect", command, client_env | server_env)
    return client_env


def seaweed_program() -> str | None:
    """Return the path of SeaweedFS's `weed`, on the PATH or beside Python, or None."""
    return shutil.which("weed") or shutil.which("weed", path=Path(sys.executable).parent)


def start_s3(services: Services, port: int, s3_host: str = HOST) -> dict[str, str]:
    """Start SeaweedFS as an S3 server, and return a client's environment. Raises PoetError if it is not installed."""
    require_free(port, "--s3-port")
    program = seaweed_program()
    if not program:
        raise PoetError("--s3 needs SeaweedFS's `weed` on the PATH; conda-forge has it as `seaweedfs`")

    workspace = services.workspace
    folder = workspace.private / "s3"
    keys = {"accessKey": USER, "secretKey": secret(workspace, "s3")}
    identity = {"name": USER, "credentials": [keys], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    write_private(folder / "identities.json", json.dumps({"identities": [identity]}))

    inner_ports = dict(zip(SEAWEED_INNER_PORTS, free_ports(len(SEAWEED_INNER_PORTS)), strict=True))
    options = inner_ports | {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 0,
        "volume.preStopSeconds": 0,
        "s3": "true",
        "s3.ip.bind": s3_host,
        "s3.port": port,
        "s3.port.iceberg": 0,
        "s3.config": folder / "identities.json",
    }
    command = [program, "server", *(f"-{name}={value}" for name, value in options.items())]
    services.start("s3", command, dict.fromkeys(SEAWEED_SIGNING_KEYS, secret(workspace, "s3-inner")))
    return {
        "AWS_ENDPOINT_URL": f"http://{s3_host}:{port}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "POET_STORAGE": f"s3://{BUCKET}",
    }


def make_bucket(services: Services) -> None:
    """Wait for the local S3, and make its bucket. The client's environment must be set by now."""
    address = f"s3://{BUCKET}"
    services.wait_for(f"{endpoint_of(address)}/healthz")
    call_s3(lambda s3: s3.makedirs(BUCKET, exist_ok=True), address)
    Folder(address).write("ready", b"yes" * 1000)  # the first write waits for a volume
