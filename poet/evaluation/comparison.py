"""One data set's cells as one row for each model: means over seeds, intervals, and paired tests against a reference."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poet.catalog.items import load_items
from poet.evaluation.content import AspectTagger, TaggerUnavailable, novel_rows
from poet.evaluation.convergence import was_still_improving
from poet.evaluation.details import CurvePoint, read_curve
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, Floats, Scores
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell, headline_prefix, read_captions
from poet.evaluation.statistics import BootstrapMean, Estimate, bootstrap_scores, holm
from poet.features.store import FeatureStore

REFERENCE_MODELS = ("poet", "poet-plus")  # the first of these that was run is the reference


@dataclass(frozen=True)
class DatasetResults:
    """A data set's finished cells, and the files that the comparison and the report read."""

    name: str
    info: DatasetInfo
    cells: list[FinishedCell]
    caption_files: dict[Cell, Path]
    guarded_files: dict[Cell, Path]
    count_files: dict[Cell, Path]  # as `Scores.save` wrote them
    items_file: Path
    funnel_file: Path
    text_stats_file: Path
    failed_media_file: Path
    feature_folder: Path
    media_folder: Path


@dataclass
class ModelRow:
    """One model's results over its seeds. The fields are the keys of comparison.json."""

    seeds: list[int]
    estimates: dict[str, Estimate] = field(default_factory=dict)  # of the measures that can be resampled
    means: dict[str, float] = field(default_factory=dict)  # of every measure and cost
    against: str | None = None  # the reference model
    against_poet: Estimate | None = None  # the headline CIDEr less the reference's
    p: float | None = None
    novel_against_poet: Estimate | None = None  # the same, on the items without a near-duplicate in training
    novel_p: float | None = None
    still_improving: list[int] = field(default_factory=list)  # the seeds that had not levelled off when they stopped


@dataclass(frozen=True)
class Lead:
    """How far the model with the highest score is ahead of the next."""

    winner: str
    runner_up: str
    margin: Estimate


@dataclass
class Comparison:
    """All models on one data set's test split."""

    rows: dict[str, ModelRow]  # by model
    metrics: dict[Cell, dict[str, float]]
    not_computed: dict[str, str]  # the reason, by measure
    test_items: int
    novel_items: int  # those without a near-duplicate in training
    commonest_label_share: float | None  # what always giving the same label would score as aspect_agreement
    risk_coverage: dict[Cell, list[CurvePoint]]  # empty for a cell without detail measures
    prefix: str  # of the scores on which the models are compared
    leads: dict[str, Lead]  # by measure; empty with one model


def compare(results: DatasetResults) -> Comparison:
    """Compare a data set's finished cells, and add the measures that need its training descriptions."""
    items = load_items(results.items_file)
    store = FeatureStore(results.feature_folder)
    training_texts = [text for item in store.split(items, "train") for text in item.descriptions]
    references = [item.descriptions for item in store.split(items, "test")]

    scores = {done.cell: Scores.load(results.count_files[done.cell]) for done in results.cells}
    not_computed: dict[str, str] = {}
    for done in results.cells:
        not_computed |= done.evaluation.not_computed

    try:
        tagger = AspectTagger(training_texts, results.info.language)
    except TaggerUnavailable as reason:
        not_computed["aspect_agreement"] = str(reason)
        commonest_label_share = None
    else:
        commonest_label_share = _commonest_label_share(tagger, references)
        for cell, cell_scores in scores.items():
            captions = list(read_captions(results.caption_files[cell]).values())
            cell_scores.add_ratio("aspect_agreement", tagger.agreement(captions, references))

    is_novel = novel_rows(references, training_texts, results.info.language)
    novel_items = int(is_novel.sum())
    novel_mask = is_novel if novel_items >= MIN_ITEMS_FOR_CIDER else None
    if novel_mask is None:
        not_computed["novel"] = f"only {novel_items} test rows have no near-duplicate in training"

    measures = [partial(_weighted_scores, cell_scores, novel_mask) for cell_scores in scores.values()]
    metrics = {}
    for done, measure in zip(results.cells, measures, strict=True):
        on_all_items = measure(np.ones(len(references)))
        metrics[done.cell] = done.evaluation.test | {name: float(value) for name, value in on_all_items.items()}
    resamples = dict(zip(scores, bootstrap_scores(measures, len(references)), strict=True))

    rows, bootstraps = _model_rows(results.cells, metrics, resamples)
    prefix = headline_prefix(results.cells)
    _add_paired_tests(rows, bootstraps, f"{prefix}CIDEr")
    leads = {measure: lead for measure in headline_measures(prefix) if (lead := _lead(bootstraps, measure))}
    risk_coverage = {cell: read_curve(file) for cell, file in results.guarded_files.items()}
    return Comparison(
        rows, metrics, not_computed, len(references), novel_items, commonest_label_share, risk_coverage, prefix, leads
    )


