"""The annotations of public captioning data sets, as catalogue rows with their official splits."""

import csv
import io
import json
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from poet.catalog.readers import read_text
from poet.errors import PoetError

Row = dict[str, Any]


def read_annotations(path: Path) -> list[Row]:
    """Rows of `id`, `description` (a list), `split` and perhaps `seg_labels`."""
    try:
        if path.suffix.lower() == ".csv":
            return list(_charades(path))
        documents = _zipped(path) if zipfile.is_zipfile(path) else [json.loads(read_text(path))]
        rows = [row for d in documents for row in (_msr_vtt(d) if isinstance(d, dict) else _charades_captions(d))]
    except (KeyError, TypeError, ValueError) as error:
        raise PoetError(f"{path.name} is not MSR-VTT, Charades Captions or Charades: {error!r}") from None
    if not rows:
        raise PoetError(f"{path.name} describes no video")
    return rows


def _zipped(path: Path) -> list[Any]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".json") and "__MACOSX" not in name]
        return [json.loads(archive.read(name)) for name in names]


def _msr_vtt(document: dict[str, Any]) -> Iterator[Row]:
    captions = defaultdict(list)
    for sentence in document["sentences"]:
        captions[sentence["video_id"]].append(sentence["caption"])
    for video in document["videos"]:
        yield {"id": video["video_id"], "description": captions[video["video_id"]], "split": video["split"]}


def _charades_captions(videos: list[Row]) -> Iterator[Row]:
    for video in videos:
        labels = {"seg_labels": video["seg_labels"]} if video.get("seg_labels") else {}
        yield {"id": video["id"], "description": video["captions"], "split": video["split"], **labels}


def _charades(path: Path) -> Iterator[Row]:
    """The original release, whose split is in its file's name. Checked scripts count, as in Charades Captions."""
    splits = [split for split in ("train", "val", "test") if split in path.stem.lower()]
    if len(splits) != 1:
        raise PoetError(f"{path.name} must have one of train, val and test in its name")
    for row in csv.DictReader(io.StringIO(read_text(path), newline="")):
        texts = [*row["descriptions"].split(";"), *[row["script"]] * (row["verified"] == "Yes")]
        yield {"id": row["id"], "description": [text for text in texts if text.strip()], "split": splits[0]}
