"""How often captions contradict their references on a detail, and whether a caption's confidence foretells it.

A detail is one value of a kind, such as "V-neck" of the necklines. The caller finds the values that a text states.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from poet.details.caption import Caption

StatedValues = Mapping[str, set[str]]  # by kind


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


def count_details(caption: StatedValues, reference: StatedValues) -> DetailCounts:
    """Compare the values that a caption states with those that its reference states."""
    expected = {kind: values for kind, values in reference.items() if len(values) == 1}
    agreements = [caption[kind] == values for kind, values in expected.items() if caption.get(kind)]
    return DetailCounts(len(expected), agreements.count(True), agreements.count(False))


def detail_measures(counts: Sequence[DetailCounts]) -> dict[str, float]:
    """Return percentages over all products. One that would be a share of nothing is left out.

    - `wrong_detail`: the products whose caption has a wrong detail.
    - `details_right`: the right details, of those that the captions state.
    - `details_found`: the right details, of those that the references state.
    """
    right = sum(product.right for product in counts)
    return _percentages(
        wrong_detail=(sum(product.wrong > 0 for product in counts), len(counts)),
        details_right=(right, sum(product.stated for product in counts)),
        details_found=(right, sum(product.expected for product in counts)),
    )


def review_measures(counts: Sequence[DetailCounts], captions: Sequence[Caption]) -> dict[str, float]:
    """Return percentages for a shop that reads only what `needs_review`. A share of nothing is left out.

    - `accepted`: the captions without `needs_review`.
    - `accepted_wrong`: those of them that have a wrong detail.
    """
    accepted = [product for product, caption in zip(counts, captions, strict=True) if not caption.needs_review]
    return _percentages(
        accepted=(len(accepted), len(captions)),
        accepted_wrong=(sum(product.wrong > 0 for product in accepted), len(accepted)),
    )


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


def _percentages(**fractions: tuple[int, int]) -> dict[str, float]:
    return {name: 100 * part / whole for name, (part, whole) in fractions.items() if whole}
