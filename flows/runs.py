"""What every flow run does around its own work: wait its turn, isolate its overrides, and leave a record."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from filelock import FileLock, Timeout
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import deployment, flow_run

from flows.summary import Summary
from poet.errors import PoetError
from poet.workspace.layout import Workspace
from poet.workspace.trials import trial


@dataclass
class Run:
    workspace: Workspace
    summary: Summary = field(default_factory=Summary)


@contextmanager
def recorded(overrides: Mapping[str, Any] = {}) -> Iterator[Run]:
    """A run that changes nothing in the workspace. Its parameters and summary go to MLflow and to Prefect."""
    if "DVC_STAGE" in os.environ:
        raise PoetError("a flow runs DVC stages, so it cannot be started from one")
    run, status = Run(home := Workspace.here()), "FAILED"
    try:
        yield run
        status = "FINISHED"
    except PoetError as error:
        run.summary.say(str(error))
        raise
    except BaseException:  # a cancellation has no time for records
        status = ""
        raise
    finally:
        if status:
            _record(home, run.summary, overrides, status)


def _record(workspace: Workspace, summary: Summary, overrides: Mapping[str, Any], status: str) -> None:
    from poet.tracking.reports import log_flow_run

    kind, given = (
        deployment.name or "flow",
        {k: v for k, v in flow_run.parameters.items() if v not in (None, [], {}, "")},
    )
    try:
        own = log_flow_run(
            workspace, f"{kind} {flow_run.name}", str(flow_run.id), given | dict(overrides), summary.figures, status
        )
        summary.link("This run's parameters and figures", *own)
    except PoetError as error:  # the work is done, and a missing record must not undo that
        summary.say(str(error))
    create_markdown_artifact(summary.markdown(), f"{kind}-summary")


@contextmanager
def in_turn(overrides: Mapping[str, Any] = {}) -> Iterator[Run]:
    """Overrides are dotted keys of params.yaml. With any, the run works in a copy and is saved as a DVC experiment."""
    with recorded(overrides) as run, ExitStack() as stack:
        lock = FileLock(run.workspace.private / "flow.lock")
        try:
            stack.enter_context(lock.acquire(timeout=0))
        except Timeout:
            get_run_logger().info("Waiting for another run in this workspace")
            stack.enter_context(lock.acquire(poll_interval=0.5))
        if overrides:
            name = f"{flow_run.name}-{str(flow_run.id)[:4]}"
            run.workspace, name = stack.enter_context(trial(run.workspace, name, overrides))
            run.summary.say(f"This is the DVC experiment {name}. To adopt it: dvc exp apply {name} && dvc repro")
            run.summary.table(["Setting", "Value"], list(overrides.items()))
        yield run
