"""Media files in; for each frame, one row of its frame vector and part vectors out."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor

from poet.errors import MediaError, PoetError
from poet.files import file_digest
from poet.settings import Parts, Vision
from poet.storage import Location
from poet.vision.backbone import Backbone
from poet.vision.frames import Frames, sample_frames
from poet.vision.hub import backbone_digest, find_backbone, locate_backbone
from poet.vision.landmarks import LANDMARKS, LandmarkHead, detector_weights
from poet.vision.parts import discover_parts, part_maps
from poet.vision.spec import PARTS_FILE, ExtractorSpec
from poet.vision.video import Picture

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
        for indices, whole, patches in encoded_batches(self.backbone, pictures):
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


def encoded_batches(backbone: Backbone, pictures: Sequence[Picture]) -> Iterator[tuple[list[int], Tensor, Tensor]]:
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
        weights["centres"] = discover_parts((p for *_, p in encoded_batches(backbone, pictures)), parts.count)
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
