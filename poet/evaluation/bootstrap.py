"""Intervals and paired tests that resample both the test items and the training seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poet.evaluation.metrics import Floats

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float

    @classmethod
    def of(cls, value: float, resampled: Floats) -> "Estimate":
        """With a 95% percentile interval."""
        low, high = np.percentile(resampled, [2.5, 97.5])
        return cls(float(value), float(low), float(high))


class Bootstrap:
    """All models meet the same resampled items, which is what pairs a test."""

    def __init__(self, items: int) -> None:
        self.rng = np.random.default_rng(0)
        self.weights = self.rng.multinomial(items, np.full(items, 1 / items), RESAMPLES).astype(float)

    def over_seeds(self, resampled: Sequence[Floats]) -> Floats:
        """From each seed's scores on the resampled items, the mean over resampled seeds."""
        picks = self.rng.integers(len(resampled), size=(len(resampled), RESAMPLES))
        return np.take_along_axis(np.stack(resampled), picks, 0).mean(0)


def p_value(differences: Floats) -> float:
    """Two-sided, for resampled differences."""
    rarer_side = min((differences <= 0).sum(), (differences >= 0).sum())
    return min(1.0, 2 * (int(rarer_side) + 1) / (len(differences) + 1))


def holm(p_values: Mapping[str, float]) -> dict[str, float]:
    """Corrected for the number of comparisons: among a dozen models, one would pass by chance."""
    corrected, highest = {}, 0.0
    for rank, name in enumerate(sorted(p_values, key=p_values.__getitem__)):
        corrected[name] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[name]))
    return corrected
