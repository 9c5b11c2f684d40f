"""Two models' captions of the same rows: how far apart they score, and whether that is more than noise."""

from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean

from poet.evaluation.statistics import Estimate, paired_difference

CONFIDENCE = 0.95
MIN_ROWS = 10  # CIDEr is so skewed that fewer rows can agree by chance, and give a narrow interval


class Verdict(StrEnum):
    A_IS_BETTER = "A is better"
    B_IS_BETTER = "B is better"
    SAME_CAPTIONS = "same captions"
    TOO_FEW = "too few to tell"


@dataclass(frozen=True)
class CaptionPair:
    """What models A and B wrote for one row, with the CIDEr of each."""

    id: str
    reference: str
    a: str
    b: str
    a_score: float
    b_score: float


@dataclass(frozen=True)
class HeadToHead:
    """Model B against model A, on one row or more."""

    pairs: list[CaptionPair]

    @property
    def scores(self) -> tuple[float, float]:
        """The mean CIDEr of A and of B."""
        return fmean(pair.a_score for pair in self.pairs), fmean(pair.b_score for pair in self.pairs)

    @property
    def difference(self) -> Estimate:
        """B's CIDEr less A's."""
        a_scores = [pair.a_score for pair in self.pairs]
        b_scores = [pair.b_score for pair in self.pairs]
        return paired_difference(b_scores, a_scores, CONFIDENCE)

    @property
    def changed(self) -> list[CaptionPair]:
        """The rows whose captions differ, from the greatest change of score to the least."""
        differing = [pair for pair in self.pairs if pair.a != pair.b]
        return sorted(differing, key=lambda pair: abs(pair.b_score - pair.a_score), reverse=True)

    @property
    def verdict(self) -> Verdict:
        if not self.changed:
            return Verdict.SAME_CAPTIONS
        difference = self.difference
        if len(self.pairs) < MIN_ROWS or difference.low <= 0 <= difference.high:
            return Verdict.TOO_FEW
        return Verdict.B_IS_BETTER if difference.value > 0 else Verdict.A_IS_BETTER
