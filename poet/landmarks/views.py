"""Annotated photos as the backbone sees them: cut to the garment's box, or whole as a video frame is."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from poet.landmarks.deepfashion import Floats, Photo
from poet.vision.backbone import Backbone
from poet.vision.extractor import encoded_batches
from poet.vision.frames import fitted

PHOTOS_AT_ONCE = 500
MIRRORED = [1, 0, 3, 2, 5, 4, 7, 6]


class Views(NamedTuple):
    """Views of one shape. Points and box sides are shares of the view."""

    patches: Tensor  # [N, rows, columns, D]
    points: Tensor  # [N, 8, 2], NaN where unknown
    box_sides: Tensor  # [N, 1, 2]

    def pick(self, indices: Tensor, device: torch.device) -> "Views":
        return Views(*(tensor[indices].to(device).float() for tensor in self))


def encode_views(photos: Sequence[Photo], whole: bool, mirror: bool, backbone: Backbone, size: int) -> list[Views]:
    by_shape = defaultdict(list)
    with tqdm(desc="encoding photos", total=len(photos), unit="photo", disable=None, leave=False) as bar:
        for start in range(0, len(photos), PHOTOS_AT_ONCE):
            cut = [_view(photo, whole, mirror, size, backbone.patch) for photo in photos[start:][:PHOTOS_AT_ONCE]]
            for indices, _, patches in encoded_batches(backbone, [np.asarray(view[0]) for view in cut]):
                labels = (torch.tensor(np.array([cut[i][field] for i in indices])) for field in (1, 2))
                by_shape[patches.shape[1:]].append((patches.half().cpu(), *labels))
                bar.update(len(indices))
    return [Views(*map(torch.cat, zip(*parts, strict=True))) for parts in by_shape.values()]


def _view(photo: Photo, whole: bool, mirror: bool, size: int, patch: int) -> tuple[Image.Image, Floats, Floats]:
    with Image.open(photo.path) as stored:
        window = np.array([0, 0, *stored.size], float) if whole else photo.box
        picture = stored.convert("RGB").crop(tuple(window))
    sides = window[2:] - window[:2]
    points = (photo.points - window[:2]) / sides
    # Three shapes in all, so that views go through in batches.
    ratio = min((2 / 3, 1, 3 / 2), key=lambda r: abs(np.log(r * sides[1] / sides[0])))
    picture = picture.resize(fitted(ratio, 1, size, patch), Image.Resampling.BICUBIC)
    if mirror:
        picture, points = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT), (points * [-1, 1] + [1, 0])[MIRRORED]
    return picture, points, ((photo.box[2:] - photo.box[:2]) / sides)[None]
