"""Turn a table's rows into items: parse each row, filter it by traffic, and join the rows that share an id."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from poet.catalog.cells import FORMULA_GUARD, cell_text, identifier, require_values
from poet.catalog.drafts import is_marked_reviewed
from poet.catalog.items import NO_DESCRIPTION, NOTHING_TO_DESCRIBE, DroppedRow, Item
from poet.catalog.media_finder import MediaFinder
from poet.catalog.table import CONTENT_COLUMNS, TOTAL_LABELS, Row, Table
from poet.catalog.traffic import TrafficFilter
from poet.errors import PoetError
from poet.text.aspects import Aspect, is_null, parse_aspects
from poet.text.markup import MAX_MARKUP_LENGTH, shown_text
from poet.text.segmentation import is_word

MAX_DESCRIPTION_LENGTH = 5_000
MAX_ASPECTS = 1_000
MAX_ASPECTS_LENGTH = 20_000  # of all of a row's aspects together

_ITEM_COLUMNS = ("id", "media", "aspects", "description", "split", "product_id", "seg_labels")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "验证", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
    "": "",
}
_LABEL_LIST = re.compile(r"[01](?:[ ,'\"]*[01])*")
_NO_PART_OF_LABELS = re.compile(r"[^01 ,'\"\[\]]")


def gather_items(
    table: Table, traffic: TrafficFilter | None, need_description: bool, find_media: MediaFinder | None = None
) -> tuple[list[Item], list[DroppedRow]]:
    """Return one item for each id, and the rows that are invalid, filtered out or repeated.

    Raises PoetError if the needed descriptions have no column, or rows that share an id contradict each other.
    """
    if need_description and not table.has_texts:
        raise PoetError("there is no `description` column to learn from; name yours with --column description=YOURS")
    find_media = find_media or MediaFinder()
    items: dict[str, Item] = {}
    dropped = []
    for number, row in table.rows:
        if _is_no_product(row):
            continue
        try:
            item = _parse_row(row, number, need_description, find_media)
            rejection = traffic.rejection(item.id, row, number) if traffic else None
        except PoetError as error:
            dropped.append(DroppedRow(cell_text(row.get("id", "")), number, "invalid", str(error)))
            continue
        if rejection:
            dropped += item.drop(*rejection)
        elif item.id in items:
            dropped += _merge_into(items[item.id], item)
        else:
            items[item.id] = item
    return list(items.values()), dropped


def read_descriptions(row: Row) -> list[str]:
    """Return the plain text of each description in the row's cell, and "" for a missing one.

    Raises PoetError for one that is too long.
    """
    cell = row.get("description")
    entries = cell if isinstance(cell, list) else [cell]
    return list(map(_plain_description, entries))


def read_texts(row: Row) -> tuple[list[str], bool]:
    """Return the row's descriptions, or else its drafts, and whether they are model-written.

    A draft that is marked as reviewed counts as a person's. Raises PoetError for a text that cannot be read.
    """
    descriptions = read_descriptions(row)
    if "draft" not in row or any(map(is_word, descriptions)):
        return descriptions, False
    require_values(row, ["draft"])
    return read_descriptions({"description": row["draft"]}), not is_marked_reviewed(row)


def read_aspects(row: Row) -> list[Aspect]:
    """Return the row's aspects. Raises PoetError if there are too many, or they are too long."""
    cell = row.get("aspects")
    if cell is None:
        return []
    written = cell if isinstance(cell, list | dict) else cell_text(cell)
    written_length = len(str(written))
    if written_length > MAX_MARKUP_LENGTH:
        raise PoetError(f"the aspects have {written_length:,} characters; the limit is {MAX_ASPECTS_LENGTH:,}")

    aspects = parse_aspects(written)
    if len(aspects) > MAX_ASPECTS:
        raise PoetError(f"there are {len(aspects):,} aspects; the limit is {MAX_ASPECTS:,}")
    length = len("".join(chain.from_iterable(aspects)))
    if length > MAX_ASPECTS_LENGTH:
        raise PoetError(f"the aspects have {length:,} characters; the limit is {MAX_ASPECTS_LENGTH:,}")
    return aspects


def _plain_description(cell: Any) -> str:
    if is_null(cell):
        return ""
    text = FORMULA_GUARD.sub("", cell_text(cell))
    if len(text) <= MAX_MARKUP_LENGTH:
        text = shown_text(text)
    if len(text) > MAX_DESCRIPTION_LENGTH:
        raise PoetError(f"description has {len(text):,} characters; the limit is {MAX_DESCRIPTION_LENGTH:,}")
    return text


