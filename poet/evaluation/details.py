"""How often captions contradict their references on a detail, and whether a caption's confidence foretells it.

A detail is one value of a kind, such as "V-neck" of the necklines. The caller finds the values that a text states.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from poet.details.caption import Caption
from poet.evaluation.metrics import Scores
from poet.utils.files import read_json_lines

NO_DETAILS = "the model has no detector of details, or the references state none that it knows"
EMPTY_DENOMINATORS = {
    "details_right": "no caption states a kind of detail that its reference states",
    "accepted_wrong": "every caption needs review",
}

StatedValues = Mapping[str, set[str]]  # by kind
DetailReader = Callable[[str], StatedValues]  # from a text


class DetailCounts(NamedTuple):
    """One caption against its reference, over the kinds of which the reference states exactly one value."""

    expected: int  # the number of such kinds
    right: int  # the caption states that value, and no other
    wrong: int  # the caption states another value, even if beside the right one

    @property
    def stated(self) -> int:
        return self.right + self.wrong


class CurvePoint(NamedTuple):
    """What a shop gets if it accepts every caption of at least this confidence."""

    confidence: float
    accepted: float  # percent of all captions
    wrong: float  # percent of the accepted captions


class _Ratio(NamedTuple):
    """A measure's two counts for each product."""

    numerators: Sequence[int]
    denominators: Sequence[int]


def count_details(caption: StatedValues, reference: StatedValues) -> DetailCounts:
    """Compare the values that a caption states with those that its reference states."""
    expected = {kind: values for kind, values in reference.items() if len(values) == 1}
    agreements = [caption[kind] == values for kind, values in expected.items() if caption.get(kind)]
    return DetailCounts(len(expected), agreements.count(True), agreements.count(False))


def count_text_details(caption: str, references: Sequence[str], stated_values: DetailReader) -> DetailCounts:
    """Compare a caption with a product's references, which together state whatever any of them states."""
    in_references: dict[str, set[str]] = {}
    for text in references:
        for kind, values in stated_values(text).items():
            in_references.setdefault(kind, set()).update(values)
    return count_details(stated_values(caption), in_references)


def detail_measures(counts: Sequence[DetailCounts]) -> dict[str, float]:
    """Return percentages over all products. One that would be a share of nothing is left out.

    - `wrong_detail`: the products whose caption has a wrong detail.
    - `details_right`: the right details, of those that the captions state.
    - `details_found`: the right details, of those that the references state.
    """
    return _percentages(_detail_ratios(counts))


def review_measures(counts: Sequence[DetailCounts], captions: Sequence[Caption]) -> dict[str, float]:
    """Return percentages for a shop that reads only what `needs_review`. A share of nothing is left out.

    - `accepted`: the captions without `needs_review`.
    - `accepted_wrong`: those of them that have a wrong detail.
    """
    return _percentages(_review_ratios(counts, captions))


def add_detail_scores(scores: Scores, counts: Sequence[DetailCounts], captions: Sequence[Caption]) -> None:
    """Add the detail and review measures item by item, so that they get intervals, or else the reason why not."""
    has_details = any(product.expected for product in counts)
    for name, ratio in (_detail_ratios(counts) | _review_ratios(counts, captions)).items():
        if not has_details and name != "accepted":  # or a model that is never checked would seem never to be wrong
            scores.not_computed[name] = NO_DETAILS
        elif not any(ratio.denominators):
            scores.not_computed[name] = EMPTY_DENOMINATORS[name]
        else:
            scores.add_ratio(name, *ratio)


def risk_coverage_curve(counts: Sequence[DetailCounts], captions: Sequence[Caption]) -> list[CurvePoint]:
    """Return the errors against the share of captions accepted, from the most confident caption down.

    No threshold can part captions of equal confidence, so they are accepted together and make one point.
    """
    ranked = sorted(zip(captions, counts, strict=True), key=lambda pair: pair[0].confidence, reverse=True)
    curve = []
    accepted = 0
    wrong = 0
    for confidence, tied in groupby(ranked, key=lambda pair: pair[0].confidence):
        for _, product in tied:
            accepted += 1
            wrong += product.wrong > 0
        curve.append(CurvePoint(confidence, 100 * accepted / len(ranked), 100 * wrong / accepted))
    return curve


def guarded_row(item_id: str, caption: Caption, counts: DetailCounts) -> dict[str, Any]:
    """Return an item's row of a cell's guarded.jsonl."""
    return {"id": item_id, **caption.to_json(), "details": counts._asdict()}


def read_guarded(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the rows of a cell's guarded.jsonl, or none for a cell of release 0.4.0, which has no such file."""
    if path.exists():
        yield from read_json_lines(path)


def read_curve(path: Path) -> list[CurvePoint]:
    """Return a cell's risk-coverage curve, with at most one point for each whole percent accepted.

    It is empty if no reference in the cell's guarded.jsonl has a detail.
    """
    rows = list(read_guarded(path))
    counts = [DetailCounts(**row["details"]) for row in rows]
    if not any(product.expected for product in counts):
        return []
    curve = risk_coverage_curve(counts, list(map(Caption.from_json, rows)))
    by_percent = {math.ceil(point.accepted): point for point in curve}
    return list(by_percent.values())


def _detail_ratios(counts: Sequence[DetailCounts]) -> dict[str, _Ratio]:
    right = [product.right for product in counts]
    return {
        "wrong_detail": _Ratio([product.wrong > 0 for product in counts], [1] * len(counts)),
        "details_right": _Ratio(right, [product.stated for product in counts]),
        "details_found": _Ratio(right, [product.expected for product in counts]),
    }


def _review_ratios(counts: Sequence[DetailCounts], captions: Sequence[Caption]) -> dict[str, _Ratio]:
    accepted = [not caption.needs_review for caption in captions]
    wrong = [is_accepted and product.wrong > 0 for is_accepted, product in zip(accepted, counts, strict=True)]
    return {"accepted": _Ratio(accepted, [1] * len(accepted)), "accepted_wrong": _Ratio(wrong, accepted)}


def _percentages(ratios: Mapping[str, _Ratio]) -> dict[str, float]:
    return {name: 100 * sum(parts) / sum(wholes) for name, (parts, wholes) in ratios.items() if any(wholes)}
