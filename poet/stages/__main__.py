"""`python -m poet.stages STAGE [DATASET [MODEL SEED]]`, as dvc.yaml calls it."""

import sys
from importlib import import_module

from poet.errors import exit_on_error
from poet.evaluation.records import Cell
from poet.utils.environment import configure_process
from poet.utils.processes import unwind_on_terminate
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace


def main(stage: str, *target: str) -> None:
    """Call `run` in the stage's module, with the workspace and the data set or cell that `target` names."""
    configure_process()
    unwind_on_terminate()  # so that a cancelled stage stops the Ray processes that it started
    with exit_on_error():
        use_running_s3(Workspace.find())
        import_module(f"poet.stages.{stage}").run(Workspace.here(), *_stage_arguments(target))


def _stage_arguments(target: tuple[str, ...]) -> tuple[Cell | str, ...]:
    match target:
        case (dataset, model, seed):
            return (Cell(dataset, model, int(seed)),)
        case _:
            return target


if __name__ == "__main__":
    main(*sys.argv[1:])
