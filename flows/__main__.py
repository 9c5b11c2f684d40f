"""`python -m flows [READY_FILE]`: serve this workspace's deployments to the server at PREFECT_API_URL."""

import asyncio
import sys
from pathlib import Path

from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.runner import Runner

from flows.matrix import matrix
from flows.pipeline import pipeline
from poet.errors import exit_on_error
from poet.workspace.layout import Workspace


def main(ready_file: str | None = None) -> None:
    Workspace.here()
    runner = Runner(name="poet", query_seconds=2, limit=1)
    for name, flow in (("pipeline", pipeline), ("matrix", matrix)):
        # By module, since the flows are installed and are not files of the workspace.
        runner.add_deployment(RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH))
    if ready_file:
        Path(ready_file).touch()
    asyncio.run(runner.start())


if __name__ == "__main__":
    with exit_on_error():
        main(*sys.argv[1:])
