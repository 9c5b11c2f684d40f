"""METEOR 1.5 from pycocoevalcap's Java program, as counts that add up over items."""

import shutil
import subprocess
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray
from pycocoevalcap.meteor.meteor import Meteor

from poet.errors import PoetError

# Whether METEOR's Java is there.


def has_java() -> bool:
    """It is run, since macOS has a `java` that only says to install Java."""
    return bool(shutil.which("java")) and subprocess.run(["java", "-version"], capture_output=True).returncode == 0


# The program's parameters for English, and the weights of exact, stem, synonym and paraphrase matches.
ALPHA, BETA, GAMMA, DELTA = 0.85, 0.2, 0.6, 0.75
STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])


class _Program(Meteor):
    def __del__(self) -> None:
        """The original fails here if Java never started."""


def meteor_counts(pairs: Iterable[tuple[str, Sequence[str]]]) -> NDArray[np.float64]:
    """For each caption and its references: weighted matches and lengths of both, chunks, and matches."""
    program = _Program()
    try:
        with program.meteor_p as java:
            try:
                stats = np.array([program._stat(*pair).split() for pair in pairs], float)
            finally:
                java.kill()
        return _condensed(stats)
    except (OSError, ValueError, IndexError):
        raise PoetError("Java stopped while computing METEOR; it needs 2 GB of free memory") from None


def _condensed(stats: NDArray[np.float64]) -> NDArray[np.float64]:
    lengths, function_words, chunks, matches = stats[:, :2], stats[:, 2:4], stats[:, 20], stats[:, 21:23]
    by_stage = stats[:, 4:20].reshape(-1, 4, 2, 2)  # stage, content or function word, caption or reference
    weighted_matches = np.einsum("iswt,s,w->it", by_stage, STAGE_WEIGHTS, [DELTA, 1 - DELTA])
    weighted_lengths = DELTA * (lengths - function_words) + (1 - DELTA) * function_words
    perfect = (matches == lengths).all(1) & (chunks == 1)  # such a caption is not fragmented at all
    return np.column_stack([weighted_matches, weighted_lengths, chunks * ~perfect, matches.mean(1)])


def meteor(totals: NDArray[np.float64]) -> NDArray[np.float64]:
    """The score for summed counts [..., 6]."""
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = totals[..., 0] / totals[..., 2], totals[..., 1] / totals[..., 3]
        mean = precision * recall / (ALPHA * precision + (1 - ALPHA) * recall)
        return np.nan_to_num(mean * (1 - GAMMA * (totals[..., 4] / totals[..., 5]) ** BETA))
