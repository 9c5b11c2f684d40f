"""Bootstrap intervals, paired tests, and agreement between raters."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from poet.evaluation.metrics import Floats

# Intervals and paired tests that allow for both the choice of test items and the luck of training.
#
# The items' share of the variance comes from a bootstrap. Seeds are too few to resample, which would understate
# their share, so they enter as in Welch's t test.

RESAMPLES = 2000
DRAWS_AT_ONCE = 1_000_000


def resampled(measures: Sequence[Callable[[Floats], Mapping[str, Floats]]], items: int) -> list[dict[str, Floats]]:
    """Each measure's figures for every resample, given how often it draws each item.

    All measures meet the same resamples, which is what pairs a test.
    """
    rng, at_once, parts = np.random.default_rng(0), max(1, DRAWS_AT_ONCE // items), []
    for start in range(0, RESAMPLES, at_once):
        draws = rng.integers(items, size=(min(at_once, RESAMPLES - start), items))
        weights = np.array([np.bincount(row, minlength=items) for row in draws], float)
        parts.append([measure(weights) for measure in measures])
    return [{name: np.concatenate([part[name] for part in own]) for name in own[0]} for own in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float  # of a 95% interval
    high: float


@dataclass(frozen=True)
class BootstrapMean:
    """A mean over seeds, or the difference of two."""

    value: float
    resampled: Floats
    seed_variances: list[tuple[float, int]]  # of each mean, with their degrees of freedom

    @classmethod
    def mean(cls, values: Sequence[float], resampled: Sequence[Floats]) -> "BootstrapMean":
        count = len(values)
        spread = [(float(np.var(values, ddof=1)) / count, count - 1)] if count > 1 else []
        return cls(float(np.mean(values)), np.mean(resampled, 0), spread)

    def __sub__(self, other: "BootstrapMean") -> "BootstrapMean":
        variances = self.seed_variances + other.seed_variances
        return BootstrapMean(self.value - other.value, self.resampled - other.resampled, variances)

    def estimate(self) -> Estimate:
        error, freedom = self._error()
        margin = float(stats.t.ppf(0.975, freedom)) * error
        return Estimate(self.value, self.value - margin, self.value + margin)

    def p_value(self) -> float:
        """Two-sided, against zero."""
        error, freedom = self._error()
        return float(2 * stats.t.sf(abs(self.value) / error, freedom)) if error else float(self.value == 0)

    def _error(self) -> tuple[float, float]:
        """The standard error, and Satterthwaite's degrees of freedom."""
        total = float(self.resampled.var()) + sum(variance for variance, _ in self.seed_variances)
        doubt = sum(variance**2 / freedom for variance, freedom in self.seed_variances)
        return total**0.5, total**2 / doubt if doubt else np.inf


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Corrected for the number of comparisons: among a dozen models, one would pass by chance."""
    corrected, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        corrected[name] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[name]))
    return corrected


# How far raters agree.


def krippendorff_alpha(units: Iterable[Sequence[float]]) -> float | None:
    """For interval ratings, a list for each thing rated: 1 is full agreement and 0 is chance.

    None if nothing was rated twice, or if every rating is the same.
    """
    rated = [np.array(ratings, float) for ratings in units if len(ratings) > 1]
    if not rated or not (overall := np.concatenate(rated)).var():
        return None
    within = sum(len(ratings) * ratings.var(ddof=1) for ratings in rated) / len(overall)
    return float(1 - within / overall.var(ddof=1))
