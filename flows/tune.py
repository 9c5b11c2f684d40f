"""A search for each model's best settings, as a flow."""

from typing import Annotated

from prefect import flow
from pydantic import Field

from flows.runs import exclusive_run
from flows.stages import run_command
from poet.settings import load_settings
from poet.utils.processes import python


@flow(name="poet")
def tune(
    models: Annotated[list[str] | None, Field(description="Models: those of the matrix that train, if empty")] = None,
    over: Annotated[
        list[str] | None, Field(description="Settings to search: such as train.lr=0.001..0.01 or model.width=128,256")
    ] = None,
    trials: Annotated[int, Field(description="Trials for each model", ge=2, le=1000)] = 8,
    dataset: Annotated[str | None, Field(description="Data set: the first in params.yaml, if empty")] = "",
) -> None:
    """Search on validation rows, and write each winner to its entry in params.yaml. A rerun carries on."""
    from poet.tracking.tuning import tuning_experiment

    flags = [f"--trials={trials}", *(f"--over={setting}" for setting in over or ())]
    flags += [f"--dataset={dataset}"] if dataset else []
    with exclusive_run() as run:
        before = run.workspace.settings.models
        run_command(run.workspace, "tuning", python("poet", "tune", *flags, "--", *(models or ())))
        after = load_settings(run.workspace.root / "params.yaml").models
        changed = [
            (name, entry.model_dump(exclude_defaults=True)) for name, entry in after.items() if entry != before[name]
        ]
        if changed:
            run.summary.add_table(["Model", "Its new entry in params.yaml"], changed)
        else:
            run.summary.add_text("No trial beat the present settings.")
        run.summary.add_link("The trials", tuning_experiment(run.workspace))
