"""Rows to items: each is checked and filtered, and those that share an id are joined."""

import re
from typing import Any

from poet.catalog.items import Dropped, Item
from poet.catalog.media import media_references
from poet.catalog.table import Table
from poet.catalog.traffic import TrafficFilter
from poet.errors import PoetError
from poet.text.aspects import parse_aspects
from poet.text.tokens import is_word

_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\u200b\ufeff]")  # a model would learn these as words
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "训练", "训练集"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "验证", "验证集"), "val"),
    **dict.fromkeys(("test", "testing", "测试", "测试集"), "test"),
    "": "",
}


def gather_items(
    table: Table, traffic: TrafficFilter | None, need_description: bool
) -> tuple[list[Item], list[Dropped]]:
    if need_description and "description" not in table.headers:
        raise PoetError("the catalogue has no `description` column to learn from")
    items: dict[str, Item] = {}
    dropped = []
    for number, row in table.rows:
        try:
            item = parse_row(row, number, need_description)
            objection = traffic.objection(row) if traffic else None
        except PoetError as error:
            dropped.append(Dropped(cell_text(row.get("id", "")), number, "invalid", str(error)))
            continue
        if objection:
            dropped += item.drop(*objection)
        elif (first := items.setdefault(item.id, item)) is not item:
            dropped += _join(first, item)
    return list(items.values()), dropped


def parse_row(row: dict[str, Any], number: int, need_description: bool) -> Item:
    if "id" not in row:
        raise PoetError("id is empty")
    written = row.get("description", "")
    texts = (
        " ".join(_CONTROL.sub(" ", cell_text(text)).split())
        for text in (written if isinstance(written, list) else [written])
    )
    descriptions = [text for text in texts if is_word(text)]
    if need_description and not descriptions:
        raise PoetError("description is empty")
    split = _SPLIT_NAMES.get(cell_text(row.get("split", "")).lower())
    if str(row.get("split")).lower() == "unused":
        raise PoetError("its split is `unused`")
    if split is None:
        raise PoetError(f"split {row['split']!r} is not train, val or test")
    return Item(
        id=_identifier(row["id"]),
        media=media_references(row.get("media", "")),
        aspects=parse_aspects(row.get("aspects")),
        descriptions=descriptions,
        split=split,
        product_id=_identifier(row.get("product_id", "")),
        rows=[number],
    )


def cell_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def _identifier(cell: Any) -> str:
    if (isinstance(cell, float) and cell >= 1e15) or re.fullmatch(r"\d[.,]\d+E\+\d+", str(cell)):
        raise PoetError(f"a spreadsheet rounded the id {cell}; format the column as text and export again")
    return cell_text(cell)


def _join(first: Item, later: Item) -> list[Dropped]:
    """Rows that repeat an id give it more references. What they both state must agree."""
    for name in ("media", "aspects", "split", "product_id"):
        mine, theirs = getattr(first, name), getattr(later, name)
        if mine and theirs and (set(mine) != set(theirs) if name == "aspects" else mine != theirs):
            raise PoetError(f"rows {first.rows[0]} and {later.rows[0]} share the id {first.id} but differ in {name}")
        setattr(first, name, mine or theirs)
    new = [text for text in later.descriptions if text not in first.descriptions]
    if not new:
        return later.drop("repeat", f"repeats an earlier row of the id {first.id}")
    first.descriptions += new
    first.rows += later.rows
    return []
