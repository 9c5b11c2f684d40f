"""Train, validation and test rows that share no product, no file and no description."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poet.catalog.items import DroppedRow, Item
from poet.settings import Split
from poet.utils.files import Record, digest

EARLIER_SPLITS_FILE = ".splits.json"  # in a raw folder
_CLAIM_ORDER = {"test": 0, "val": 1, "train": 2, "": 3}


@dataclass(frozen=True)
class EarlierSplits(Record):
    """Where rows were before the catalogue was updated, so that no new or corrected row moves them."""

    settings: dict[str, Any]  # those under `split`; other ones deal all rows anew
    by_id: dict[str, str]


def earlier_splits(raw: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    if not (file := raw / EARLIER_SPLITS_FILE).exists():
        return {}
    earlier = EarlierSplits.load(file)
    return earlier.by_id if earlier.settings == settings else {}


def hashed_split(key: str, shares: Split) -> str:
    position = int(digest(key), 16) / 2**128
    return "test" if position < shares.test else "val" if position < shares.test + shares.val else "train"


def assign_splits(
    items: Sequence[Item], shares: Split, earlier: Mapping[str, str] = {}
) -> tuple[list[Item], list[DroppedRow]]:
    """An item without a split keeps its earlier one, or follows a twin, or else goes by a hash.

    One that shares a file or a product with another split is dropped. One that shares only a description stays.
    """
    files: dict[str, Item] = {}
    products: dict[str, Item] = {}
    split_of_text: dict[str, str] = {}
    dropped: list[DroppedRow] = []
    for item in sorted(items, key=lambda item: (_CLAIM_ORDER[item.split], item.id not in earlier)):
        contents = item.digests or [""] * len(item.media)
        links = [("file", files, content or name) for content, name in zip(contents, item.media, strict=True)]
        links += [("product", products, item.product_id)] if item.product_id else []
        twins = [(what, owners[key]) for what, owners, key in links if key in owners]
        texts = [text.casefold() for text in item.descriptions] if shares.group_descriptions else []
        if not item.split:
            followed = [*(twin.split for _, twin in twins), earlier.get(item.id), *map(split_of_text.get, texts)]
            item.split = _first(followed) or hashed_split(item.product_id or item.id, shares)
        if clashes := [(what, twin) for what, twin in twins if twin.split != item.split]:
            what, twin = clashes[0]
            dropped += item.drop("twin", f"same {what} as {twin.id}, which is in the {twin.split} split")
            continue
        for _, owners, key in links:
            owners.setdefault(key, item)
        for text in texts:
            split_of_text.setdefault(text, item.split)
    gone = {row.id for row in dropped}
    return [item for item in items if item.id not in gone], dropped


def _first(splits: Iterable[str | None]) -> str | None:
    return next(filter(None, splits), None)
