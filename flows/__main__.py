"""`python -m flows`: serve this workspace's deployments to the server at PREFECT_API_URL."""

import argparse
import asyncio
from contextlib import suppress
from pathlib import Path
from typing import Any

from prefect import Flow, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.runner import Runner

from flows.caption import caption
from flows.matrix import matrix
from flows.pipeline import curate, extract, pipeline, refresh, train
from flows.tune import tune
from poet.errors import exit_on_error
from poet.workspace.layout import Workspace

RUNS_AT_ONCE = 4  # those that change the workspace still take turns
POLL_SECONDS = 2
SCHEDULE_FIELDS = ("schedule", "active", "parameters", "slug")


def main() -> None:
    parser = argparse.ArgumentParser("python -m flows")
    parser.add_argument("--refresh", metavar="CRON", help="when to run poet/refresh, in UTC")
    parser.add_argument("--ready", type=Path, help="a file to create once the deployments exist")
    options = parser.parse_args()
    Workspace.here()  # raises outside a workspace
    runner = Runner(name="poet", query_seconds=POLL_SECONDS, limit=RUNS_AT_ONCE, pause_on_shutdown=False)
    for flow in (pipeline, curate, extract, train, matrix, tune, caption, refresh):
        cron = options.refresh if flow is refresh else None
        runner.add_deployment(_deployment(flow, cron))
    if options.ready:
        options.ready.touch()
    asyncio.run(runner.start())


def _deployment(flow: Flow[..., None], cron: str | None) -> RunnerDeployment:
    name = flow.fn.__name__
    when: dict[str, Any] = {"cron": cron} if cron else {"schedules": _existing_schedules(name)}
    # By module, since the flows are installed and are not files of the workspace.
    return RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **when)


def _existing_schedules(name: str) -> list[DeploymentScheduleCreate]:
    """Return a deployment's schedules, such as those made in the UI, which registering it again would drop."""
    schedules = []
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        for schedule in client.read_deployment_by_name(f"poet/{name}").schedules:
            fields = {field: getattr(schedule, field) for field in SCHEDULE_FIELDS}
            schedules.append(DeploymentScheduleCreate(**fields))
    return schedules


if __name__ == "__main__":
    with exit_on_error():
        main()
