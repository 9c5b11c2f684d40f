"""reports/report.html."""

from collections.abc import Mapping, Sequence
from typing import Any

from poet.catalog.items import load_items
from poet.evaluation import published
from poet.evaluation.bootstrap import RESAMPLES
from poet.evaluation.content import NEAR_DUPLICATE
from poet.files import digest, read_json, read_json_lines
from poet.markup import render
from poet.reporting.comparison import Comparison
from poet.reporting.pictures import curves, thumbnails
from poet.reporting.ratings import current_ratings
from poet.workspace.layout import Workspace
from poet.workspace.records import About, FinishedCell

EXAMPLES = 6
ABLATIONS = {
    "Table 4: knowledge leveraging against the pointer": ("poet-pointer", "poet-pointer-no-kl"),
    "Table 5: without knowledge leveraging, and without spatial-temporal inference": ("poet-no-kl", "poet-gcn"),
}


def render_page(workspace: Workspace, finished: Sequence[FinishedCell], comparisons: Mapping[str, Comparison]) -> str:
    missing = {}
    for cell in (cell for cell in workspace.cells() if cell not in {done.cell for done in finished}):
        failure = workspace.outputs(cell).failure
        missing[cell] = failure.read_text("utf-8") if failure.exists() else "It has not been run."
    sections = [
        _section(workspace, name, [done for done in finished if done.cell.dataset == name], comparison)
        for name, comparison in comparisons.items()
    ]
    return render(
        "poet.reporting",
        "report.html",
        sections=sections,
        missing=missing,
        resamples=RESAMPLES,
        near_duplicate=NEAR_DUPLICATE,
    )


def _section(workspace: Workspace, name: str, cells: list[FinishedCell], comparison: Comparison) -> dict[str, Any]:
    data, models = workspace.data(name), list(comparison.rows)
    about, funnel, text = About.load(data.about), read_json(data.funnel), read_json(data.text_stats)
    paper_name = "" if about.synthetic else name.upper()
    ablations = {title: [m for m in ("poet", *names) if m in models] for title, names in ABLATIONS.items()}
    return {
        "name": name,
        "about": about,
        "comparison": comparison,
        "main_models": [model for model in models if not any(model in names for names in ABLATIONS.values())],
        "ablations": {title: names for title, names in ablations.items() if set(names) - {"poet"}},
        "has_processed": "processed/BLEU-1" in comparison.rows[models[0]].means,
        "published": published.published_scores(paper_name),
        "published_statistics": published.STATISTICS.get(paper_name, {}) | published.SPLITS.get(paper_name, {}),
        "statistics": {
            "videos": sum(funnel["items"].values()),
            "sentences": text["sentences"],
            "vocabulary": text["distinct_tokens"],
            "hours": funnel["hours"],
            **funnel["items"],
        },
        "funnel": funnel,
        "unreadable": sum(1 for _ in read_json_lines(data.failed)),
        "coverage": text["coverage"],
        "selected_on": max((done.training.selected_on for done in cells), key=lambda name: name != "nothing"),
        "ratings": current_ratings(workspace, name, cells),
        "curves": curves(cells),
        "examples": _examples(workspace, name, cells),
    }


def _examples(workspace: Workspace, name: str, cells: list[FinishedCell]) -> list[dict[str, Any]]:
    """Chosen by a hash of the id, never by score. Captions are each model's first seed's."""
    data, captions = workspace.data(name), dict[str, dict[str, str]]()
    for done in cells:
        if done.cell.model not in captions:
            rows = read_json_lines(workspace.outputs(done.cell).captions)
            captions[done.cell.model] = {row["id"]: row["caption"] for row in rows}
    tested = [item for item in load_items(data.items) if item.id in captions[cells[0].cell.model]]
    return [
        {
            "item": item,
            "frames": thumbnails(data.media(item.media)),
            "captions": {model: by_id[item.id] for model, by_id in captions.items()},
        }
        for item in sorted(tested, key=lambda item: digest("example", item.id))[:EXAMPLES]
    ]
