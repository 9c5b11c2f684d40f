"""DeepFashion's photos, boxes and landmarks, from its official files or from a folder of split lists."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poet.errors import PoetError

UPPER, LOWER, FULL = 1, 2, 3
# A row lists only its garment's points. These are their places among the eight landmarks.
SLOTS = {UPPER: [0, 1, 2, 3, 6, 7], LOWER: [4, 5, 6, 7], FULL: list(range(8))}

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Photo:
    path: Path
    box: Floats  # left, top, right, bottom
    points: Floats  # [8, 2] pixels; NaN where a landmark is absent or hidden


def read_deepfashion(folder: Path) -> dict[str, list[Photo]]:
    """The `train` and `val` photos."""
    splits: dict[str, list[Photo]] = {"train": [], "val": []}
    reader = _official if (folder / "Anno").is_dir() else _split_lists
    try:
        for split, photo in reader(folder):
            if split in splits and np.isfinite(photo.points).any() and (photo.box[2:] > photo.box[:2]).all():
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


def _rows(path: Path, skip: int = 0) -> list[list[str]]:
    return [line.split() for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()][skip:]


def _placed(points: Floats, garment: int) -> Floats:
    placed = np.full((8, 2), np.nan)
    placed[SLOTS[garment]] = points[: len(SLOTS[garment])]
    return placed


def _official(folder: Path) -> Iterator[tuple[str, Photo]]:
    boxes = {name: np.array(box, float) for name, *box in _rows(folder / "Anno" / "list_bbox.txt", 2)}
    splits = {row[0]: row[-1] for row in _rows(folder / "Eval" / "list_eval_partition.txt", 2)}
    images = folder / "Img" if (folder / "Img" / "img").is_dir() else folder
    for name, garment, *rest in _rows(folder / "Anno" / "list_landmarks.txt", 2):
        # The landmark benchmark has a variation column before the triples; the attribute benchmark has none.
        triples = np.array(rest[len(rest) % 3 :], float).reshape(-1, 3)
        points = np.where(triples[:, :1] == 0, triples[:, 1:], np.nan)
        yield splits[name], Photo(images / name, boxes[name], _placed(points, int(garment)))


def _split_lists(folder: Path) -> Iterator[tuple[str, Photo]]:
    for split in ("train", "val"):
        columns = (_rows(folder / f"{split}{kind}.txt") for kind in ("", "_bbox", "_landmarks"))
        for (name,), corners, numbers in zip(*columns, strict=True):
            box, points = np.array(corners, float), np.array(numbers, float).reshape(8, 2)
            points[~points.any(1)] = np.nan
            yield split, Photo(folder / name, box, _placed(points, garment_type(points, box)))


def garment_type(points: Floats, box: Floats) -> int:
    """These lists name no type, so it is read from how many points a row has and where they lie in the box."""
    unit = (points - box[:2]) / (box[2:] - box[:2]).clip(min=1)
    seen = np.isfinite(unit[:, 0])
    if seen[6:].any():
        return FULL
    if seen[4:6].any():  # a top's hem is low in its box, and a dress's waist is not
        return UPPER if np.nanmean(unit[4:6, 1]) > 0.62 else FULL
    if seen[2:4].any():  # trousers and skirts end at the foot of the box, and sleeves seldom do
        return LOWER if np.nanmean(unit[2:4, 1]) > 0.72 else UPPER
    return LOWER if seen[:2].all() and abs(unit[1, 0] - unit[0, 0]) > 0.45 else UPPER  # a waist is wider than a collar