def headline_measures(prefix: str) -> list[str]:
    """Return the measures that name a winner. No shop would publish the paper's text, so its guard names none."""
    return [f"{prefix}CIDEr"] if prefix else ["CIDEr", "guarded/CIDEr"]


def _commonest_label_share(tagger: AspectTagger, references: Sequence[Sequence[str]]) -> float:
    labels = Counter(tagger.label(text) for texts in references for text in texts)
    return 100 * max(labels.values()) / labels.total()


def _weighted_scores(scores: Scores, novel_mask: NDArray[np.bool_] | None, weights: Floats) -> dict[str, Floats]:
    """Return every score, and each again on the novel items alone, as novel/NAME."""
    values = scores.weighted(weights)
    if novel_mask is not None:
        values |= {f"novel/{name}": value for name, value in scores.weighted(weights * novel_mask).items()}
    return values


def _model_rows(
    cells: Sequence[FinishedCell], metrics: Mapping[Cell, dict[str, float]], resamples: Mapping[Cell, dict[str, Floats]]
) -> tuple[dict[str, ModelRow], dict[str, dict[str, BootstrapMean]]]:
    """Return each model's row, and the bootstrap of each of its measures."""
    rows = {}
    bootstraps = {}
    for model in dict.fromkeys(done.cell.model for done in cells):
        runs = [done for done in cells if done.cell.model == model]
        values = _common_values([metrics[done.cell] | done.costs() for done in runs])
        run_resamples = [resamples[done.cell] for done in runs]
        bootstraps[model] = {
            name: BootstrapMean.mean(by_seed, [run[name] for run in run_resamples])
            for name, by_seed in values.items()
            if name in run_resamples[0]
        }
        rows[model] = ModelRow(
            seeds=[done.cell.seed for done in runs],
            estimates={name: mean.estimate().clipped(_highest(name)) for name, mean in bootstraps[model].items()},
            means={name: float(np.mean(by_seed)) for name, by_seed in values.items()},
            still_improving=[done.cell.seed for done in runs if was_still_improving(done.training)],
        )
    return rows, bootstraps


def _lead(bootstraps: Mapping[str, Mapping[str, BootstrapMean]], measure: str) -> Lead | None:
    """Return the best model's lead on a measure, or None unless two models have that measure."""
    means = {model: by_measure[measure] for model, by_measure in bootstraps.items() if measure in by_measure}
    if len(means) <= 1:
        return None
    winner, runner_up, *_ = sorted(means, key=lambda model: means[model].value, reverse=True)
    return Lead(winner, runner_up, (means[winner] - means[runner_up]).estimate())


def _common_values(runs: Sequence[Mapping[str, float]]) -> dict[str, list[float]]:
    """Return each run's value of every measure that all the runs have."""
    names = [name for name in runs[0] if all(name in run for run in runs)]
    return {name: [run[name] for run in runs] for name in names}


def _highest(measure: str) -> float:
    """Return a measure's greatest possible value. All but CIDEr are percentages."""
    return 1000 if measure.endswith("CIDEr") else 100


def _add_paired_tests(
    rows: Mapping[str, ModelRow], bootstraps: Mapping[str, Mapping[str, BootstrapMean]], measure: str
) -> None:
    reference = next((model for model in REFERENCE_MODELS if model in rows), None)
    if reference is None:
        return
    for model, (difference, p_value) in _paired_tests(bootstraps, reference, measure).items():
        rows[model].against = reference
        rows[model].against_poet = difference
        rows[model].p = p_value
    for model, (difference, p_value) in _paired_tests(bootstraps, reference, f"novel/{measure}").items():
        rows[model].novel_against_poet = difference
        rows[model].novel_p = p_value


def _paired_tests(
    bootstraps: Mapping[str, Mapping[str, BootstrapMean]], reference: str, measure: str
) -> dict[str, tuple[Estimate, float]]:
    """Return each other model's difference from the reference, and its corrected p-value."""
    if measure not in bootstraps[reference]:
        return {}
    baseline = bootstraps[reference][measure]
    differences = {model: means[measure] - baseline for model, means in bootstraps.items() if model != reference}
    p_values = holm({model: difference.p_value() for model, difference in differences.items()})
    return {model: (difference.estimate(), p_values[model]) for model, difference in differences.items()}
