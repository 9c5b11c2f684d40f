"""Weighs a product's views, which are its photos and frames, and tells whether it is like any training product.

A blurred or off-product view is unlike the training products and unlike the product's other views, so it counts less.
If all views together are unlike any training product, the product is of a kind that the model has not learned.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from poet.features.store import Features

MAX_ANCHORS = 2048
NEIGHBOURS = 3
PART_AXES = 192  # the parts' principal components that are kept
MIN_DEVIATION = 0.1  # as a share of the mean deviation, so that a nearly constant dimension cannot explode
ASPECT_WEIGHT = 0.3  # of the aspects' cosine, beside the pictures'
VIEW_TEMPERATURE = 0.1  # a view whose similarity is lower by this much weighs 1/e as much
AGREEMENT_TEMPERATURE = 0.2  # likewise, for its similarity to the other views, where none is familiar
UNFAMILIAR_VIEWS_WEIGHT = 0.2  # at most, together, as a share of that of the familiar views
NEGLIGIBLE_WEIGHT = 0.05  # as a share of the best view's
UNFAMILIAR_SHARE = 0.02  # of training products, which are less like the others than the threshold

Array = NDArray[np.float32]


@dataclass(frozen=True)
class ProductSpace:
    """Turns features into unit vectors, and holds those of some training products, the anchors."""

    mean: Array
    scale: Array
    part_axes: Array  # [parts * part_dim, axes]
    anchors: Array  # [N, frame_dim]
    anchor_aspects: Array  # [N, aspects]
    min_familiarity: Array  # a scalar

    @classmethod
    def fit(cls, features: Sequence[Features], aspects: Array, frame_dim: int) -> Self:
        """Fit the space to the training products' features, and their aspects as unit vectors."""
        from sklearn.utils.extmath import randomized_svd

        step = math.ceil(len(features) / MAX_ANCHORS)
        pooled = np.stack([rows.mean(0, dtype=np.float32) for rows in features[::step]])
        mean = pooled.mean(0)
        deviation = pooled.std(0)
        scale = 1 / np.maximum(deviation, MIN_DEVIATION * deviation.mean() or 1)
        standardised = (pooled - mean) * scale

        parts = unit(standardised[:, frame_dim:])
        axes = min(PART_AXES, *parts.shape)
        part_axes = randomized_svd(parts, axes, n_iter=2, random_state=0)[2].T if axes else np.zeros((0, 0), np.float32)

        anchors = unit(standardised[:, :frame_dim])
        space = cls(mean, scale, part_axes, anchors, aspects[::step], min_familiarity=np.zeros((), np.float32))
        to_others = anchors @ anchors.T
        np.fill_diagonal(to_others, -1)
        return replace(space, min_familiarity=np.asarray(np.quantile(_top_mean(to_others), UNFAMILIAR_SHARE)))

    @property
    def frame_dim(self) -> int:
        return self.anchors.shape[1]

    def view_weights(self, features: Features, aspects: Array) -> Array:
        """Return a weight for each row. They sum to 1, and a negligible view's is 0.

        The aspects take part, so that in a video of an outfit the views of the product itself count most.
        """
        if len(features) == 1:
            return np.ones(1, np.float32)
        views = self._frame_vectors(features)
        similarity = views @ self.anchors.T
        familiarity = _top_mean(similarity)
        fits_aspects = _top_mean(similarity + ASPECT_WEIGHT * (self.anchor_aspects @ aspects)) - familiarity
        # Past a point all views are equal, or a back view would hardly count beside a typical front.
        scores = np.minimum(familiarity, self.min_familiarity + VIEW_TEMPERATURE) + fits_aspects
        weights = np.exp((scores - scores.max()) / VIEW_TEMPERATURE)
        weights[weights < NEGLIGIBLE_WEIGHT] = 0

        is_familiar = (familiarity >= self.min_familiarity) & (weights > 0)
        if is_familiar.any():  # so that many blurred frames cannot outvote one sharp photo
            allowance = UNFAMILIAR_VIEWS_WEIGHT * weights[is_familiar].sum()
            weights[~is_familiar] *= allowance / max(allowance, weights[~is_familiar].sum())
        else:
            agreement = (views @ views.sum(0) - 1) / (len(views) - 1)
            weights *= np.exp((agreement - agreement.max()) / AGREEMENT_TEMPERATURE)
        return weights / weights.sum()

    def embed(self, pooled: Array) -> Array:
        """Return one product's vector: its frame vector, then its parts' principal components."""
        parts = unit(((pooled - self.mean) * self.scale)[self.frame_dim :])
        return np.concatenate([self._frame_vectors(pooled), parts @ self.part_axes])

    def is_familiar(self, vector: Array) -> bool:
        """Return whether a product looks as much like some training products as they look like each other."""
        return bool(_top_mean(self.anchors @ vector[: self.frame_dim]) >= self.min_familiarity)

    def _frame_vectors(self, rows: Features | Array) -> Array:
        frames = slice(self.frame_dim)
        return unit((rows[..., frames] - self.mean[frames]) * self.scale[frames])


def mix_views(weights: Array, count: int) -> Array:
    """Return a matrix [rows, views] that turns weighted views into at most `count` rows, in their order.

    Views without weight are left out. If more than `count` remain, neighbours are averaged.
    """
    kept = np.flatnonzero(weights)
    mixing = np.zeros((min(count, len(kept)), len(weights)), np.float32)
    for row, views in zip(mixing, np.array_split(kept, len(mixing)), strict=True):
        row[views] = weights[views] / weights[views].sum()
    return mixing


def unit(vectors: NDArray[np.floating]) -> Array:
    """Scale vectors along the last axis to length 1. Zero stays zero."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(lengths, np.finfo(np.float32).tiny)).astype(np.float32)


def _top_mean(similarity: Array) -> Array:
    return np.sort(similarity, axis=-1)[..., -NEIGHBOURS:].mean(-1)
