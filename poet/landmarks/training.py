"""Fitting the landmark head, and measuring it as the DeepFashion benchmark does."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from poet.hardware import autocast, best_device
from poet.landmarks.deepfashion import read_deepfashion
from poet.landmarks.views import Views, encode_views
from poet.settings import Vision
from poet.training.update import learning_rate
from poet.vision.backbone import Backbone
from poet.vision.hub import backbone_digest, find_backbone
from poet.vision.landmarks import LANDMARKS, Detector, LandmarkHead, cell_centres

BATCH_SIZE, PEAK_LR, FEATURE_DROPOUT = 16, 2e-3, 0.2
TARGET_SPREAD = 0.6  # in patches
VOTE_WEIGHT = 20


def train_detector(deepfashion: Path, out: Path, vision: Vision, most_photos: int, epochs: int) -> Detector:
    rng, source = np.random.default_rng(0), find_backbone(vision.backbone, vision.revision)
    photos = {
        split: [found[i] for i in sorted(rng.permutation(len(found))[:most_photos])]
        for split, found in read_deepfashion(deepfashion).items()
    }
    backbone = Backbone(source, best_device())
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
