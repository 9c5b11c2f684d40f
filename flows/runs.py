"""What every flow run does around its own work: wait its turn, isolate its overrides, and leave a record."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from filelock import FileLock, Timeout
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.runtime import deployment, flow_run

from flows.summary import Summary
from poet.errors import PoetError
from poet.workspace.layout import Workspace
from poet.workspace.trials import trial_workspace


@dataclass
class Run:
    workspace: Workspace
    summary: Summary = field(default_factory=Summary)


@contextmanager
def recorded(overrides: Mapping[str, Any] = {}) -> Iterator[Run]:
    """A run that changes nothing in the workspace. Its parameters and summary go to MLflow and to Prefect."""
    if "DVC_STAGE" in os.environ:
        raise PoetError("a flow runs DVC stages, so it cannot be started from one")
    home = Workspace.here()
    run = Run(home)
    status = "FINISHED"
    try:
        yield run
    except Exception as error:
        status = "FAILED"
        run.summary.say_first(str(error) if isinstance(error, PoetError) else f"{type(error).__name__}: {error}")
        raise
    except BaseException:
        status = "KILLED"
        run.summary.say_first("The run was cancelled, or its server was stopped.")
        raise
    finally:
        _record(home, run.summary, overrides, status)


def _record(workspace: Workspace, summary: Summary, overrides: Mapping[str, Any], status: str) -> None:
    from poet.tracking.runs import end_runs_of_flow, log_flow_run

    kind = deployment.name or "flow"
    given = {name: value for name, value in flow_run.parameters.items() if value not in (None, [], {}, "")}
    try:
        if status != "FINISHED":
            end_runs_of_flow(workspace, str(flow_run.id), status)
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
            run.summary.table(["Setting", "Value"], list(overrides.items()))
            name = f"{flow_run.name}-{str(flow_run.id)[:4]}"
            run.workspace = stack.enter_context(
                trial_workspace(run.workspace, name, overrides, partial(_offer, run.summary))
            )
        yield run


def _offer(summary: Summary, experiment: str) -> None:
    summary.say_first(
        f"The stages that finished are saved as the DVC experiment {experiment}. "
        f"To adopt it, run dvc exp apply {experiment} and then dvc repro."
    )
