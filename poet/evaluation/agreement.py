"""How far raters agree."""

from collections.abc import Iterable, Sequence

import numpy as np


def krippendorff_alpha(units: Iterable[Sequence[float]]) -> float | None:
    """For interval ratings, a list for each thing rated: 1 is full agreement and 0 is chance.

    None if nothing was rated twice, or if every rating is the same.
    """
    rated = [np.array(ratings, float) for ratings in units if len(ratings) > 1]
    if not rated or not (overall := np.concatenate(rated)).var():
        return None
    within = sum(len(ratings) * ratings.var(ddof=1) for ratings in rated) / len(overall)
    return float(1 - within / overall.var(ddof=1))
