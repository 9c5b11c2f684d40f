"""Turns media files into frame and part vectors, and learns the parts.

A part's vector is a weighted mean of a frame's patches. The weights come from a landmark detector, or from parts
that were discovered without labels, by clustering the patches of the catalogue's own frames.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from poet.errors import MediaError, PoetError
from poet.settings import Parts, Vision
from poet.utils.files import file_digest
from poet.utils.storage import Location
from poet.vision.backbone import Backbone
from poet.vision.frames import Frames, sample_frames
from poet.vision.landmarks import LANDMARKS, LandmarkHead, load_detector_weights
from poet.vision.spec import PARTS_FILE, ExtractorSpec, backbone_digest, find_backbone, locate_backbone
from poet.vision.video import Picture

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs many to be busy.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}
PATCHES_PER_FRAME = 96  # how many the clustering draws, which bounds its time
POSITION_WEIGHT = 0.35  # of where a patch lies, against how it looks
FOREGROUND_SHARPNESS = 4
EPSILON = 1e-6


class Extractor:
    """Reads a product's media, and encodes each frame as one row: its frame vector, then its part vectors."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self.spec = ExtractorSpec.load(folder)
        self.backbone = Backbone(locate_backbone(folder), device, may_pool=self.spec.pools)
        self.part_maps = _part_finder(self.spec, load_file(folder / PARTS_FILE, str(device)))

    def read(self, paths: Sequence[Location]) -> Frames:
        """Decode one product's files at the backbone's size. Raises MediaError if none can be read."""
        spec = self.spec
        return sample_frames(paths, spec.frames, spec.size, self.backbone.patch_size, spec.distinct_frames)

    def encode(self, clips: Sequence[Sequence[Picture]]) -> list[NDArray[np.float16]]:
        """Return an array for each clip, with a row for each of its pictures."""
        pictures = [picture for clip in clips for picture in clip]
        width = self.spec.dim + self.spec.parts * self.spec.part_dim
        rows = np.empty((len(pictures), width), np.float16)
        for indices, frame_vectors, patches in encode_in_batches(self.backbone, pictures):
            part_vectors = self.part_maps(patches) @ patches.flatten(1, 2)
            rows[indices] = torch.cat([frame_vectors, part_vectors.flatten(1)], 1).half().cpu().numpy()
        ends = np.cumsum([len(clip) for clip in clips])
        return np.split(rows, ends)[:-1]


