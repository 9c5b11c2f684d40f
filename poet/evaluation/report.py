"""The comparison of all cells as one HTML file, with its curves and thumbnails inside as data URIs."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from PIL import Image

from poet.catalog.items import load_items
from poet.errors import MediaError
from poet.evaluation import published
from poet.evaluation.comparison import Comparison, DatasetResults, headline_measures
from poet.evaluation.content import NEAR_DUPLICATE
from poet.evaluation.details import EMPTY_DENOMINATORS, NO_DETAILS, CurvePoint
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER
from poet.evaluation.ratings import Ratings
from poet.evaluation.records import Cell, FinishedCell, read_captions
from poet.evaluation.statistics import RESAMPLES
from poet.utils.files import digest, read_json, read_json_lines
from poet.utils.markup import data_uri, jpeg_uri, render
from poet.utils.storage import Location, locate
from poet.vision.frames import sample_frames

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

ABLATIONS = {
    "Table 4: knowledge leveraging against the pointer": ("poet-pointer", "poet-pointer-no-kl"),
    "Table 5: without knowledge leveraging, and without spatial-temporal inference": ("poet-no-kl", "poet-gcn"),
}
CURVE_TITLES = {"train/loss": "Training loss", "val/loss": "Validation loss", "val/CIDEr": "Validation CIDEr (greedy)"}
INTERVAL_TITLES = {
    "CIDEr": "Test CIDEr",
    "guarded/CIDEr": "Test CIDEr with the guard",
    "processed/CIDEr": "Test CIDEr on processed references",
}
INCHES_PER_MODEL = 0.28
FIGURE_INCHES = (12, 3.4)
RISK_COVERAGE_INCHES = (7, 3.4)
COLOURS = 10  # in matplotlib's cycle; further models get dashed lines
EXAMPLES = 6
THUMBNAILS = 4  # for each example
THUMBNAIL_SIZE = 128


class ReportSection(NamedTuple):
    """What the report shows of one data set."""

    results: DatasetResults
    comparison: Comparison
    ratings: Ratings | None


def render_report(sections: Sequence[ReportSection], missing: Mapping[Cell, str]) -> str:
    """Return the report's HTML. `missing` says why each cell without a result has none."""
    return render(
        "poet.evaluation",
        "report.html",
        sections=[_template_values(section) for section in sections],
        missing=missing,
        resamples=RESAMPLES,
        min_items=MIN_ITEMS_FOR_CIDER,
        near_duplicate=NEAR_DUPLICATE,
    )


def _template_values(section: ReportSection) -> dict[str, Any]:
    results, comparison, ratings = section
    models = list(comparison.rows)
    ablated_models = {model for variants in ABLATIONS.values() for model in variants}
    funnel = read_json(results.funnel_file)
    text_stats = read_json(results.text_stats_file)
    name_in_paper = "" if results.info.synthetic else results.name.upper()
    selection_metrics = (done.training.selected_on for done in results.cells)
    return {
        "name": results.name,
        "info": results.info,
        "comparison": comparison,
        "main_models": [model for model in models if model not in ablated_models],
        "ablations": _ablation_tables(models),
        "has_guarded": any("guarded/accepted" in row.means for row in comparison.rows.values()),
        "guarded_not_computed": _detail_reasons(results.cells),
        "published": published.published_scores(name_in_paper),
        "published_statistics": published.published_statistics(name_in_paper),
        "statistics": {
            "videos": sum(funnel["items"].values()),
            "sentences": text_stats["sentences"],
            "vocabulary": text_stats["distinct_tokens"],
            "hours": funnel["hours"],
            **funnel["items"],
        },
        "funnel": funnel,
        "unreadable": sum(1 for _ in read_json_lines(results.failed_media_file)),
        "coverage": text_stats["coverage"],
        "selected_on": next((metric for metric in selection_metrics if metric != "nothing"), "nothing"),
        "ratings": ratings,
        "intervals": _plot_intervals(comparison),
        "curves": _plot_curves(results.cells),
        "risk_coverage": _plot_risk_coverage(comparison.risk_coverage, _colour_order(results.cells)),
        "examples": _examples(results),
    }


def _ablation_tables(models: Sequence[str]) -> dict[str, list[str]]:
    """Return each table's models by its title. A table is left out if none of its variants was run."""
    tables = {}
    for title, variants in ABLATIONS.items():
        if any(variant in models for variant in variants):
            tables[title] = [model for model in ("poet", *variants) if model in models]
    return tables


def _detail_reasons(cells: Sequence[FinishedCell]) -> list[str]:
    """Return each reason for which a cell lacks a measure of details, once."""
    reasons = {reason for done in cells for reason in done.evaluation.not_computed.values()}
    return [reason for reason in (NO_DETAILS, *EMPTY_DENOMINATORS.values()) if reason in reasons]


