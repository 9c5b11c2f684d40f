"""Turns media files into frame and part vectors, and learns the parts."""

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
from poet.vision.landmarks import LANDMARKS, LandmarkHead, detector_weights
from poet.vision.spec import PARTS_FILE, ExtractorSpec, backbone_digest, find_backbone, locate_backbone
from poet.vision.video import Picture

# Product parts found without labels, by clustering the patches of the catalogue's own frames.
#
# Raw patch vectors would cluster by garment and colour. So a patch is described by how it differs from
# the rest of its product, and by where on the product it lies; and the background is left out.

POSITION_WEIGHT = 0.35
PATCHES_PER_FRAME = 96  # that clustering draws, which bounds its time


def _foreground(unit: Tensor) -> Tensor:
    """For unit patches [N, rows, columns, D]: how unlike all four picture edges each is, from 0 to 1."""
    edges = torch.stack([edge.mean(1) for edge in (unit[:, 0], unit[:, -1], unit[:, :, 0], unit[:, :, -1])], 1)
    likeness = (unit.flatten(1, 2) @ F.normalize(edges, dim=-1).mT).amax(-1)
    # Midway between the two sides of the mean, which itself lies close to the background if a product is small.
    above = likeness > likeness.mean(1, keepdim=True)
    sides = [
        (likeness * side).sum(1, keepdim=True) / side.sum(1, keepdim=True).clamp(min=1) for side in (above, ~above)
    ]
    spread = likeness.std(1, correction=0, keepdim=True) + 1e-6
    return torch.sigmoid(4 * ((sides[0] + sides[1]) / 2 - likeness) / spread).clamp(min=1e-12)


def _describe(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Each patch's description [N, rows * columns, D + 2] and foreground weight."""
    unit = F.normalize(patches, dim=-1)
    foreground, unit = _foreground(unit), unit.flatten(1, 2)
    share = (foreground / foreground.sum(1, keepdim=True))[:, None]
    grid = torch.cartesian_prod(*(torch.arange(n).to(unit) for n in patches.shape[1:3]))
    offset = grid - share @ grid
    position = offset / (share @ offset.square() + 1e-6).sqrt()
    return torch.cat([F.normalize(unit - share @ unit, dim=-1), POSITION_WEIGHT * position], -1), foreground


def discover_parts(frames: Iterable[Tensor], count: int) -> Tensor:
    """Part centres [count, D + 2], from top to bottom, for batches of patches."""
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    generator, drawn = torch.Generator().manual_seed(0), []
    for patches in frames:
        described, foreground = (x.cpu() for x in _describe(patches))
        picks = torch.multinomial(foreground, PATCHES_PER_FRAME, replacement=True, generator=generator)
        drawn.append(described.take_along_dim(picks[..., None], 1).flatten(0, 1))
    with threadpool_limits(1):  # threads add up in any order, and the last bits would differ from run to run
        centres = KMeans(count, n_init=3, random_state=0).fit(torch.cat(drawn).numpy()).cluster_centers_
    return torch.from_numpy(centres[centres[:, -2].argsort()])


def part_maps(patches: Tensor, centres: Tensor, temperature: float) -> Tensor:
    """Weights [N, parts, rows * columns] that sum to 1 over each part's patches."""
    described, foreground = _describe(patches)
    closeness = described @ centres.T - centres.square().sum(-1) / 2
    return ((closeness / temperature).log_softmax(-1) + foreground.log()[..., None]).softmax(1).mT


# Media files in; for each frame, one row of its frame vector and part vectors out.

# A CPU is fastest while a batch's activations stay in its cache; a GPU needs many to be busy.
PIXELS_PER_BATCH = {"cpu": 8 * 224**2, "cuda": 256 * 224**2}


class Extractor:
    def __init__(self, folder: Path, device: torch.device) -> None:
        self.spec = ExtractorSpec.load(folder)
        self.backbone = Backbone(locate_backbone(folder), device, self.spec.pools)
        self.part_maps = _part_finder(self.spec, load_file(folder / PARTS_FILE, str(device)))

    def read(self, paths: Sequence[Location], frames: int | None = None) -> Frames:
        return sample_frames(paths, frames or self.spec.frames, self.spec.size, self.backbone.patch)

    def encode(self, clips: Sequence[Sequence[Picture]]) -> list[NDArray[np.float16]]:
        pictures, spec = [picture for clip in clips for picture in clip], self.spec
        rows = np.empty((len(pictures), spec.dim + spec.parts * spec.part_dim), np.float16)
        for indices, whole, patches in encode_in_batches(self.backbone, pictures):
            parts = self.part_maps(patches) @ patches.flatten(1, 2)
            rows[indices] = torch.cat([whole, parts.flatten(1)], 1).half().cpu().numpy()
        return np.split(rows, np.cumsum([len(clip) for clip in clips]))[:-1]


def _part_finder(spec: ExtractorSpec, weights: dict[str, Tensor]) -> Callable[[Tensor], Tensor]:
    """A function from patches [N, rows, columns, D] to pooling weights [N, parts, rows * columns]."""
    if spec.method == "discovered":
        return partial(part_maps, centres=weights["centres"], temperature=spec.temperature)
    if spec.method == "landmarks":
        return partial(LandmarkHead.from_weights(weights).maps, temperature=spec.temperature)
    return lambda patches: patches.new_empty(len(patches), 0, patches.size(1) * patches.size(2))


def encode_in_batches(backbone: Backbone, pictures: Sequence[Picture]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
    """The backbone's outputs for pictures of any shapes, each batch with the indices that it covers."""
    by_shape = defaultdict(list)
    for index, picture in enumerate(pictures):
        by_shape[picture.shape].append(index)
    for (height, width, _), indices in by_shape.items():
        size = max(1, PIXELS_PER_BATCH[backbone.device.type] // (height * width))
        for batch in (indices[start : start + size] for start in range(0, len(indices), size)):
            yield batch, *backbone([pictures[i] for i in batch])


def fit_extractor(
    media: Sequence[Sequence[Location]], vision: Vision, parts: Parts, folder: Path, device: torch.device
) -> None:
    """Learn the parts from the middle frame of each item, and save an extractor in `folder`."""
    source = find_backbone(vision.backbone, vision.revision)
    # The centres key the feature cache, so a faster kernel's rounding would have every catalogue extracted again.
    backbone = Backbone(source, device, is_fast=False)
    pictures: list[Picture] = []
    for paths in media:
        with suppress(MediaError):  # extraction reports it
            pictures += sample_frames(paths, 1, vision.size, backbone.patch)
    if not pictures:
        raise PoetError("none of the media listed for learning parts can be read; see `poet check`, `poet refit-parts`")
    dim, weights = backbone(pictures[:1])[0].size(1), {}
    if parts.method == "discovered":
        weights["centres"] = discover_parts((p for *_, p in encode_in_batches(backbone, pictures)), parts.count)
    elif parts.method == "landmarks":
        weights = detector_weights(Path(parts.detector), backbone_digest(source))
    folder.mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / PARTS_FILE)
    is_folder = Path(vision.backbone).is_dir()
    ExtractorSpec(
        backbone=str(source) if is_folder else vision.backbone,
        revision="" if is_folder else source.name,
        backbone_digest=backbone_digest(source),
        dim=dim,
        frames=vision.frames,
        size=vision.size,
        method=parts.method,
        parts={"discovered": parts.count, "landmarks": len(LANDMARKS), "none": 0}[parts.method],
        part_dim=dim,
        temperature=parts.temperature,
        parts_digest=file_digest(folder / PARTS_FILE),
        pools=backbone.pools,
    ).save(folder)
