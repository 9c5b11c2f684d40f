"""Trains the garment landmark detector, and measures it as the DeepFashion benchmark does.

The head learns from views of annotated photos: cut to the garment's box, or whole as a video frame is.
"""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from poet.datasets.deepfashion import AnnotatedPhoto, Floats, read_deepfashion
from poet.settings import Vision
from poet.training.loop import learning_rate
from poet.utils.devices import has_bf16, select_device
from poet.utils.progress import progress
from poet.vision.backbone import Backbone
from poet.vision.extractor import encode_in_batches
from poet.vision.frames import fit_to_area
from poet.vision.landmarks import LANDMARKS, DetectorInfo, LandmarkHead, patch_centres, save_detector
from poet.vision.spec import backbone_digest, find_backbone
from poet.vision.video import Picture

PHOTOS_AT_ONCE = 500
ASPECT_RATIOS = (2 / 3, 1, 3 / 2)  # only three shapes, so that views go through in batches
SWAP_LEFT_RIGHT = [1, 0, 3, 2, 5, 4, 7, 6]

BATCH_SIZE = 16
EVALUATION_BATCH_SIZE = 64
PEAK_LR = 2e-3
WEIGHT_DECAY = 0.1
MAX_GRADIENT_NORM = 1.0
FEATURE_DROPOUT = 0.2
TARGET_SPREAD = 0.6  # in patches
VOTE_WEIGHT = 20


class View(NamedTuple):
    """A photo as the backbone will see it. Points and the box's size are shares of the picture."""

    picture: Picture
    points: Floats  # [8, 2], NaN where unknown
    box_size: Floats  # [1, 2]


class EncodedViews(NamedTuple):
    """Views of one shape, after the backbone."""

    patches: Tensor  # [N, rows, columns, D]
    points: Tensor  # [N, 8, 2]
    box_sizes: Tensor  # [N, 1, 2]

    def batch(self, indices: Tensor, device: torch.device) -> "EncodedViews":
        return EncodedViews(*(tensor[indices].to(device).float() for tensor in self))


def train_detector(deepfashion: Path, out: Path, vision: Vision, max_photos: int, epochs: int) -> DetectorInfo:
    """Train a head on at most `max_photos` of each split, save it in `out`, and return its validation errors."""
    source = find_backbone(vision.backbone, vision.revision)
    photos = _sample_photos(deepfashion, max_photos)
    backbone = Backbone(source, select_device())

    train_views = []
    for whole in (False, True):
        for mirror in (False, True):
            train_views += encode_views(photos["train"], backbone, vision.size, whole=whole, mirror=mirror)
    head = fit_head(train_views, epochs, backbone.device)

    errors = {}
    for name, whole in (("box", False), ("whole photo", True)):
        val_views = encode_views(photos["val"], backbone, vision.size, whole=whole, mirror=False)
        errors[name] = normalised_errors(head, val_views, backbone.device)

    counts = {split: len(chosen) for split, chosen in photos.items()}
    info = DetectorInfo(vision.backbone, backbone_digest(source), vision.size, counts, errors)
    save_detector(out, head, info)
    return info


def encode_views(
    photos: Sequence[AnnotatedPhoto], backbone: Backbone, size: int, *, whole: bool, mirror: bool
) -> list[EncodedViews]:
    """Run the backbone on one view of each photo, and return the results grouped by shape."""
    by_shape = defaultdict(list)
    with progress("encoding photos", "photo", len(photos)) as bar:
        for start in range(0, len(photos), PHOTOS_AT_ONCE):
            chunk = photos[start : start + PHOTOS_AT_ONCE]
            views = [_make_view(photo, size, backbone.patch_size, whole, mirror) for photo in chunk]
            for indices, _, patches in encode_in_batches(backbone, [view.picture for view in views]):
                points = torch.tensor(np.array([views[index].points for index in indices]))
                box_sizes = torch.tensor(np.array([views[index].box_size for index in indices]))
                by_shape[patches.shape[1:]].append(EncodedViews(patches.half().cpu(), points, box_sizes))
                bar.update(len(indices))
    return [_concatenate(batches) for batches in by_shape.values()]