def _is_no_product(row: Row) -> bool:
    """Return whether it is a row of units below the header, or of sums or bare punctuation below the data."""
    if not row.keys().isdisjoint(CONTENT_COLUMNS):
        return False
    label = cell_text(row.get("id", ""))
    return label in TOTAL_LABELS or not is_word(label)


def _parse_row(row: Row, number: int, need_description: bool, find_media: MediaFinder) -> Item:
    if "id" not in row:
        raise PoetError("id is empty")
    require_values(row, _ITEM_COLUMNS)

    texts, is_model_written = read_texts(row)
    labels = _parse_segment_labels(row.get("seg_labels"), len(texts))
    descriptions = [text for text in texts if is_word(text)]
    if need_description and not descriptions:
        raise PoetError(NO_DESCRIPTION)
    if labels:
        labels = [own for text, own in zip(texts, labels, strict=True) if is_word(text)]

    split = _parse_split(row.get("split", ""))
    item_id = identifier(row["id"])
    media = find_media(row)
    aspects = read_aspects(row)
    if aspects and aspects[0].key == "title" and aspects[0].value in descriptions:  # the very text to be learned
        del aspects[0]
    if not media and not aspects:
        raise PoetError(NOTHING_TO_DESCRIBE)
    return Item(
        id=item_id,
        media=media,
        aspects=aspects,
        descriptions=descriptions,
        split=split,
        product_id=identifier(row.get("product_id", "")),
        rows=[number],
        seg_labels=labels,
        is_model_written=is_model_written,
    )


def _parse_split(cell: Any) -> str:
    split = _SPLIT_NAMES.get(cell_text(cell).lower())
    if split is not None:
        return split
    if str(cell).lower() == "unused":
        raise PoetError("its split is `unused`")
    raise PoetError(f"split {cell!r} is not train, val or test")


def _parse_segment_labels(cell: Any, description_count: int) -> Sequence[list[int]]:
    """Return a list of 0 and 1 for each description, from a cell that holds lists or text such as `0 0 1`."""
    if cell is None:
        return ()
    text = str(cell)
    label_lists = _LABEL_LIST.findall(text)
    if len(label_lists) != description_count or _NO_PART_OF_LABELS.search(text):
        raise PoetError("seg_labels must hold a list of 0 and 1 for each description")
    return [list(map(int, re.findall("[01]", labels))) for labels in label_lists] or ()


def _merge_into(first: Item, later: Item) -> list[DroppedRow]:
    """Add the descriptions of a row that repeats an id to the first item. Return the rows that add nothing."""
    _merge_fields(first, later)
    if first.is_model_written != later.is_model_written:
        return _keep_reviewed_text(first, later)
    new = [i for i, text in enumerate(later.descriptions) if text not in first.descriptions]
    if not new:
        return later.drop("repeat", f"repeats an earlier row of the id {first.id}")
    if first.seg_labels or later.seg_labels:
        later_labels = _labels_or_blanks(later)
        first.seg_labels = [*_labels_or_blanks(first), *(later_labels[i] for i in new)]
    first.descriptions += [later.descriptions[i] for i in new]
    first.rows += later.rows
    return []


def _keep_reviewed_text(first: Item, later: Item) -> list[DroppedRow]:
    """Of a draft and a person's text, leave the first item with the person's. Return the draft's rows as dropped."""
    draft = first if first.is_model_written else later
    dropped = draft.drop("repeat", f"a draft for the id {first.id}, which has a person's description")
    if draft is first:
        first.descriptions = later.descriptions
        first.seg_labels = later.seg_labels
        first.rows = later.rows
        first.is_model_written = False
    return dropped


def _merge_fields(first: Item, later: Item) -> None:
    """Fill the first item's empty fields from the later one. What they both state must agree."""
    for name in ("media", "aspects", "split", "product_id"):
        known = getattr(first, name)
        stated = getattr(later, name)
        agree = set(known) == set(stated) if name == "aspects" else known == stated
        if known and stated and not agree:
            raise PoetError(f"rows {first.rows[0]} and {later.rows[0]} share the id {first.id} but differ in {name}")
        setattr(first, name, known or stated)


def _labels_or_blanks(item: Item) -> Sequence[list[int]]:
    return item.seg_labels or [[] for _ in item.descriptions]
