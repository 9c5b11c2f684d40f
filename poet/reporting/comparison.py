"""One data set's cells as one row for each model: means over seeds, intervals, and a paired test against Poet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import load_items
from poet.evaluation.bootstrap import Estimate, Uncertain, holm, resampled
from poet.evaluation.content import novel_rows
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, Floats, Scores
from poet.evaluation.tagger import AspectTagger, TaggerUnavailable
from poet.features.store import FeatureStore
from poet.files import read_json_lines
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import About, FinishedCell

REFERENCE_MODEL = "poet"


@dataclass
class ModelRow:
    seeds: list[int]
    estimates: dict[str, Estimate] = field(default_factory=dict)
    means: dict[str, float] = field(default_factory=dict)  # of every measure and cost
    against_poet: Estimate | None = None  # in CIDEr
    p: float | None = None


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
    items, store, language = load_items(data.items), FeatureStore(data.features), About.load(data.about).language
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
    rows, ciders = {}, {}
    for model in dict.fromkeys(done.cell.model for done in cells):
        seeds = [done for done in cells if done.cell.model == model]
        figures = [metrics[done.cell] | done.costs() for done in seeds]
        shared = [name for name in figures[0] if all(name in other for other in figures)]
        row = rows[model] = ModelRow([done.cell.seed for done in seeds])
        row.means = {name: float(np.mean([seed[name] for seed in figures])) for name in shared}
        by_seed = [draws[done.cell] for done in seeds]
        means = {
            name: Uncertain.mean([seed[name] for seed in figures], [seed[name] for seed in by_seed])
            for name in shared
            if name in by_seed[0]
        }
        row.estimates = {name: mean.estimate() for name, mean in means.items()}
        if "CIDEr" in means:
            ciders[model] = means["CIDEr"]
    if reference := ciders.pop(REFERENCE_MODEL, None):
        for model, p in holm({model: (mean - reference).p_value() for model, mean in ciders.items()}).items():
            rows[model].against_poet, rows[model].p = (ciders[model] - reference).estimate(), p
    return rows
