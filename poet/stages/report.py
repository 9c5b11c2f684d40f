"""Gather every cell's scores."""

from poet.files import write_json
from poet.workspace.layout import Workspace
from poet.workspace.records import About, finished_cells


def run(workspace: Workspace) -> None:
    rows = [
        vars(done.cell)
        | {
            "synthetic": About.load(workspace.data(done.cell.dataset).about).synthetic,
            "metrics": done.evaluation.test,
            "not_computed": done.evaluation.not_computed,
        }
        for done in finished_cells(workspace)
    ]
    write_json(workspace.results, rows)
