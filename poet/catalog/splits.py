"""Deal items into train, validation and test splits that share no product, no file and no description.

Items that share a product or a file are called twins.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poet.catalog.items import DroppedRow, Item
from poet.settings import Split
from poet.text.layout import without_layout
from poet.utils.files import Record, digest

EARLIER_SPLITS_FILE = ".splits.json"  # in a raw folder
MAX_TWINS_BY_FILE = 12  # a picture that more products have beside their own shows none of them

_PRIORITY = {"test": 0, "val": 1, "train": 2, "": 3}  # of twins in two splits, the one that comes first here stays
_DIGEST_RANGE = 2**128


@dataclass(frozen=True)
class EarlierSplits(Record):
    """Where rows were before the catalogue was updated, so that no new or corrected row moves them."""

    settings: dict[str, Any]  # those under `split`; other ones deal all rows anew
    by_id: dict[str, str]


def earlier_splits(raw: Path, settings: Mapping[str, Any]) -> dict[str, str]:
    """Return each id's split before the last update, if the raw folder recorded it under the same settings."""
    file = raw / EARLIER_SPLITS_FILE
    if not file.exists():
        return {}
    earlier = EarlierSplits.load(file)
    return earlier.by_id if earlier.settings == settings else {}


def hashed_split(key: str, shares: Split) -> str:
    """Return the split that a key's hash falls into, which no other row can change."""
    position = int(digest(key), 16) / _DIGEST_RANGE
    if position < shares.test:
        return "test"
    if position < shares.test + shares.val:
        return "val"
    return "train"


def assign_splits(
    items: Sequence[Item], shares: Split, earlier: Mapping[str, str] | None = None
) -> tuple[list[Item], list[DroppedRow]]:
    """Set the split of each item that has none. Return the items that are kept, and the rows that are dropped.

    An item takes the first of: a twin's split, its own `earlier` one, that of an item with the same description
    (if `shares.group_descriptions`), and the one that its hash gives.
    An item with a twin in another split is dropped. One that shares only a description stays.
    """
    earlier = earlier or {}
    owners: dict[str, dict[str, Item]] = {"file": {}, "product": {}}  # the first item that has each of them
    split_of_text: dict[str, str] = {}
    dropped: list[DroppedRow] = []
    shop_wide = _shop_wide_files(items)
    for item in sorted(items, key=lambda item: (_PRIORITY[item.split], item.id not in earlier)):
        keys = _twin_keys(item)
        if shop_wide and not shop_wide.issuperset(_file_keys(item)):
            keys = [key for key in keys if key not in shop_wide]
        twins = [(kind, owners[kind][key]) for kind, key in keys if key in owners[kind]]
        texts = [without_layout(text).casefold() for text in item.descriptions] if shares.group_descriptions else []
        if not item.split:
            choices = [twin.split for _, twin in twins] + [earlier.get(item.id), *map(split_of_text.get, texts)]
            item.split = next(filter(None, choices), None) or hashed_split(item.product_id or item.id, shares)

        clashes = [(kind, twin) for kind, twin in twins if twin.split != item.split]
        if clashes:
            kind, twin = clashes[0]
            dropped += item.drop("twin", f"same {kind} as {twin.id}, which is in the {twin.split} split")
            continue
        for kind, key in keys:
            owners[kind].setdefault(key, item)
        for text in texts:
            split_of_text.setdefault(text, item.split)

    dropped_ids = {row.id for row in dropped}
    return [item for item in items if item.id not in dropped_ids], dropped


def follow_splits(items: Sequence[Item], placed: Sequence[Item]) -> None:
    """Give each item that has no split that of a placed item with its id, or else of a placed twin."""
    split_of = {key: item.split for item in placed for key in [("id", item.id), *_twin_keys(item)]}
    for key in _shop_wide_files(placed):
        del split_of[key]
    for item in items:
        known = [split_of[key] for key in [("id", item.id), *_twin_keys(item)] if key in split_of]
        if known and not item.split:
            item.split = known[0]


def _twin_keys(item: Item) -> list[tuple[str, str]]:
    """Return what the item may share with a twin: each file, by its content or else its name, and its product."""
    keys = _file_keys(item)
    if item.product_id:
        keys.append(("product", item.product_id))
    return keys


def _file_keys(item: Item) -> list[tuple[str, str]]:
    digests = item.digests or [""] * len(item.media)
    return [("file", content or name) for content, name in zip(digests, item.media, strict=True)]


def _shop_wide_files(items: Sequence[Item]) -> set[tuple[str, str]]:
    """Return the files that many galleries have, such as a size chart. They would tie a whole shop into one split."""
    galleries = Counter(key for item in items if len(item.media) > 1 for key in set(_file_keys(item)))
    return {key for key, count in galleries.items() if count > MAX_TWINS_BY_FILE}