def fit_head(groups: list[EncodedViews], epochs: int, device: torch.device) -> LandmarkHead:
    """Train a new head from a fixed seed, and return it."""
    torch.manual_seed(0)
    head = LandmarkHead(groups[0].patches.size(-1)).to(device)
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=WEIGHT_DECAY, fused=True)
    steps = [step for _ in range(epochs) for step in _shuffled_batches(groups)]
    for step, (views, indices) in enumerate(progress("training", "step", len(steps), steps)):
        optimizer.param_groups[0]["lr"] = learning_rate(PEAK_LR, step, len(steps))
        batch = views.batch(indices, device)
        # A view's patches all lose the same features.
        keep = torch.dropout(torch.ones_like(batch.patches[:, :1, :1]), FEATURE_DROPOUT, train=True)
        with torch.autocast(device.type, torch.bfloat16, has_bf16(device)):  # float16 would need loss scaling
            log_probs, votes = head(batch.patches * keep)
        optimizer.zero_grad()
        _loss(log_probs, votes, batch).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
    return head.eval()


@torch.no_grad()
def normalised_errors(head: LandmarkHead, groups: list[EncodedViews], device: torch.device) -> dict[str, float]:
    """Return each landmark's mean error where it is visible, and under `mean` the mean over the landmarks.

    An error is a distance, with the garment's box as the unit square.
    """
    distances = []
    for views in groups:
        for indices in torch.arange(len(views.points)).split(EVALUATION_BATCH_SIZE):
            batch = views.batch(indices, device)
            offsets = (head.locate(batch.patches) - batch.points) / batch.box_sizes
            distances.append(offsets.norm(dim=-1))
    errors = torch.cat(distances).nanmean(0)
    return dict(zip(LANDMARKS, errors.tolist(), strict=True)) | {"mean": errors.nanmean().item()}


def _sample_photos(deepfashion: Path, max_photos: int) -> dict[str, list[AnnotatedPhoto]]:
    rng = np.random.default_rng(0)
    sample = {}
    for split, photos in read_deepfashion(deepfashion).items():
        chosen = sorted(rng.permutation(len(photos))[:max_photos])
        sample[split] = [photos[index] for index in chosen]
    return sample


def _make_view(photo: AnnotatedPhoto, size: int, patch: int, whole: bool, mirror: bool) -> View:
    with Image.open(photo.path) as image:
        window = np.array([0, 0, *image.size], float) if whole else photo.box
        picture = image.convert("RGB").crop(tuple(window))
    window_size = window[2:] - window[:2]
    points = (photo.points - window[:2]) / window_size
    box_size = (photo.box[2:] - photo.box[:2]) / window_size

    width, height = window_size
    nearest_ratio = min(ASPECT_RATIOS, key=lambda ratio: abs(np.log(ratio * height / width)))
    picture = picture.resize(fit_to_area(nearest_ratio, 1, size, patch), Image.Resampling.BICUBIC)
    if mirror:
        picture = picture.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        points[:, 0] = 1 - points[:, 0]
        points = points[SWAP_LEFT_RIGHT]
    return View(np.asarray(picture), points, box_size[None])


def _concatenate(batches: list[EncodedViews]) -> EncodedViews:
    return EncodedViews(*(torch.cat(tensors) for tensors in zip(*batches, strict=True)))


def _shuffled_batches(groups: list[EncodedViews]) -> list[tuple[EncodedViews, Tensor]]:
    """Return one epoch's batches, each as a group and indices into it."""
    batches = []
    for views in groups:
        shuffled = torch.randperm(len(views.points))
        batches += [(views, indices) for indices in shuffled.split(BATCH_SIZE)]
    return [batches[index] for index in torch.randperm(len(batches))]


def _loss(log_probs: Tensor, votes: Tensor, batch: EncodedViews) -> Tensor:
    """Reward patches near a landmark for being likely, and for pointing at it."""
    is_known = batch.points[..., 0].isfinite()
    points = batch.points.nan_to_num()[:, :, None]
    centres = patch_centres(batch.patches)
    patch_size = 2 * centres[0]
    squared_distance = ((centres - points) / patch_size).square().sum(-1)
    target = (-squared_distance / (2 * TARGET_SPREAD**2)).softmax(-1)
    vote_error = (votes - points).norm(dim=-1)
    losses = (target * (VOTE_WEIGHT * vote_error - log_probs)).sum(-1)
    return losses[is_known].mean()
