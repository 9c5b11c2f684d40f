"""`python -m poet.stages STAGE [DATASET [MODEL SEED]]`, as dvc.yaml calls it."""

import sys
from importlib import import_module

from poet.errors import exit_on_error
from poet.evaluation.records import Cell
from poet.utils.processes import unwind_on_terminate
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace


def main(stage: str, *target: str) -> None:
    unwind_on_terminate()  # so that a cancelled stage stops the Ray processes that it started
    arguments = [Cell(target[0], target[1], int(target[2]))] if len(target) == 3 else target
    with exit_on_error():
        use_running_s3(Workspace.find())
        import_module(f"poet.stages.{stage}").run(Workspace.here(), *arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
