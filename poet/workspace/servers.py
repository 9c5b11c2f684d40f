"""How MLflow, Prefect and SeaweedFS are started. Each function gives the environment of a client."""

import json
import os
import shutil
import sys
from pathlib import Path

from poet.errors import PoetError
from poet.processes import python
from poet.storage import Folder, is_remote, on_s3
from poet.workspace.credentials import BUCKET, USER, secret, write_private
from poet.workspace.services import HOST, Services, free_ports, require_free


def start_mlflow(services: Services, store: str, port: int, login: bool, env: dict[str, str]) -> dict[str, str]:
    require_free(port, "--mlflow-port")
    workspace, folder = services.workspace, services.workspace.private / "mlflow"
    folder.mkdir(parents=True, exist_ok=True)
    artifacts = f"{env['POET_STORAGE']}/mlflow" if "POET_STORAGE" in env else str(folder / "artifacts")
    command = python("mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1")
    command += ["--backend-store-uri", store, "--artifacts-destination", artifacts]
    server, client = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, {"POET_MLFLOW_UI": f"http://{HOST}:{port}"}
    if login:
        (users := workspace.private / "mlflow-users.db").unlink(missing_ok=True)  # so the password is today's
        settings = f"database_uri = sqlite:///{users}\nadmin_username = {USER}\ndefault_permission = NO_PERMISSIONS"
        write_private(
            config := users.with_suffix(".ini"),
            f"[mlflow]\n{settings}\nauth_cache_ttl_seconds = 60\n".replace("%", "%%"),
        )
        command += ["--app-name", "basic-auth"]
        server |= {
            "MLFLOW_AUTH_CONFIG_PATH": str(config),
            "MLFLOW_AUTH_ADMIN_PASSWORD": secret(workspace, "mlflow"),
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secret(workspace, "mlflow-session"),
        }
        client |= {"MLFLOW_TRACKING_USERNAME": USER, "MLFLOW_TRACKING_PASSWORD": secret(workspace, "mlflow")}
    services.start("mlflow", command, env | server)
    return client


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
    for dataset in services.workspace.settings.datasets.values():
        if is_remote(source := dataset.source or "") and not source.startswith(f"s3://{BUCKET}/"):
            raise PoetError(
                f"--s3 would replace the S3 that holds {source}; set POET_STORAGE to a folder there instead"
            )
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
    services.wait_for(f"{os.environ['AWS_ENDPOINT_URL']}/healthz")
    on_s3(lambda s3: s3.makedirs(BUCKET, exist_ok=True), BUCKET)
    Folder(f"s3://{BUCKET}").write("ready", b"yes" * 1000)  # the first write waits for a volume
