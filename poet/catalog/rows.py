"""A row's descriptions and aspects as plain text, within the limits on their size."""

import re
from itertools import chain
from typing import Any

from poet.catalog.cells import require_values
from poet.catalog.items import DroppedRow, Item
from poet.catalog.source import MediaFinder
from poet.catalog.table import CONTENT, TOTALS, Table, cell_text, identifier
from poet.catalog.traffic import TrafficFilter
from poet.errors import PoetError
from poet.text.aspects import Aspect, is_null, parse_aspects, plain_text
from poet.text.segmentation import is_word

MAX_WRITTEN = 200_000  # characters before markup is removed, so that a huge cell is refused without being parsed
MAX_DESCRIPTION = 5_000
MAX_ASPECTS = 1_000
MAX_ASPECT_TEXT = 20_000  # of all of a row's aspects together

_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\u200b\ufeff]")  # a model would learn these as words


def read_descriptions(row: dict[str, Any]) -> list[str]:
    """One for each entry of the cell, and "" for a missing one. Raises PoetError for one that is too long."""
    cell = row.get("description")
    return list(map(_description, cell if isinstance(cell, list) else [cell]))


def _description(cell: Any) -> str:
    if is_null(cell):
        return ""
    text = cell_text(cell)
    if len(text) <= MAX_WRITTEN:
        text = " ".join(_CONTROL.sub(" ", plain_text(text)).split())
    if len(text) > MAX_DESCRIPTION:
        raise PoetError(f"description has {len(text):,} characters; the limit is {MAX_DESCRIPTION:,}")
    return text


def read_aspects(row: dict[str, Any]) -> list[Aspect]:
    """Raises PoetError if there are too many, or they are too long."""
    cell = row.get("aspects")
    if cell is None:
        return []
    written = cell if isinstance(cell, list | dict) else cell_text(cell)
    if len(str(written)) > MAX_WRITTEN:
        raise PoetError(f"the aspects have {len(str(written)):,} characters; the limit is {MAX_ASPECT_TEXT:,}")
    aspects = parse_aspects(written)
    if len(aspects) > MAX_ASPECTS:
        raise PoetError(f"there are {len(aspects):,} aspects; the limit is {MAX_ASPECTS:,}")
    length = len("".join(chain.from_iterable(aspects)))
    if length > MAX_ASPECT_TEXT:
        raise PoetError(f"the aspects have {length:,} characters; the limit is {MAX_ASPECT_TEXT:,}")
    return aspects


# Rows to items: each is checked and filtered, and those that share an id are joined.

_ITEM_COLUMNS = ("id", *CONTENT, "split", "product_id", "seg_labels")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "验证", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
    "": "",
}


def gather_items(
    table: Table, traffic: TrafficFilter | None, need_description: bool, find_media: MediaFinder | None = None
) -> tuple[list[Item], list[DroppedRow]]:
    if need_description and "description" not in table.columns:
        raise PoetError("the catalogue has no `description` column to learn from")
    items: dict[str, Item] = {}
    dropped, find_media = [], find_media or MediaFinder()
    for number, row in table.rows:
        if _is_no_product(row):
            continue
        try:
            item = _parse_row(row, number, need_description, find_media)
            objection = traffic.objection(item.id, row, number) if traffic else None
        except PoetError as error:
            dropped.append(DroppedRow(cell_text(row.get("id", "")), number, "invalid", str(error)))
            continue
        if objection:
            dropped += item.drop(*objection)
        elif (first := items.setdefault(item.id, item)) is not item:
            dropped += _join(first, item)
    return list(items.values()), dropped


def _is_no_product(row: dict[str, Any]) -> bool:
    """A row of units below the header, or a row of sums or of bare punctuation below the data."""
    if not row.keys().isdisjoint(CONTENT):
        return False
    name = cell_text(row.get("id", ""))
    return name in TOTALS or not is_word(name)


def _parse_row(row: dict[str, Any], number: int, need_description: bool, find_media: MediaFinder) -> Item:
    if "id" not in row:
        raise PoetError("id is empty")
    require_values(row, _ITEM_COLUMNS)
    texts = read_descriptions(row)
    labels = _segment_labels(row.get("seg_labels"), len(texts))
    descriptions = [text for text in texts if is_word(text)]
    if need_description and not descriptions:
        raise PoetError("description is empty")
    split = _SPLIT_NAMES.get(cell_text(row.get("split", "")).lower())
    if split is None:
        if str(row["split"]).lower() == "unused":
            raise PoetError("its split is `unused`")
        raise PoetError(f"split {row['split']!r} is not train, val or test")
    return Item(
        id=identifier(row["id"]),
        media=find_media(row),
        aspects=read_aspects(row),
        descriptions=descriptions,
        split=split,
        product_id=identifier(row.get("product_id", "")),
        rows=[number],
        seg_labels=[marks for text, marks in zip(texts, labels, strict=True) if is_word(text)] if labels else (),
    )


def _segment_labels(cell: Any, descriptions: int) -> list[list[int]]:
    """A list of 0 and 1 for each description, given as lists or written as `0 0 1`."""
    if cell is None:
        return []
    lists = re.findall(r"[01](?:[ ,'\"]*[01])*", str(cell))
    if len(lists) != descriptions or re.search(r"[^01 ,'\"\[\]]", str(cell)):
        raise PoetError("seg_labels must hold a list of 0 and 1 for each description")
    return [[int(mark) for mark in marks if mark in "01"] for marks in lists]


def _join(first: Item, later: Item) -> list[DroppedRow]:
    """Rows that repeat an id give it more references. What they both state must agree."""
    for name in ("media", "aspects", "split", "product_id"):
        mine, theirs = getattr(first, name), getattr(later, name)
        if mine and theirs and (set(mine) != set(theirs) if name == "aspects" else mine != theirs):
            raise PoetError(f"rows {first.rows[0]} and {later.rows[0]} share the id {first.id} but differ in {name}")
        setattr(first, name, mine or theirs)
    new = [i for i, text in enumerate(later.descriptions) if text not in first.descriptions]
    if not new:
        return later.drop("repeat", f"repeats an earlier row of the id {first.id}")
    if first.seg_labels or later.seg_labels:
        mine, theirs = (item.seg_labels or [[]] * len(item.descriptions) for item in (first, later))
        first.seg_labels = [*mine, *(theirs[i] for i in new)]
    first.descriptions += [later.descriptions[i] for i in new]
    first.rows += later.rows
    return []
