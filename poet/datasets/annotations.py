"""Reads the annotations of MSR-VTT, Charades and Charades Captions as catalogue rows, with their official splits."""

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
    """Return a row for each video, with `id`, `description` (a list), `split` and perhaps `seg_labels`.

    The file is CSV, JSON or a zip of JSON files. Raises PoetError if it is of none of the three data sets.
    """
    rows: list[Row] = []
    try:
        if path.suffix.lower() == ".csv":
            return list(_charades(path))
        for document in _json_documents(path):
            rows += _msr_vtt(document) if isinstance(document, dict) else _charades_captions(document)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise PoetError(f"{path.name} is not MSR-VTT, Charades Captions or Charades: {error!r}") from None
    if not rows:
        raise PoetError(f"{path.name} describes no video")
    return rows


def _json_documents(path: Path) -> list[Any]:
    if not zipfile.is_zipfile(path):
        return [json.loads(read_text(path))]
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
        row = {"id": video["id"], "description": video["captions"], "split": video["split"]}
        if video.get("seg_labels"):
            row["seg_labels"] = video["seg_labels"]
        yield row


def _charades(path: Path) -> Iterator[Row]:
    """Read the original release, which has its split in the file's name."""
    splits = [split for split in ("train", "val", "test") if split in path.stem.lower()]
    if len(splits) != 1:
        raise PoetError(f"{path.name} must have one of train, val and test in its name")
    for row in csv.DictReader(io.StringIO(read_text(path), newline="")):
        texts = row["descriptions"].split(";")
        script = row["script"]
        if row["verified"] == "Yes":  # a checked script counts as a description, as in Charades Captions
            texts.append(script)
        yield {"id": row["id"], "description": [text for text in texts if text.strip()], "split": splits[0]}
