"""Bootstrap intervals, paired tests, and agreement between raters.

Intervals and tests allow for both the choice of test items and the luck of training. The items' share of the variance
comes from a bootstrap. Seeds are too few to resample, which would understate their share, so they enter as in Welch's
t test.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
DRAWS_AT_ONCE = 1_000_000
UPPER_QUANTILE = 0.975  # of a 95% interval

Floats = NDArray[np.float64]
Measure = Callable[[Floats], Mapping[str, Floats]]  # from weights [resamples, items] to named scores [resamples]


def bootstrap_scores(measures: Sequence[Measure], items: int) -> list[dict[str, Floats]]:
    """Return each measure's scores on every bootstrap resample of the items.

    A measure is given how often each resample draws each item. The resamples depend only on the number of items,
    which is what pairs a test.
    """
    rng = np.random.default_rng(0)
    chunk_size = max(1, DRAWS_AT_ONCE // items)
    chunks_by_measure: list[list[Mapping[str, Floats]]] = [[] for _ in measures]
    for start in range(0, RESAMPLES, chunk_size):
        draws = rng.integers(items, size=(min(chunk_size, RESAMPLES - start), items))
        weights = np.array([np.bincount(row, minlength=items) for row in draws], float)
        for measure, chunks in zip(measures, chunks_by_measure, strict=True):
            chunks.append(measure(weights))
    return [_concatenate(chunks) for chunks in chunks_by_measure]


def _concatenate(chunks: Sequence[Mapping[str, Floats]]) -> dict[str, Floats]:
    return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


@dataclass(frozen=True)
class Estimate:
    """A value with its interval, which is at 95% unless another level was asked for."""

    value: float
    low: float
    high: float

    def clipped(self, highest: float) -> "Estimate":
        """Return it with the interval cut to the values that a score from 0 to `highest` can take."""
        return Estimate(self.value, max(self.low, 0), min(self.high, highest))


@dataclass(frozen=True)
class BootstrapMean:
    """A score's mean over seeds, or the difference of two such means, with what is known of its error."""

    value: float
    resampled: Floats  # the value on each resample of the items
    seed_variances: list[tuple[float, int]]  # each mean's variance over seeds, with its degrees of freedom

    @classmethod
    def mean(cls, values: Sequence[float], resampled: Sequence[Floats]) -> "BootstrapMean":
        """Average over seeds, given each seed's score and its scores on the resamples."""
        seeds = len(values)
        seed_variances = []
        if seeds > 1:
            seed_variances.append((float(np.var(values, ddof=1)) / seeds, seeds - 1))
        return cls(float(np.mean(values)), np.mean(resampled, 0), seed_variances)

    def __sub__(self, other: "BootstrapMean") -> "BootstrapMean":
        variances = self.seed_variances + other.seed_variances
        return BootstrapMean(self.value - other.value, self.resampled - other.resampled, variances)

    def estimate(self) -> Estimate:
        """Return the value with its 95% interval."""
        from scipy import stats  # slow to import, and `poet ratings` needs none of it

        error, degrees_of_freedom = self._standard_error()
        margin = float(stats.t.ppf(UPPER_QUANTILE, degrees_of_freedom)) * error
        return Estimate(self.value, self.value - margin, self.value + margin)

    def p_value(self) -> float:
        """Return the two-sided p-value against zero."""
        from scipy import stats

        error, degrees_of_freedom = self._standard_error()
        if not error:
            return float(self.value == 0)
        return float(2 * stats.t.sf(abs(self.value) / error, degrees_of_freedom))

    def _standard_error(self) -> tuple[float, float]:
        """Return the standard error, and Satterthwaite's degrees of freedom."""
        total = float(self.resampled.var()) + sum(variance for variance, _ in self.seed_variances)
        denominator = sum(variance**2 / degrees for variance, degrees in self.seed_variances)
        degrees_of_freedom = total**2 / denominator if denominator else np.inf
        return total**0.5, degrees_of_freedom


def paired_difference(first: Sequence[float], second: Sequence[float], confidence: float) -> Estimate:
    """Return the mean difference between two models' scores on the same items, with Student's interval.

    A bootstrap would give too narrow an interval on ten items. On one item there is no bound.
    """
    from scipy import stats

    differences = np.subtract(first, second)
    mean = float(differences.mean())
    margin = np.inf
    if len(differences) > 1:
        margin = float(stats.t.ppf((1 + confidence) / 2, len(differences) - 1) * stats.sem(differences))
    return Estimate(mean, mean - margin, mean + margin)


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Return the p-values with Holm's correction. Without it, one of a dozen models would pass by chance."""
    corrected = {}
    highest = 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        comparisons_left = len(p_values) - rank
        highest = max(highest, comparisons_left * p_values[name])
        corrected[name] = min(1.0, highest)
    return corrected


def krippendorff_alpha(units: Iterable[Sequence[float]]) -> float | None:
    """Return how far raters agree, given the interval ratings of each thing rated: 1 is fully, and 0 is by chance.

    Return None if nothing was rated twice, or if every rating is the same.
    """
    rated_twice = [np.array(ratings, float) for ratings in units if len(ratings) > 1]
    if not rated_twice:
        return None
    all_ratings = np.concatenate(rated_twice)
    if not all_ratings.var():
        return None
    within_units = sum(len(ratings) * ratings.var(ddof=1) for ratings in rated_twice) / len(all_ratings)
    return float(1 - within_units / all_ratings.var(ddof=1))
