"""Chooses the few frames that stand for a whole video, so that the backbone reads no near-duplicate."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from poet.vision.video import Picture

THUMBNAIL_SIZE = (24, 24)
# Both are in levels of 255.
MAX_DUPLICATE_DISTANCE = 4  # the root mean square of two thumbnails' difference
MAX_BLANK_DEVIATION = 2


def distinct_frames(pictures: Sequence[Picture], limit: int) -> list[Picture]:
    """Return at most `limit` of the pictures, in their order, such that every other is like one of them.

    This is greedy k-medoids: each choice is the picture that brings all pictures closest to a chosen one. So a long
    shot gets its most typical frame, and a flash of a few frames comes last.
    """
    pictures = without_blanks(pictures)
    distances = _distances(pictures)
    to_chosen = np.full(len(pictures), np.inf)
    chosen: list[int] = []
    while len(chosen) < limit:
        (candidates,) = np.nonzero(to_chosen > MAX_DUPLICATE_DISTANCE)
        if not len(candidates):
            break
        totals = np.minimum(distances[candidates], to_chosen).sum(1)
        chosen.append(candidates[totals.argmin()])
        to_chosen = np.minimum(to_chosen, distances[chosen[-1]])
    return [pictures[index] for index in sorted(chosen)]


def without_blanks(pictures: Sequence[Picture]) -> Sequence[Picture]:
    """Leave out the pictures of one flat colour, unless there are no others."""
    return [picture for picture in pictures if picture[::4, ::4].std((0, 1)).max() > MAX_BLANK_DEVIATION] or pictures


def _distances(pictures: Sequence[Picture]) -> NDArray[np.float64]:
    thumbnails = [Image.fromarray(picture).resize(THUMBNAIL_SIZE, Image.Resampling.BOX) for picture in pictures]
    pixels = np.array(thumbnails, np.float64).reshape(len(pictures), -1)
    return np.stack([np.sqrt(np.square(pixels - one).mean(1)) for one in pixels])
