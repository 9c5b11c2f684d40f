"""What a table's headers mean, and which of its rows holds them."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from poet.catalog.cells import MAX_TITLE_ROWS, Sheet
from poet.errors import PoetError
from poet.settings import Column
from poet.text.aspects import fold

# The headers that mean each standard column, without case, spaces and punctuation.
HEADERS: dict[Column, tuple[str, ...]] = {
    "id": ("id", "编号", "视频id", "视频编号"),
    "media": ("media", "video", "视频", "视频路径", "视频文件", "图片", "素材"),
    "aspects": ("aspects", "attributes", "属性", "商品属性"),
    "description": ("description", "描述", "商品描述", "文案"),
    "pv": ("pv", "pageviews", "浏览量"),
    "ctr": ("ctr", "点击率"),
    "clicks": ("clicks", "点击量", "点击数"),
    "split": ("split", "划分"),
    "product_id": ("productid", "商品id", "商品编号"),
    "seg_labels": ("seglabels",),
}
# Tried in order for a column that has none of its own names. A product's number is an id only when nothing else is.
LOOSE_HEADERS: dict[Column, tuple[str, ...]] = {
    "id": (
        "sku",
        "itemid",
        "货号",
        "款号",
        "商品编码",
        "宝贝id",
        "productid",
        "商品id",
        "商品编号",
        "handle",
        "urlhandle",
    ),
    "media": (
        "videopath",
        "filename",
        "file",
        "image",
        "photo",
        "文件名",
        "视频文件名",
        "视频地址",
        "主图视频",
        "图片路径",
    ),
    "aspects": ("产品属性", "宝贝属性", "规格参数", "卖点"),
    "description": ("产品描述", "宝贝描述", "营销文案", "商品文案", "caption"),
    "pv": ("商品浏览量", "访问量", "页面浏览量", "浏览次数", "浏览量pv"),
    "ctr": ("clickthroughrate", "点击率ctr"),
    "clicks": ("点击次数",),
    "reviewed": ("reviewed", "accepted", "已审核", "已采纳"),
}
# `poet caption` adds these to its output. Beside any of them, `caption` is a model's draft and not a description.
CAPTION_JOB_HEADERS = frozenset(("needsreview", "doubts", "unusedaspects", "unreadmedia"))

_LISTED_COLUMNS = ("media", "aspects")  # for which a user may name several headers, or none


def header_aliases(columns: Mapping[Any, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the strict and the loose map from normalised headers to standard columns.

    A user's own header in `columns` replaces all others for its column.
    """

    def by_header(known: Mapping[Column, Sequence[str]]) -> dict[str, str]:
        others = [column for column in known if column not in columns]
        return {normalize_header(header): column for column in others for header in known[column]}

    own = {normalize_header(header): column for column, header in named_headers(columns).items()}
    return by_header(HEADERS) | own, by_header(LOOSE_HEADERS)


def normalize_header(header: Any) -> str:
    """Return a header without case, spaces and punctuation."""
    return "" if header is None else re.sub(r"[\W_]", "", fold(str(header)))


def no_header_message(path: Path, required: Sequence[str]) -> str:
    """Return what to tell a user whose file lacks the required columns."""
    wanted = " and ".join(f"`{name}`" for name in required)
    noun = "columns" if len(required) > 1 else "column"
    place = " in a visible sheet" if path.suffix.lower() in (".xlsx", ".xls") else ""
    other_way = ""
    if "media" in required:
        other_way = ", or match a folder of clips to the ids with --media DIR. Without media, `aspects` is needed"
    return (
        f"{path.name}: found no header row with the {noun} {wanted}{place}; "
        f"name yours with --column id=YOURS (datasets.NAME.columns){other_way}"
    )


def named_headers(columns: Mapping[Any, str]) -> dict[Any, str]:
    return {column: header for column, header in columns.items() if header or column not in _LISTED_COLUMNS}


def find_header(
    sheet: Sheet, meanings: Callable[[Any], set[str]], required: Sequence[str]
) -> tuple[Sequence[Any], int] | None:
    """Return the header and the number of rows above the data, or None if the sheet has no header.

    Cells that are merged downwards make a header of two rows. Of those, the row that names more columns counts.
    """

    def named_columns(cells: Sequence[Any]) -> set[str]:
        return {column for cell in cells for column in meanings(cell)}

    rows = (cells for _, cells in sheet.rows())
    for count, cells in enumerate(islice(rows, MAX_TITLE_ROWS + 1), 1):
        if not named_columns(cells).issuperset(required):
            continue
        below = next(rows, ())
        repeated: set[str] = set()
        for upper, lower in zip(cells, below, strict=False):
            repeated |= meanings(upper) & meanings(lower)
        if repeated.issuperset(required):
            return max(cells, below, key=lambda row: len(named_columns(row))), count + 1
        return cells, count
    return None


def locate_columns(header: Sequence[Any], names: Mapping[str, str], loose: Mapping[str, str]) -> dict[str, int]:
    """Return the position of each standard column. Raises PoetError if two headers mean the same one."""
    normalized = list(map(normalize_header, header))
    columns: dict[str, int] = {}
    for i, name in enumerate(normalized):
        column = names.get(name)
        if not column:
            continue
        if column in columns:
            raise PoetError(f"the columns {header[columns[column]]!r} and {header[i]!r} could both be `{column}`")
        columns[column] = i

    if "caption" in loose and not CAPTION_JOB_HEADERS.isdisjoint(normalized):
        loose = {**loose, "caption": "draft"}
    for name, column in loose.items():
        is_free = column == "id" or name not in names  # only the id may share a header with another column
        if name in normalized and is_free:
            columns.setdefault(column, normalized.index(name))
    return columns
