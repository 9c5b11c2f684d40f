"""Commands that run servers until they are stopped."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from poet.processes import unwind_on_terminate
from poet.tracking.location import local_store, local_uri, tracking_uri
from poet.workspace.layout import Workspace
from poet.workspace.services import Services, env_file

commands = typer.Typer()
TRAINING_VIEW = "/#/experiments?workflowType=machine_learning"  # MLflow otherwise opens on its pages for LLM traces
Port = Annotated[int, typer.Option(min=1, max=65535)]


def _start_mlflow(services: Services, port: int) -> str:
    workspace = services.workspace
    if (uri := tracking_uri(workspace)).startswith("http"):
        return uri  # a server that is running already
    if uri == local_uri(workspace):
        local_store(workspace).mkdir(parents=True, exist_ok=True)
    address = services.start_mlflow(uri, port)
    services.wait_for(f"{address}/health")
    return address


def _keep_running(services: Services) -> None:
    print("Stop with Ctrl-C.", flush=True)
    with suppress(KeyboardInterrupt):
        while services.running:
            services.check()
            time.sleep(1)


@commands.command()
def ui(mlflow_port: Port = 5000) -> None:
    """Open the workspace's runs and models in the MLflow UI."""
    unwind_on_terminate()
    with Services(Workspace.here()) as services:
        print(f"MLflow   {_start_mlflow(services, mlflow_port)}{TRAINING_VIEW}")
        _keep_running(services)


@commands.command()
def up(mlflow_port: Port = 5000, prefect_port: Port = 4200) -> None:
    """Start MLflow and Prefect, and serve the deployments."""
    unwind_on_terminate()
    workspace = Workspace.here()
    with Services(workspace) as services:
        prefect = services.start_prefect(prefect_port)
        mlflow = _start_mlflow(services, mlflow_port)
        services.wait_for(f"{prefect['PREFECT_API_URL']}/health")
        ready = workspace.private / "deployments-ready"
        ready.unlink(missing_ok=True)
        services.start("flows", ["flows", str(ready)], prefect)
        services.wait_for(ready.as_uri())
        with env_file(workspace.private / "env", prefect):
            print(f"MLflow   {mlflow}{TRAINING_VIEW}")
            address, password = prefect["PREFECT_API_URL"].removesuffix("/api"), prefect["PREFECT_API_AUTH_STRING"]
            print(f"Prefect  {address}  password: {password}")
            print("From another shell: source .poet/env && prefect deployment run poet/pipeline --watch")
            _keep_running(services)
