"""Commands that run the platform's servers until they are stopped."""

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from poet.cli.options import Port
from poet.tracking.location import tracking_uri, ui_page
from poet.utils.processes import python, unwind_on_terminate
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.workspace.services import Services

commands = typer.Typer()

WithS3 = Annotated[bool, typer.Option("--s3", help="Also start SeaweedFS, and keep caches and artefacts on it.")]
RefreshCron = Annotated[str, typer.Option(metavar="CRON", help="When to run poet/refresh, in UTC: '0 3 * * *'.")]


@commands.command()
def ui(mlflow_port: Port = 5000) -> None:
    """Open the workspace's runs and models in the MLflow UI."""
    from poet.workspace.services import Services

    unwind_on_terminate()
    with Services(Workspace.here()) as services:
        _print_mlflow(services.workspace, _start_mlflow(services, "mlflow-ui", mlflow_port))
        _keep_running(services)


@commands.command()
def up(
    s3: WithS3 = False,
    refresh: RefreshCron = "",
    mlflow_port: Port = 5000,
    prefect_port: Port = 4200,
    s3_port: Port = 8333,
) -> None:
    """Start MLflow and Prefect, and serve the deployments."""
    from poet.workspace import credentials
    from poet.workspace.services import Services, make_bucket, start_prefect, start_s3

    unwind_on_terminate()
    workspace = Workspace.here()
    with credentials.hold_server_lock(workspace), Services(workspace) as services:
        env = start_prefect(services, prefect_port)
        if s3:
            local_s3 = start_s3(services, s3_port)
            env |= credentials.with_local_prefix(local_s3)
            os.environ.update(env)
            services.enter_context(credentials.local_dvc_remotes(workspace, local_s3))
            make_bucket(services)
        env |= _start_mlflow(services, "mlflow", mlflow_port)
        services.wait_for(f"{env['PREFECT_API_URL']}/health")
        _serve_deployments(services, refresh, env)
        credentials.publish_environment(workspace, env)
        _print_mlflow(workspace, env)
        print(f"Prefect  {env['PREFECT_API_URL'].removesuffix('/api')}  password: {env['PREFECT_API_AUTH_STRING']}")
        if s3:
            print(f"S3       {local_s3['AWS_ENDPOINT_URL']}  bucket: {credentials.BUCKET}  keys: in .poet/s3.env")
        print("From another shell: source .poet/env && prefect deployment run poet/pipeline --watch")
        _keep_running(services)


def _start_mlflow(services: "Services", name: str, port: int) -> dict[str, str]:
    """Start MLflow's server, unless the workspace logs to one already, and return a client's environment."""
    from poet.workspace.services import start_mlflow

    uri = tracking_uri(services.workspace)
    if uri.startswith("http"):
        return {"POET_MLFLOW_UI": uri}
    env = start_mlflow(services, name, uri, port)
    services.wait_for(f"{env['POET_MLFLOW_UI']}/health")
    return env


def _serve_deployments(services: "Services", refresh: str, env: dict[str, str]) -> None:
    ready = services.workspace.private / "deployments-ready"
    ready.unlink(missing_ok=True)
    services.start("flows", python("flows", "--ready", str(ready), "--refresh", refresh), env)
    services.wait_for(ready.as_uri())


def _print_mlflow(workspace: Workspace, env: dict[str, str]) -> None:
    from poet.tracking.server import first_experiment

    address = env["POET_MLFLOW_UI"]
    experiment = first_experiment(workspace, address, {**os.environ, **env})
    line = f"MLflow   {ui_page(address, experiment)}"
    if "MLFLOW_TRACKING_PASSWORD" in env:
        line += f"  user: {env['MLFLOW_TRACKING_USERNAME']}  password: {env['MLFLOW_TRACKING_PASSWORD']}"
    print(line)
    if not experiment:  # from its list, MLflow opens any experiment on the page for LLM traces
        print('         To see the runs of an experiment there, choose "Model training" at the top left.')


def _keep_running(services: "Services") -> None:
    """Return on Ctrl-C. Raises PoetError if a service stops."""
    print("Stop with Ctrl-C.", flush=True)
    with suppress(KeyboardInterrupt):
        while services.running:
            services.check()
            time.sleep(1)
