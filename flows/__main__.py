"""`python -m flows`: serve this workspace's deployments to the server at PREFECT_API_URL."""

import argparse
import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner

from flows.caption import caption
from flows.matrix import matrix
from flows.pipeline import curate, extract, pipeline, refresh, train
from poet.errors import exit_on_error
from poet.workspace.layout import Workspace

RUNS_AT_ONCE = 4  # those that change the workspace still take turns


def _schedules(name: str) -> list[DeploymentScheduleCreate]:
    """Registering a deployment again would drop those that were made in the UI."""
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        fields = ("schedule", "active", "parameters", "slug")
        earlier = client.read_deployment_by_name(f"poet/{name}").schedules
        return [DeploymentScheduleCreate(**{field: getattr(found, field) for field in fields}) for found in earlier]
    return []


def main() -> None:
    parser = argparse.ArgumentParser("python -m flows")
    parser.add_argument("--refresh", metavar="CRON", help="when to run poet/refresh, in UTC")
    parser.add_argument("--ready", type=Path, help="a file to create once the deployments exist")
    options = parser.parse_args()
    Workspace.here()
    runner = Runner(name="poet", query_seconds=2, limit=RUNS_AT_ONCE, pause_on_shutdown=False)
    for flow in (pipeline, curate, extract, train, matrix, caption, refresh):
        name = flow.fn.__name__
        when: dict[str, Any] = (
            {"cron": options.refresh} if flow is refresh and options.refresh else {"schedules": _schedules(name)}
        )
        # By module, since the flows are installed and are not files of the workspace.
        runner.add_deployment(
            RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **when)
        )
    if options.ready:
        options.ready.touch()
    asyncio.run(runner.start())


if __name__ == "__main__":
    with exit_on_error():
        main()
