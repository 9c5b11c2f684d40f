"""Compare the cells that have a result, and show which have none."""

from dataclasses import asdict
from typing import Any

from poet.evaluation.comparison import DatasetResults, compare
from poet.evaluation.ratings import current_ratings
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell, group_by_dataset
from poet.evaluation.report import ReportSection, render_report
from poet.utils.files import write_json, write_text
from poet.workspace.layout import Workspace, finished_cells


def run(workspace: Workspace) -> None:
    """Write results.json with a row for each cell, comparison.json with one for each model, and report.html."""
    finished = finished_cells(workspace)
    sections = []
    for dataset, cells in group_by_dataset(finished).items():
        results = _dataset_results(workspace, dataset, cells)
        ratings = current_ratings(workspace.ratings, dataset, results.caption_files)
        sections.append(ReportSection(results, compare(results), ratings))

    write_json(workspace.results, [row for section in sections for row in _cell_rows(section)])
    write_json(workspace.comparison, [row for section in sections for row in _model_rows(section)])
    write_text(workspace.report, render_report(sections, _missing_cells(workspace, finished)))
    print(f"{workspace.report.relative_to(workspace.root)} holds {len(finished)} of {len(workspace.cells())} cells")


def _dataset_results(workspace: Workspace, dataset: str, cells: list[FinishedCell]) -> DatasetResults:
    data = workspace.data(dataset)
    return DatasetResults(
        name=dataset,
        info=DatasetInfo.load(data.about),
        cells=cells,
        caption_files={done.cell: workspace.outputs(done.cell).captions for done in cells},
        guarded_files={done.cell: workspace.outputs(done.cell).guarded for done in cells},
        count_files={done.cell: workspace.outputs(done.cell).counts for done in cells},
        items_file=data.items,
        funnel_file=data.funnel,
        text_stats_file=data.text_stats,
        failed_media_file=data.failed,
        feature_folder=data.features,
        media_folder=data.raw,
    )


def _missing_cells(workspace: Workspace, finished: list[FinishedCell]) -> dict[Cell, str]:
    """Return why each cell without a result has none."""
    have_result = {done.cell for done in finished}
    reasons = {}
    for cell in workspace.cells():
        if cell not in have_result:
            failure = workspace.outputs(cell).failure
            reasons[cell] = failure.read_text("utf-8") if failure.exists() else "It has not been run."
    return reasons


def _cell_rows(section: ReportSection) -> list[dict[str, Any]]:
    results, comparison, _ = section
    rows = []
    for done in results.cells:
        metrics = comparison.metrics[done.cell]
        reasons = comparison.not_computed | done.evaluation.not_computed  # a cell's own reason wins
        rows.append(
            {
                **asdict(done.cell),
                "synthetic": results.info.synthetic,
                "model_written": results.info.drafts,
                "metrics": metrics,
                "not_computed": {name: reason for name, reason in reasons.items() if name not in metrics},
                "risk_coverage": [point._asdict() for point in comparison.risk_coverage[done.cell]],
            }
        )
    return rows


def _model_rows(section: ReportSection) -> list[dict[str, Any]]:
    results, comparison, _ = section
    return [
        {"dataset": results.name, "model": model, "synthetic": results.info.synthetic, **asdict(row)}
        for model, row in comparison.rows.items()
    ]
