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
from poet.utils.processes import child_process, python
from poet.utils.storage import Folder, endpoint_of, local_client_options, on_s3, provider_config
from poet.workspace.credentials import BUCKET, USER, in_place_of_own_settings, secret, write_private
from poet.workspace.layout import Workspace

# Servers that run as children of one command, on loopback.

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
        self.running[name] = self.enter_context(
            child_process(command, self.workspace.root, env, stdout=log, stderr=log)
        )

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


# How MLflow, Prefect and SeaweedFS are started. Each `start_` function gives the environment of a client.


def start_mlflow(services: Services, name: str, store: str, port: int) -> dict[str, str]:
    """With a login. `name` names the server's log."""
    require_free(port, "--mlflow-port")
    workspace = services.workspace
    folder = workspace.private / "mlflow"
    folder.mkdir(parents=True, exist_ok=True)
    storage = os.environ.get("POET_STORAGE")
    artifacts = f"{storage}/mlflow" if storage else str(folder / "artifacts")
    # Each server has a new list of users: the password is then today's, and no other server's login is disturbed.
    login = Path(services.enter_context(TemporaryDirectory(prefix="mlflow-login-", dir=workspace.private)))
    settings = [
        "[mlflow]",
        f"database_uri = sqlite:///{login / 'users.db'}",
        f"admin_username = {USER}",
        "default_permission = NO_PERMISSIONS",
        "auth_cache_ttl_seconds = 60",
    ]
    (login / "auth.ini").write_text("\n".join(settings).replace("%", "%%"))
    password = secret(workspace, "mlflow")
    server = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_AUTH_CONFIG_PATH": str(login / "auth.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": password,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secret(workspace, "mlflow-session"),
    }
    if storage:
        server |= _mlflow_s3_settings(storage)
    command = python("mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1")
    command += ["--backend-store-uri", store, "--artifacts-destination", artifacts, "--app-name", "basic-auth"]
    services.start(name, command, server)
    return {
        "POET_MLFLOW_UI": f"http://{HOST}:{port}",
        "MLFLOW_TRACKING_USERNAME": USER,
        "MLFLOW_TRACKING_PASSWORD": password,
    }


def _mlflow_s3_settings(storage: str) -> dict[str, str]:
    """The variables with which MLflow's server, which runs none of Poet's code, reaches this storage."""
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
    """The API can run code, so it takes a password even on loopback."""
    require_free(port, "--prefect-port")
    address, login = f"http://{HOST}:{port}", f"{USER}:{secret(services.workspace, 'prefect')}"
    client = {
        "PREFECT_HOME": str(services.workspace.private / "prefect"),
        "PREFECT_API_URL": f"{address}/api",
        "PREFECT_API_AUTH_STRING": login,
    }
    server = {
        "PREFECT_SERVER_API_AUTH_STRING": login,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": address,
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    }
    services.start(
        "prefect", python("prefect", "server", "start", "--host", HOST, "--port", str(port)), client | server
    )
    return client


def seaweed_program() -> str | None:
    return shutil.which("weed") or shutil.which("weed", path=Path(sys.executable).parent)


def start_s3(services: Services, port: int, s3_host: str = HOST) -> dict[str, str]:
    require_free(port, "--s3-port")
    if not (program := seaweed_program()):
        raise PoetError("--s3 needs SeaweedFS's `weed` on the PATH; conda-forge has it as `seaweedfs`")
    workspace, folder = services.workspace, services.workspace.private / "s3"
    keys = {"accessKey": USER, "secretKey": secret(workspace, "s3")}
    identity = {"name": USER, "credentials": [keys], "actions": ["Admin", "Read", "Write", "List", "Tagging"]}
    write_private(folder / "identities.json", json.dumps({"identities": [identity]}))
    inner = [f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")]
    options = dict(zip([*inner, "s3.port.grpc"], free_ports(7), strict=True)) | {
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
    # Without these, the filer's and the volume's own ports serve every object to anyone.
    signed = {
        f"WEED_JWT_{part}SIGNING_{use}KEY": secret(workspace, "s3-inner")
        for part in ("", "FILER_")
        for use in ("", "READ_")
    }
    services.start("s3", [program, "server", *(f"-{name}={value}" for name, value in options.items())], signed)
    return {
        "AWS_ENDPOINT_URL": f"http://{s3_host}:{port}",
        "AWS_ACCESS_KEY_ID": keys["accessKey"],
        "AWS_SECRET_ACCESS_KEY": keys["secretKey"],
        "AWS_DEFAULT_REGION": "us-east-1",
        "POET_STORAGE": f"s3://{BUCKET}",
    }


def make_bucket(services: Services) -> None:
    """Once the client's environment is set."""
    address = f"s3://{BUCKET}"
    services.wait_for(f"{endpoint_of(address)}/healthz")
    on_s3(lambda s3: s3.makedirs(BUCKET, exist_ok=True), address)
    Folder(address).write("ready", b"yes" * 1000)  # the first write waits for a volume
