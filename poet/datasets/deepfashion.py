"""Reads DeepFashion's photos, boxes and landmarks, from its official files or from a folder of split lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poet.errors import PoetError

Floats = NDArray[np.float64]

LANDMARK_COUNT = 8
HEADER_LINES = 2  # of each official file
VISIBLE = 0  # an official landmark's flag

# The official codes for a garment's type.
UPPER_BODY = 1
LOWER_BODY = 2
FULL_BODY = 3
# A row lists only its garment's points. These are their places among the eight landmarks.
SLOTS = {UPPER_BODY: [0, 1, 2, 3, 6, 7], LOWER_BODY: [4, 5, 6, 7], FULL_BODY: list(range(LANDMARK_COUNT))}

# For telling a garment's type from its points, as shares of its box.
MIN_TOP_HEM_DEPTH = 0.62  # a top's hem is low in its box, and a dress's waist is not
MIN_SKIRT_HEM_DEPTH = 0.72  # trousers and skirts end at the foot of the box, and sleeves seldom do
MIN_WAIST_WIDTH = 0.45  # a waist is wider than a collar


@dataclass(frozen=True)
class AnnotatedPhoto:
    path: Path
    box: Floats  # left, top, right, bottom
    points: Floats  # [8, 2] pixels; NaN where a landmark is absent or hidden

    @property
    def is_usable(self) -> bool:
        """Whether a landmark is visible and the box has an area."""
        return bool(np.isfinite(self.points).any() and (self.box[2:] > self.box[:2]).all())


def read_deepfashion(folder: Path) -> dict[str, list[AnnotatedPhoto]]:
    """Return the usable photos of `train` and of `val`. Raises PoetError if annotations are missing or inconsistent."""
    splits: dict[str, list[AnnotatedPhoto]] = {"train": [], "val": []}
    read = _read_official if (folder / "Anno").is_dir() else _read_split_lists
    try:
        for split, photo in read(folder):
            if split in splits and photo.is_usable:
                splits[split].append(photo)
    except FileNotFoundError as error:
        raise PoetError(
            f"{error.filename} is missing: DeepFashion needs Anno/list_landmarks.txt, Anno/list_bbox.txt and "
            "Eval/list_eval_partition.txt, or else train.txt, train_bbox.txt, train_landmarks.txt and the same for val"
        ) from None
    except (ValueError, KeyError) as error:
        raise PoetError(f"the annotation files in {folder} do not fit together: {error}") from None
    if not all(splits.values()):
        raise PoetError(f"{folder} needs annotated photos in both train and val")
    return splits


def _read_official(folder: Path) -> Iterator[tuple[str, AnnotatedPhoto]]:
    boxes = {name: np.array(box, float) for name, *box in _read_rows(folder / "Anno/list_bbox.txt", HEADER_LINES)}
    splits = {row[0]: row[-1] for row in _read_rows(folder / "Eval/list_eval_partition.txt", HEADER_LINES)}
    images = folder / "Img" if (folder / "Img" / "img").is_dir() else folder
    for name, garment_type, *fields in _read_rows(folder / "Anno/list_landmarks.txt", HEADER_LINES):
        # The landmark benchmark has a variation column before the triples; the attribute benchmark has none.
        first = len(fields) % 3
        triples = np.array(fields[first:], float).reshape(-1, 3)  # flag, x, y
        points = np.where(triples[:, :1] == VISIBLE, triples[:, 1:], np.nan)
        yield splits[name], AnnotatedPhoto(images / name, boxes[name], _in_slots(points, int(garment_type)))


def _read_split_lists(folder: Path) -> Iterator[tuple[str, AnnotatedPhoto]]:
    for split in ("train", "val"):
        names = _read_rows(folder / f"{split}.txt")
        boxes = _read_rows(folder / f"{split}_bbox.txt")
        landmarks = _read_rows(folder / f"{split}_landmarks.txt")
        for (name,), corners, coordinates in zip(names, boxes, landmarks, strict=True):
            box = np.array(corners, float)
            points = np.array(coordinates, float).reshape(LANDMARK_COUNT, 2)
            points[~points.any(1)] = np.nan  # (0, 0) stands for no point
            yield split, AnnotatedPhoto(folder / name, box, _in_slots(points, _guess_garment_type(points, box)))


def _read_rows(path: Path, skip: int = 0) -> list[list[str]]:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    return [line.split() for line in lines if line.strip()][skip:]


def _in_slots(points: Floats, garment_type: int) -> Floats:
    slots = SLOTS[garment_type]
    landmarks = np.full((LANDMARK_COUNT, 2), np.nan)
    landmarks[slots] = points[: len(slots)]
    return landmarks


def _guess_garment_type(points: Floats, box: Floats) -> int:
    """Tell the type, which split lists omit, from how many points a row has and where they lie in the box."""
    x, y = ((points - box[:2]) / (box[2:] - box[:2]).clip(min=1)).T
    is_seen = np.isfinite(x)
    if is_seen[6:].any():
        return FULL_BODY
    if is_seen[4:6].any():
        return UPPER_BODY if np.nanmean(y[4:6]) > MIN_TOP_HEM_DEPTH else FULL_BODY
    if is_seen[2:4].any():
        return LOWER_BODY if np.nanmean(y[2:4]) > MIN_SKIRT_HEM_DEPTH else UPPER_BODY
    is_waist = is_seen[:2].all() and abs(x[1] - x[0]) > MIN_WAIST_WIDTH
    return LOWER_BODY if is_waist else UPPER_BODY