def _examples(results: DatasetResults) -> list[dict[str, Any]]:
    """Return some test items with each model's caption from its first seed. A hash chooses them, never a score."""
    captions: dict[str, dict[str, str]] = {}
    for done in results.cells:
        if done.cell.model not in captions:
            captions[done.cell.model] = read_captions(results.caption_files[done.cell])

    test_ids = captions[results.cells[0].cell.model].keys()
    test_items = [item for item in load_items(results.items_file) if item.id in test_ids]
    test_items.sort(key=lambda item: digest("example", item.id))

    examples = []
    for item in test_items[:EXAMPLES]:
        frames = _thumbnails([locate(results.media_folder, name) for name in item.media])
        item_captions = {model: by_id[item.id] for model, by_id in captions.items()}
        examples.append({"item": item, "frames": frames, "captions": item_captions})
    return examples


def _thumbnails(files: Sequence[Location]) -> list[str]:
    try:
        pictures = sample_frames(files, THUMBNAILS, THUMBNAIL_SIZE)
    except MediaError:  # released features have no pictures, and raw data may not have been pulled
        return []
    return [jpeg_uri(Image.fromarray(picture)) for picture in pictures]


def _plot_intervals(comparison: Comparison) -> str | None:
    """Return an SVG of each model's CIDEr with its interval, the best on top, or None if CIDEr is not computed."""
    rows = comparison.rows
    headlines = headline_measures(comparison.prefix)
    measures = [name for name in headlines if all(name in row.estimates for row in rows.values())]
    if not measures:
        return None
    from matplotlib.figure import Figure

    models = sorted(rows, key=lambda model: rows[model].means[measures[0]], reverse=True)
    labels = [f"{model} †" if rows[model].still_improving else model for model in models]
    figure = Figure((FIGURE_INCHES[0], 0.8 + INCHES_PER_MODEL * len(models)), layout="constrained")
    (panels,) = figure.subplots(1, len(measures), sharex=True, sharey=True, squeeze=False)
    for axes, measure in zip(panels, measures, strict=True):
        estimates = [rows[model].estimates[measure] for model in models]
        axes.hlines(labels, [estimate.low for estimate in estimates], [estimate.high for estimate in estimates])
        axes.plot([estimate.value for estimate in estimates], labels, "o", clip_on=False)
        axes.set(title=f"{INTERVAL_TITLES[measure]}, and its 95% interval", ylim=(len(models) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_xlim(left=0)
    return _svg(figure)


def _plot_curves(cells: Sequence[FinishedCell]) -> str | None:
    """Return an SVG with a line for each trained cell, coloured by model, or None if no cell was trained."""
    trained = [done for done in cells if done.training.history]
    if not trained:
        return None
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    last_epoch = trained[0].training.history[-1]
    curves = [name for name in CURVE_TITLES if name in last_epoch or name == "train/loss"]
    models = _colour_order(cells)

    figure = Figure(FIGURE_INCHES, layout="constrained")
    lines = {}
    for axes, curve in zip(figure.subplots(1, len(curves)), curves, strict=True):
        for done in trained:
            values = [epoch.get(curve, math.nan) for epoch in done.training.history]
            style = _line_style(models.index(done.cell.model))
            (lines[done.cell.model],) = axes.plot(range(1, len(values) + 1), values, **style)
        axes.set(title=CURVE_TITLES[curve], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    return _svg_with_legend(figure, lines)


def _plot_risk_coverage(curves: Mapping[Cell, list[CurvePoint]], models: list[str]) -> str | None:
    """Return an SVG of each cell's errors against the share of its captions accepted, or None if no cell has any."""
    if not any(curves.values()):
        return None
    from matplotlib.figure import Figure

    figure = Figure(RISK_COVERAGE_INCHES, layout="constrained")
    axes = figure.subplots()
    lines = {}
    for cell, curve in curves.items():
        if curve:
            accepted = [point.accepted for point in curve]
            wrong = [point.wrong for point in curve]
            style = _line_style(models.index(cell.model))
            # Markers, because captions that are all equally confident give a single point.
            (lines[cell.model],) = axes.plot(accepted, wrong, marker=".", markersize=3, clip_on=False, **style)
    axes.set(title="Accepted captions with a wrong detail (%)", xlabel="captions accepted, most confident first (%)")
    axes.set_xlim(0, 100)
    axes.set_ylim(0, max(1, axes.get_ylim()[1]))
    axes.spines[["top", "right"]].set_visible(False)
    return _svg_with_legend(figure, lines)


def _colour_order(cells: Sequence[FinishedCell]) -> list[str]:
    """Return the models in the order in which every chart colours them. Look-ups, which some charts lack, come last."""
    trained_first = sorted(cells, key=lambda done: not done.training.history)
    return list(dict.fromkeys(done.cell.model for done in trained_first))


def _svg_with_legend(figure: "Figure", lines: Mapping[str, "Line2D"]) -> str:
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False, fontsize="small")
    return _svg(figure)


def _svg(figure: "Figure") -> str:
    import matplotlib

    svg = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "poet", "svg.fonttype": "none"}):  # the same bytes every time
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return data_uri("svg+xml", svg)


def _line_style(model_index: int) -> dict[str, Any]:
    linestyle = "-" if model_index < COLOURS else "--"
    return {"color": f"C{model_index % COLOURS}", "linestyle": linestyle, "linewidth": 1.2}