def encode_in_batches(backbone: Backbone, pictures: Sequence[Picture]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """Run the backbone on pictures of any shapes. Yield each batch's indices, frame vectors and patches."""
    by_shape = defaultdict(list)
    for index, picture in enumerate(pictures):
        by_shape[picture.shape].append(index)
    for (height, width, _), indices in by_shape.items():
        batch_size = max(1, PIXELS_PER_BATCH[backbone.device.type] // (height * width))
        for start in range(0, len(indices), batch_size):
            batch = indices[start : start + batch_size]
            frame_vectors, patches = backbone([pictures[index] for index in batch])
            yield batch, frame_vectors, patches


def fit_extractor(
    media: Sequence[Sequence[Location]], vision: Vision, parts: Parts, folder: Path, device: torch.device
) -> None:
    """Learn the parts from the middle frame of each item, and save an extractor in `folder`.

    Raises PoetError if no item can be read.
    """
    source = find_backbone(vision.backbone, vision.revision)
    # The centres key the feature cache, so a faster kernel's rounding would have every catalogue extracted again.
    backbone = Backbone(source, device, is_fast=False)
    pictures = _middle_frames(media, vision.size, backbone.patch_size)
    frame_vectors, _ = backbone(pictures[:1])
    dim = frame_vectors.size(1)

    if parts.method == "discovered":
        batches = (patches for _, _, patches in encode_in_batches(backbone, pictures))
        weights = {"centres": discover_parts(batches, parts.count)}
        part_count = parts.count
    elif parts.method == "landmarks":
        weights = load_detector_weights(Path(parts.detector), backbone_digest(source))
        part_count = len(LANDMARKS)
    else:
        weights = {}
        part_count = 0

    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / PARTS_FILE)
    is_folder = Path(vision.backbone).is_dir()
    ExtractorSpec(
        backbone=str(source) if is_folder else vision.backbone,
        revision="" if is_folder else source.name,
        backbone_digest=backbone_digest(source),
        dim=dim,
        frames=vision.frames,
        distinct_frames=vision.distinct_frames,
        size=vision.size,
        method=parts.method,
        parts=part_count,
        part_dim=dim,
        temperature=parts.temperature,
        parts_digest=file_digest(folder / PARTS_FILE),
        pools=backbone.pools,
    ).save(folder)


def discover_parts(batches: Iterable[Tensor], count: int) -> Tensor:
    """Cluster batches of patches [N, rows, columns, D]. Return the centres [count, D + 2], from top to bottom."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    generator = torch.Generator().manual_seed(0)
    samples = []
    for patches in batches:
        descriptors, foreground = _describe_patches(patches)
        picks = torch.multinomial(foreground.cpu(), PATCHES_PER_FRAME, replacement=True, generator=generator)
        samples.append(descriptors.cpu().take_along_dim(picks[..., None], 1).flatten(0, 1))
    with threadpool_limits(1):  # threads add up in any order, and the last bits would differ from run to run
        centres = KMeans(count, n_init=3, random_state=0).fit(torch.cat(samples).numpy()).cluster_centers_
    vertical_position = centres[:, -2]
    return torch.from_numpy(centres[vertical_position.argsort()])


def part_maps(patches: Tensor, centres: Tensor, temperature: float) -> Tensor:
    """Return the discovered parts' pooling weights [N, parts, rows * columns], which sum to 1 for each part."""
    descriptors, foreground = _describe_patches(patches)
    closeness = descriptors @ centres.T - centres.square().sum(-1) / 2
    log_membership = (closeness / temperature).log_softmax(-1)
    return (log_membership + foreground.log()[..., None]).softmax(1).mT


def _part_finder(spec: ExtractorSpec, weights: dict[str, Tensor]) -> Callable[[Tensor], Tensor]:
    """Return a function from patches [N, rows, columns, D] to pooling weights [N, parts, rows * columns]."""
    if spec.method == "discovered":
        return partial(part_maps, centres=weights["centres"], temperature=spec.temperature)
    if spec.method == "landmarks":
        return partial(LandmarkHead.from_weights(weights).maps, temperature=spec.temperature)
    return lambda patches: patches.new_empty(len(patches), 0, patches.size(1) * patches.size(2))


def _middle_frames(media: Sequence[Sequence[Location]], size: int, patch: int) -> list[Picture]:
    pictures: list[Picture] = []
    for paths in media:
        with suppress(MediaError):  # extraction reports it
            pictures += sample_frames(paths, 1, size, patch)
    if not pictures:
        raise PoetError("none of the media listed for learning parts can be read; see `poet check`, `poet refit-parts`")
    return pictures


def _describe_patches(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return each patch's descriptor [N, rows * columns, D + 2] and foreground weight [N, rows * columns].

    Raw patch vectors would cluster by garment and colour. So a patch is described by how it differs from
    the rest of its product, and by where on the product it lies. The weights leave the background out.
    """
    unit_patches = F.normalize(patches, dim=-1)
    foreground = _foreground(unit_patches)
    averaging = (foreground / foreground.sum(1, keepdim=True))[:, None]  # `averaging @ x` is x's mean on the product

    vectors = unit_patches.flatten(1, 2)
    appearance = F.normalize(vectors - averaging @ vectors, dim=-1)

    rows, columns = patches.shape[1:3]
    grid = torch.cartesian_prod(torch.arange(rows).to(vectors), torch.arange(columns).to(vectors))
    offset = grid - averaging @ grid
    position = offset / (averaging @ offset.square() + EPSILON).sqrt()
    return torch.cat([appearance, POSITION_WEIGHT * position], -1), foreground


def _foreground(unit_patches: Tensor) -> Tensor:
    """Return how unlike all four edges of its picture each patch is, from 0 to 1."""
    edges = (unit_patches[:, 0], unit_patches[:, -1], unit_patches[:, :, 0], unit_patches[:, :, -1])
    edge_vectors = F.normalize(torch.stack([edge.mean(1) for edge in edges], 1), dim=-1)
    similarity = (unit_patches.flatten(1, 2) @ edge_vectors.mT).amax(-1)
    # Midway between the two sides of the mean, which itself lies close to the background if a product is small.
    is_above = similarity > similarity.mean(1, keepdim=True)
    threshold = (_masked_mean(similarity, is_above) + _masked_mean(similarity, ~is_above)) / 2
    spread = similarity.std(1, correction=0, keepdim=True) + EPSILON
    return torch.sigmoid(FOREGROUND_SHARPNESS * (threshold - similarity) / spread).clamp(min=1e-12)


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(1, keepdim=True) / mask.sum(1, keepdim=True).clamp(min=1)
