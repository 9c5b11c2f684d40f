"""One data set's cells as one row for each model: means over seeds, intervals, and paired tests against a reference."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import load_items
from poet.evaluation.content import AspectTagger, TaggerUnavailable, novel_rows
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, Floats, Scores
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell
from poet.evaluation.statistics import BootstrapMean, Estimate, holm, resampled
from poet.features.store import FeatureStore
from poet.utils.files import read_json_lines
from poet.workspace.layout import Workspace

REFERENCE_MODELS = ("poet", "poet-plus")  # the first that was run


@dataclass
class ModelRow:
    seeds: list[int]
    estimates: dict[str, Estimate] = field(default_factory=dict)
    means: dict[str, float] = field(default_factory=dict)  # of every measure and cost
    against: str | None = None  # the reference model
    against_poet: Estimate | None = None  # CIDEr less the reference's
    p: float | None = None
    novel_against_poet: Estimate | None = None
    novel_p: float | None = None


@dataclass
class Comparison:
    rows: dict[str, ModelRow]
    metrics: dict[Cell, dict[str, float]]
    not_computed: dict[str, str]
    test_items: int
    novel_items: int
    commonest_label_share: float | None  # what always giving the same label would score as aspect_agreement


def compare(workspace: Workspace, dataset: str, cells: Sequence[FinishedCell]) -> Comparison:
    data = workspace.data(dataset)
    items, store, language = load_items(data.items), FeatureStore(data.features), DatasetInfo.load(data.about).language
    training = [text for item in store.split(items, "train") for text in item.descriptions]
    references = [item.descriptions for item in store.split(items, "test")]
    scores = {done.cell: Scores.load(workspace.outputs(done.cell).counts) for done in cells}
    not_computed = {name: reason for done in cells for name, reason in done.evaluation.not_computed.items()}

    floor = None
    try:
        tagger = AspectTagger(training, language)
        labels = [tagger.label(text) for texts in references for text in texts]
        floor = 100 * max(map(labels.count, set(labels))) / len(labels)
        for cell, cell_scores in scores.items():
            captions = [row["caption"] for row in read_json_lines(workspace.outputs(cell).captions)]
            cell_scores.add_ratio("aspect_agreement", tagger.agreement(captions, references))
    except TaggerUnavailable as reason:
        not_computed["aspect_agreement"] = str(reason)

    novel = novel_rows(references, training, language)
    if not (enough_novel := novel.sum() >= MIN_ITEMS_FOR_CIDER):
        not_computed["novel"] = f"only {novel.sum()} test rows have no near-duplicate in training"
    subset = novel if enough_novel else None
    everyone = np.ones(len(references))
    metrics = {
        done.cell: done.evaluation.test
        | {k: float(v) for k, v in _weighted(scores[done.cell], everyone, subset).items()}
        for done in cells
    }
    draws = resampled([partial(_weighted, found, novel=subset) for found in scores.values()], len(references))
    rows = _rows(cells, metrics, dict(zip(scores, draws, strict=True)))
    return Comparison(rows, metrics, not_computed, len(references), int(novel.sum()), floor)


def _weighted(scores: Scores, weights: Floats, novel: NDArray[np.bool_] | None) -> dict[str, Floats]:
    on_novel = {} if novel is None else scores.weighted(weights * novel)
    return scores.weighted(weights) | {f"novel/{name}": value for name, value in on_novel.items()}


def _rows(
    cells: Sequence[FinishedCell], metrics: Mapping[Cell, dict[str, float]], draws: Mapping[Cell, dict[str, Floats]]
) -> dict[str, ModelRow]:
    rows, uncertain = {}, {}
    for model in dict.fromkeys(done.cell.model for done in cells):
        seeds = [done for done in cells if done.cell.model == model]
        figures = [metrics[done.cell] | done.costs() for done in seeds]
        shared = [name for name in figures[0] if all(name in other for other in figures)]
        row = rows[model] = ModelRow([done.cell.seed for done in seeds])
        row.means = {name: float(np.mean([seed[name] for seed in figures])) for name in shared}
        by_seed = [draws[done.cell] for done in seeds]
        means = uncertain[model] = {
            name: BootstrapMean.mean([seed[name] for seed in figures], [seed[name] for seed in by_seed])
            for name in shared
            if name in by_seed[0]
        }
        row.estimates = {name: mean.estimate() for name, mean in means.items()}
    if reference := next((model for model in REFERENCE_MODELS if model in rows), None):
        for model, (gap, p) in _paired(uncertain, reference, "CIDEr").items():
            rows[model].against, rows[model].against_poet, rows[model].p = reference, gap, p
        for model, (gap, p) in _paired(uncertain, reference, "novel/CIDEr").items():
            rows[model].novel_against_poet, rows[model].novel_p = gap, p
    return rows


def _paired(
    means: Mapping[str, Mapping[str, BootstrapMean]], reference: str, measure: str
) -> dict[str, tuple[Estimate, float]]:
    """Each other model's difference from the reference, and its corrected p-value."""
    if measure not in means[reference]:
        return {}
    gaps = {model: own[measure] - means[reference][measure] for model, own in means.items() if model != reference}
    corrected = holm({model: gap.p_value() for model, gap in gaps.items()})
    return {model: (gap.estimate(), corrected[model]) for model, gap in gaps.items()}
