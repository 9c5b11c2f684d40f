"""Trains the garment landmark detector, and measures it as the DeepFashion benchmark does."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from poet.datasets.deepfashion import Floats, Photo, read_deepfashion
from poet.settings import Vision
from poet.training.loop import learning_rate
from poet.utils.devices import autocast, select_device
from poet.vision.backbone import Backbone
from poet.vision.extractor import encode_in_batches
from poet.vision.frames import fitted
from poet.vision.landmarks import LANDMARKS, Detector, LandmarkHead, cell_centres
from poet.vision.spec import backbone_digest, find_backbone

# Annotated photos as the backbone sees them: cut to the garment's box, or whole as a video frame is.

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
            for indices, _, patches in encode_in_batches(backbone, [np.asarray(view[0]) for view in cut]):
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


# Fitting the landmark head, and measuring it as the DeepFashion benchmark does.

BATCH_SIZE, PEAK_LR, FEATURE_DROPOUT = 16, 2e-3, 0.2
TARGET_SPREAD = 0.6  # in patches
VOTE_WEIGHT = 20


def train_detector(deepfashion: Path, out: Path, vision: Vision, most_photos: int, epochs: int) -> Detector:
    rng, source = np.random.default_rng(0), find_backbone(vision.backbone, vision.revision)
    photos = {
        split: [found[i] for i in sorted(rng.permutation(len(found))[:most_photos])]
        for split, found in read_deepfashion(deepfashion).items()
    }
    backbone = Backbone(source, select_device())
    train = [
        views
        for whole, mirror in ((False, False), (False, True), (True, False), (True, True))
        for views in encode_views(photos["train"], whole, mirror, backbone, vision.size)
    ]
    head = fit_head(train, epochs, backbone.device)
    errors = {
        name: normalised_errors(head, encode_views(photos["val"], whole, False, backbone, vision.size), backbone.device)
        for name, whole in (("box", False), ("whole photo", True))
    }
    counts = {split: len(found) for split, found in photos.items()}
    detector = Detector(vision.backbone, backbone_digest(source), vision.size, counts, errors)
    detector.save(out, head)
    return detector


def fit_head(groups: list[Views], epochs: int, device: torch.device) -> LandmarkHead:
    torch.manual_seed(0)
    head = LandmarkHead(groups[0].patches.size(-1)).to(device)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    plan = []
    for _ in range(epochs):
        batches = [(views, rows) for views in groups for rows in torch.randperm(len(views.points)).split(BATCH_SIZE)]
        plan += [batches[i] for i in torch.randperm(len(batches))]
    for step, (views, rows) in enumerate(tqdm(plan, "training", unit="step", disable=None, leave=False)):
        optimizer.param_groups[0]["lr"] = learning_rate(PEAK_LR, step, len(plan))
        batch = views.pick(rows, device)
        patches = batch.patches * torch.dropout(torch.ones_like(batch.patches[:, :1, :1]), FEATURE_DROPOUT, True)
        with autocast(device):
            scores, votes = head(patches)
        optimizer.zero_grad()
        _loss(scores, votes, batch).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 1.0)
        optimizer.step()
    return head.eval()


def _loss(scores: Tensor, votes: Tensor, batch: Views) -> Tensor:
    """Patches near a landmark should be likely, and should point at it."""
    known, points, centres = batch.points[..., 0].isfinite(), batch.points.nan_to_num(), cell_centres(batch.patches)
    away = ((centres - points[:, :, None]) / (2 * centres[0])).square().sum(-1)
    near = (-away / (2 * TARGET_SPREAD**2)).softmax(-1)
    miss = (votes - points[:, :, None]).norm(dim=-1)
    return (near * (VOTE_WEIGHT * miss - scores)).sum(-1)[known].mean()


@torch.no_grad()
def normalised_errors(head: LandmarkHead, groups: list[Views], device: torch.device) -> dict[str, float]:
    """Distance with the garment's box as the unit square, over visible points; `mean` is over the landmarks."""
    batches = (views.pick(rows, device) for views in groups for rows in torch.arange(len(views.points)).split(64))
    misses = torch.cat([((head.locate(b.patches) - b.points) / b.box_sides).norm(dim=-1) for b in batches]).nanmean(0)
    return dict(zip(LANDMARKS, misses.tolist(), strict=True)) | {"mean": misses.nanmean().item()}
