"""Calibrated linear probes: each answers one yes-or-no question about a product from its vector.

Ridge regression gives every training product a score from a fit that left it out, in closed form. Those scores then
calibrate the probe (Platt scaling) and tell whether it works at all, so no rows need to be held back.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from poet.details.views import Array

RIDGE_PENALTY = 0.5
NEWTON_STEPS = 12
# A Gaussian prior on the weights of the ridge score and the zero-shot score, both standardised, and on the bias.
PRIOR_MEAN = np.array([1.0, 0.5, 0.0])
PRIOR_PRECISION = np.array([0.2, 10.0, 0.01])
MIN_AUC = 0.7  # less one standard error; a probe below it sees nothing
MIN_ANSWERS = 3  # of either sort

YES = 1
NO = -1  # and 0 where a product gives no answer


class Questions(NamedTuple):
    """Questions that are asked of the same products."""

    names: Sequence[str]
    rows: NDArray[np.intp]
    answers: NDArray[np.int8]  # [rows, names]
    are_rivals: bool = False  # if so and any probe works, all are kept: a guess must not pass for want of a probe


@dataclass(frozen=True)
class Probes:
    """The probes that work, by the names of their questions."""

    names: list[str]
    weights: Array  # [dim + 1, names]; the last row is the bias
    typical: Array  # each probe's mean probability where the answer was yes

    def __call__(self, vector: Array) -> dict[str, float]:
        """Return each question's probability of a yes."""
        logits = vector @ self.weights[:-1] + self.weights[-1]
        return dict(zip(self.names, _sigmoid(logits).tolist(), strict=True))


def fit_probes(vectors: Array, groups: Sequence[Questions], zero_shot: dict[str, Array]) -> Probes:
    """Fit a probe for each question, and keep those that work.

    `zero_shot` has, for some names, a direction among the vectors' first dimensions that needed no example.
    """
    answerable = [group for group in groups if group.names and len(group.rows) >= 2 * MIN_ANSWERS]
    fitted = [_fit_group(vectors[group.rows], group, zero_shot) for group in answerable]
    return Probes(
        names=[name for probes in fitted for name in probes.names],
        weights=np.hstack([np.zeros((vectors.shape[1] + 1, 0)), *(probes.weights for probes in fitted)]),
        typical=np.hstack([[], *(probes.typical for probes in fitted)]),
    )


def _fit_group(vectors: Array, questions: Questions, zero_shot: dict[str, Array]) -> Probes:
    answers = questions.answers
    centre = vectors.mean(0)
    vectors = vectors - centre

    ridge, held_out_scores = _ridge(vectors, answers)
    directions = np.zeros_like(ridge)
    for column, name in enumerate(questions.names):
        if name in zero_shot:
            directions[: len(zero_shot[name]), column] = zero_shot[name]

    scores = np.stack([held_out_scores, vectors @ directions], -1)
    deviations = np.maximum(scores.std(0), np.finfo(np.float32).eps)
    platt, logits = _platt_scaling(scores / deviations, answers)
    # A score that left a product out leans away from its answer, so a negative slope has learned only that.
    slopes = np.maximum(platt[:, :2], 0) / deviations
    weights = ridge * slopes[:, 0] + directions * slopes[:, 1]
    bias = platt[:, 2] - centre @ weights

    is_yes = answers == YES
    typical = (_sigmoid(logits) * is_yes).sum(0) / np.maximum(is_yes.sum(0), 1)
    works = (platt[:, 0] > 0) & np.array([_separates(*column) for column in zip(logits.T, answers.T, strict=True)])
    if questions.are_rivals:
        works[:] = works.any()
    names = [name for name, keep in zip(questions.names, works, strict=True) if keep]
    return Probes(names, np.vstack([weights, bias])[:, works], typical[works])


def _ridge(vectors: Array, answers: NDArray[np.int8]) -> tuple[Array, Array]:
    """Return the weights [dim, questions] for centred vectors, and each row's score from a fit without it."""
    rows, dim = vectors.shape
    if rows < dim:  # the smaller of the two equal systems
        solver = np.linalg.solve(vectors @ vectors.T + RIDGE_PENALTY * np.eye(rows, dtype=np.float32), vectors).T
    else:
        solver = np.linalg.solve(vectors.T @ vectors + RIDGE_PENALTY * np.eye(dim, dtype=np.float32), vectors.T)
    targets = answers - answers.mean(0, dtype=np.float32)
    weights = solver @ targets
    leverage = np.einsum("nd,dn->n", vectors, solver)[:, None] + 1 / rows
    return weights, targets - (targets - vectors @ weights) / (1 - leverage)


def _platt_scaling(scores: Array, answers: NDArray[np.int8]) -> tuple[Array, Array]:
    """Fit a logistic regression on scores [rows, questions, 2] for all questions at once, by Newton's method.

    Return its weights and bias [questions, 3], and the rows' logits.
    """
    inputs = np.dstack([scores, np.ones_like(scores[..., 0])]).transpose(1, 0, 2).copy()  # [questions, rows, 3]
    is_asked = answers.T != 0
    is_yes = answers.T == YES
    weights = np.zeros((len(inputs), 3), np.float32)
    for _ in range(NEWTON_STEPS):
        probabilities = _sigmoid(inputs @ weights[..., None])[..., 0]
        errors = (probabilities - is_yes) * is_asked
        curvatures = probabilities * (1 - probabilities) * is_asked
        gradient = (errors[:, None] @ inputs)[:, 0] + PRIOR_PRECISION * (weights - PRIOR_MEAN)
        hessian = (inputs.transpose(0, 2, 1) * curvatures[:, None]) @ inputs + np.diag(PRIOR_PRECISION)
        weights -= np.linalg.solve(hessian, gradient[..., None])[..., 0]
    return weights, (inputs @ weights[..., None])[..., 0].T


def _separates(logits: Array, answers: NDArray[np.int8]) -> bool:
    """Return whether the area under the ROC curve is clearly high enough."""
    yes = logits[answers == YES]
    no = np.sort(logits[answers == NO])
    fewest = min(len(yes), len(no))
    if fewest < MIN_ANSWERS:
        return False
    auc = np.searchsorted(no, yes).mean() / len(no)
    return bool(auc - np.sqrt(auc * (1 - auc) / fewest) >= MIN_AUC)


def _sigmoid(logits: Array) -> Array:
    return (1 + np.tanh(logits / 2)) / 2
