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

from flows.parameters import name_fields
from flows.stages import flow_run_tags
from flows.summary import Summary
from poet.errors import PoetError
from poet.settings import change_settings, load_settings
from poet.tracking.origin import Trial
from poet.workspace.layout import Workspace
from poet.workspace.trials import trial_workspace

LOCK_POLL_SECONDS = 0.5


@dataclass
class Run:
    """A flow run: the workspace that it works in, which is a copy if it has overrides, and its summary so far."""

    workspace: Workspace
    summary: Summary = field(default_factory=Summary)
    trial: Trial | None = None

    def override_entries(self, **train: Any) -> None:
        """Make `train` values that were given for this run win over those of the matrix's entries under `models`.

        A value of None was not given. Any other is among the run's overrides, so the workspace is a copy.
        """
        params = self.workspace.root / "params.yaml"
        settings = load_settings(params)
        changes = {
            f"models.{name}.train.{key}": value
            for name in settings.matrix.models
            for key, value in train.items()
            if value is not None and key in settings.models[name].train
        }
        if changes:
            change_settings(params, changes)
            self.workspace = Workspace(self.workspace.root)  # a workspace reads its settings once


@contextmanager
def recorded_run(overrides: Mapping[str, Any] | None = None, fields: Mapping[str, str] | None = None) -> Iterator[Run]:
    """Yield a run that must change nothing in the workspace. Its parameters and summary go to MLflow and Prefect.

    `fields` has the form's name for each option or setting that an error may speak of.
    """
    if "DVC_STAGE" in os.environ:
        raise PoetError("a flow runs DVC stages, so it cannot be started from one")
    home = Workspace.here()
    run = Run(home)
    status = "FINISHED"
    try:
        yield run
    except PoetError as error:
        status = "FAILED"
        message = name_fields(str(error), fields or {})
        run.summary.prepend(message)
        raise PoetError(message) from None
    except Exception as error:
        status = "FAILED"
        run.summary.prepend(f"{type(error).__name__}: {error}")
        raise
    except BaseException:
        status = "KILLED"
        run.summary.prepend("The run was cancelled, or its server was stopped.")
        raise
    finally:
        _record(home, run, overrides or {}, status)


@contextmanager
def exclusive_run(overrides: Mapping[str, Any] | None = None, fields: Mapping[str, str] | None = None) -> Iterator[Run]:
    """Yield a recorded run that may change the workspace, once no other such run is at work there.

    Overrides are dotted keys of params.yaml. With any, the run works in a copy and is saved as a DVC experiment.
    """
    given = {key: name for key, name in (fields or {}).items() if key in (overrides or {})}
    with recorded_run(overrides, given) as run, ExitStack() as stack:
        lock = FileLock(run.workspace.private / "flow.lock")
        try:
            stack.enter_context(lock.acquire(timeout=0))
        except Timeout:
            get_run_logger().info("Waiting for another run in this workspace")
            stack.enter_context(lock.acquire(poll_interval=LOCK_POLL_SECONDS))
        if overrides:
            run.summary.add_table(["Setting", "Value"], list(overrides.items()))
            name = f"{flow_run.name}-{str(flow_run.id)[:4]}"
            on_saved = partial(_offer_experiment, run.summary)
            run.workspace = stack.enter_context(trial_workspace(run.workspace, name, overrides, on_saved))
            run.trial = Trial.of(run.workspace)
        yield run


def _record(workspace: Workspace, run: Run, overrides: Mapping[str, Any], status: str) -> None:
    from poet.tracking.runs import end_runs_of_flow, log_flow_run

    summary = run.summary
    kind = deployment.name or "flow"
    name = run.trial.name_run(kind) if run.trial else f"{kind} {flow_run.name}"
    tags = flow_run_tags() | (run.trial.tags() if run.trial else {})
    run_id = str(flow_run.id)
    params = {key: value for key, value in flow_run.parameters.items() if value not in (None, [], {}, "")}
    params.update(overrides)
    try:
        if status != "FINISHED":
            end_runs_of_flow(workspace, run_id, status)
        ref = log_flow_run(workspace, name, run_id, params, summary.figures, tags, status)
        summary.add_link("This run's parameters and figures", *ref)
    except PoetError as error:  # the work is done, and a missing record must not undo that
        summary.add_text(str(error))
    create_markdown_artifact(summary.markdown(), f"{kind}-summary")


def _offer_experiment(summary: Summary, experiment: str) -> None:
    summary.prepend(
        f"The stages that finished are saved as the DVC experiment {experiment}. "
        f"To adopt it, run dvc exp apply {experiment} and then dvc repro."
    )
