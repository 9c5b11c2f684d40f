"""Renders the comparison of all cells as one HTML file."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from PIL import Image

from poet.catalog.items import load_items
from poet.errors import MediaError
from poet.evaluation import published
from poet.evaluation.comparison import Comparison
from poet.evaluation.content import NEAR_DUPLICATE
from poet.evaluation.ratings import current_ratings
from poet.evaluation.records import DatasetInfo, FinishedCell
from poet.evaluation.statistics import RESAMPLES
from poet.utils.files import digest, read_json, read_json_lines
from poet.utils.markup import data_uri, jpeg_uri, render
from poet.utils.storage import Location
from poet.vision.frames import sample_frames
from poet.workspace.layout import Workspace

# reports/report.html.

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
        "poet.evaluation",
        "report.html",
        sections=sections,
        missing=missing,
        resamples=RESAMPLES,
        near_duplicate=NEAR_DUPLICATE,
    )


def _section(workspace: Workspace, name: str, cells: list[FinishedCell], comparison: Comparison) -> dict[str, Any]:
    data, models = workspace.data(name), list(comparison.rows)
    about, funnel, text = DatasetInfo.load(data.about), read_json(data.funnel), read_json(data.text_stats)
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


# Curves and thumbnails as data URIs, so that the report is one file.

CURVES = {"train/loss": "Training loss", "val/loss": "Validation loss", "val/CIDEr": "Validation CIDEr (greedy)"}
THUMBNAILS, THUMBNAIL_SIZE = 4, 128


def curves(cells: Sequence[FinishedCell]) -> str | None:
    """A line for each trained cell, coloured by model."""
    if not (cells := [done for done in cells if done.training.history]):
        return None
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = [name for name in CURVES if name in cells[0].training.history[-1] or name == "train/loss"]
    models, figure = list(dict.fromkeys(done.cell.model for done in cells)), Figure((12, 3.4), layout="constrained")
    lines = {}
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for done in cells:
            values, index = (
                [epoch.get(name, math.nan) for epoch in done.training.history],
                models.index(done.cell.model),
            )
            style = {"color": f"C{index % 10}", "linestyle": "-" if index < 10 else "--", "linewidth": 1.2}
            (lines[done.cell.model],) = axes.plot(range(1, len(values) + 1), values, **style)
        axes.set(title=CURVES[name], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False, fontsize="small")
    with matplotlib.rc_context({"svg.hashsalt": "poet", "svg.fonttype": "none"}):  # the same bytes every time
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_uri("svg+xml", content)


def thumbnails(paths: Sequence[Location]) -> list[str]:
    try:
        pictures = sample_frames(paths, THUMBNAILS, THUMBNAIL_SIZE)
    except MediaError:  # released features have no pictures, and raw data may not have been pulled
        return []
    return [jpeg_uri(Image.fromarray(picture)) for picture in pictures]
