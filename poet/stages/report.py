"""Compare the cells that exist, and show which do not."""

from dataclasses import asdict

from poet.evaluation.comparison import compare
from poet.evaluation.records import DatasetInfo, by_dataset
from poet.evaluation.report import render_page
from poet.utils.files import write_json, write_text
from poet.workspace.layout import Workspace, finished_cells


def run(workspace: Workspace) -> None:
    finished = finished_cells(workspace)
    comparisons = {name: compare(workspace, name, cells) for name, cells in by_dataset(finished).items()}
    results, models = [], []
    for name, found in comparisons.items():
        label = {"synthetic": DatasetInfo.load(workspace.data(name).about).synthetic}
        for cell, metrics in found.metrics.items():
            lacking = {measure: reason for measure, reason in found.not_computed.items() if measure not in metrics}
            results.append(vars(cell) | label | {"metrics": metrics, "not_computed": lacking})
        models += [{"dataset": name, "model": model} | label | asdict(row) for model, row in found.rows.items()]
    write_json(workspace.results, results)
    write_json(workspace.comparison, models)
    write_text(workspace.report, render_page(workspace, finished, comparisons))
    print(f"{workspace.report.relative_to(workspace.root)} holds {len(finished)} of {len(workspace.cells())} cells")
