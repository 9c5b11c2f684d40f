"""METEOR 1.5 from pycocoevalcap's Java program, as counts that add up over items.

Every `dvc repro` imports this file to call `has_java`, so NumPy and pycocoevalcap are imported where they are used.
"""

from __future__ import annotations

import shutil
import subprocess
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from poet.errors import PoetError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# The program's parameters for English.
ALPHA = 0.85  # weighs precision against recall
BETA = 0.2  # the exponent of the fragmentation penalty
GAMMA = 0.6  # the largest fragmentation penalty
DELTA = 0.75  # weighs content words against function words
STAGE_WEIGHTS = (1.0, 0.6, 0.8, 0.6)  # of exact, stem, synonym and paraphrase matches


def has_java() -> bool:
    """Return whether Java works. It is run, because macOS has a `java` that only says to install Java."""
    if not shutil.which("java"):
        return False
    return subprocess.run(["java", "-version"], capture_output=True).returncode == 0


def meteor_counts(pairs: Iterable[tuple[str, Sequence[str]]]) -> NDArray[np.float64]:
    """Return six counts for each pair of a caption and its references. Raises PoetError if Java stops.

    They are the weighted matches of caption and reference, the weighted lengths of both, the chunks and the matches.
    """
    import numpy as np

    scorer = _start_scorer()
    try:
        with scorer.meteor_p as java:
            try:
                statistics = np.array([scorer._stat(*pair).split() for pair in pairs], float)
            finally:
                java.kill()
        return _to_counts(statistics)
    except (OSError, ValueError, IndexError):
        raise PoetError("Java stopped while computing METEOR; it needs 2 GB of free memory") from None


def meteor_score(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return METEOR, from 0 to 1, for sums of `meteor_counts` of shape [..., 6]."""
    import numpy as np

    caption_matches, reference_matches, caption_length, reference_length, chunks, matches = np.moveaxis(totals, -1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        precision = caption_matches / caption_length
        recall = reference_matches / reference_length
        f_mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        penalty = GAMMA * (chunks / matches) ** BETA
        return np.nan_to_num(f_mean * (1 - penalty))


def _start_scorer() -> Any:
    from pycocoevalcap.meteor.meteor import Meteor

    class Scorer(Meteor):
        def __del__(self) -> None:
            """Do nothing. The original fails here if Java never started."""

    return Scorer()


def _to_counts(statistics: NDArray[np.float64]) -> NDArray[np.float64]:
    """Reduce the 23 numbers that the program prints for each item to the six that the score needs."""
    import numpy as np

    # Each pair of columns is the caption's and the reference's.
    lengths = statistics[:, :2]
    function_words = statistics[:, 2:4]
    by_stage = statistics[:, 4:20].reshape(-1, 4, 2, 2)  # item, stage, content or function word, caption or reference
    chunks = statistics[:, 20]
    matches = statistics[:, 21:23]

    weighted_matches = np.einsum("iswt,s,w->it", by_stage, STAGE_WEIGHTS, [DELTA, 1 - DELTA])
    weighted_lengths = DELTA * (lengths - function_words) + (1 - DELTA) * function_words
    is_perfect = (matches == lengths).all(1) & (chunks == 1)  # such a caption is not fragmented at all
    return np.column_stack([weighted_matches, weighted_lengths, np.where(is_perfect, 0, chunks), matches.mean(1)])
