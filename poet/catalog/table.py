"""A table under the standard column names."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from poet.catalog.formats import MAX_TITLE_ROWS, READERS, Reading, Rows, not_text
from poet.errors import PoetError
from poet.settings import Column
from poet.text.aspects import fold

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
    "id": ("sku", "itemid", "货号", "款号", "商品编码", "宝贝id", "productid", "商品id", "商品编号"),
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
}


@dataclass(frozen=True)
class Table:
    """Each pass over its rows reads the file again, so a large one is never held in memory."""

    header: Sequence[Any]
    columns: dict[str, int]
    below_header: Reading

    @property
    def headers(self) -> dict[str, str]:
        """As the file spells them."""
        return {column: str(self.header[i]) for column, i in self.columns.items()}

    @property
    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((number, row) for number, cells in self.below_header() if (row := self.named(cells)))

    def named(self, cells: Sequence[Any]) -> dict[str, Any]:
        return {name: cells[i] for name, i in self.columns.items() if i < len(cells) and not is_blank(cells[i])}

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "Table":
        return cls(names, {name: i for i, name in enumerate(names)}, lambda: enumerate(rows, 1))


def read_table(path: Path, columns: Mapping[Column, str] = {}, required: Sequence[str] = ("id", "media")) -> Table:
    """`columns` gives the user's own header for a standard column."""
    if (table := find_table(path, *header_names(columns), required=required)) is None:
        raise PoetError(
            f"{path.name}: found no header row with the column{'s' * (len(required) > 1)} "
            f"{' and '.join(f'`{name}`' for name in required)}; name yours with --column id=YOURS "
            "(datasets.NAME.columns)"
            + ", or match a folder of clips to the ids with --media DIR"
            * ("media" in required)
        )
    if missing := [header for column, header in columns.items() if column not in table.columns]:
        raise PoetError(f"{path.name}: there is no column {missing[0]!r}")
    return table


def header_names(columns: Mapping[Any, str]) -> tuple[dict[str, str], dict[str, str]]:
    strict, loose = (
        {
            _plain(header): str(column)
            for column, headers in known.items()
            if column not in columns
            for header in headers
        }
        for known in (HEADERS, LOOSE_HEADERS)
    )
    return strict | {_plain(header): column for column, header in columns.items()}, loose


def find_table(
    path: Path, names: Mapping[str, str], loose: Mapping[str, str] = {}, *, required: Sequence[str]
) -> Table | None:
    """The rows below the first header that has the required columns. `names` maps plain headers to columns."""
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise PoetError(f"{path.name}: a table's name ends in one of {', '.join(READERS)}")
    if not path.is_file():
        raise PoetError(f"{path.name}: no such file")
    with _blaming(path):
        for reading in reader(path):
            for skipped, (_, cells) in enumerate(islice(reading(), MAX_TITLE_ROWS + 1), 1):
                plain = list(map(_plain, cells))
                if {known[h] for known in (names, loose) for h in plain if h in known}.issuperset(required):
                    columns = _columns(cells, plain, names, loose)
                    return Table(cells, columns, lambda: _body(path, islice(reading(), skipped, None), cells))  # noqa: B023
    return None


def _columns(
    cells: Sequence[Any], plain: list[str], names: Mapping[str, str], loose: Mapping[str, str]
) -> dict[str, int]:
    columns: dict[str, int] = {}
    for i, header in enumerate(plain):
        if (column := names.get(header)) and columns.setdefault(column, i) != i:
            raise PoetError(f"the columns {cells[columns[column]]!r} and {cells[i]!r} could both be `{column}`")
    for header, column in loose.items():
        if header in plain and (column == "id" or header not in names):
            columns.setdefault(column, plain.index(header))
    return columns


def _body(path: Path, rows: Rows, header: Sequence[Any]) -> Rows:
    with _blaming(path):
        for number, cells in rows:
            if len(cells) > len(header) and not all(map(is_blank, cells[len(header) :])):
                raise PoetError(f"row {number} has more cells than the header; quote text that holds the separator")
            if not all(map(is_blank, cells)) and cells != header:  # joined exports repeat their header
                yield number, cells


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise not_text(path) from None
    except (PoetError, csv.Error, ValueError) as error:
        raise PoetError(f"{path.name}: {error}") from None


def _plain(header: Any) -> str:
    return re.sub(r"[\W_]", "", fold(str(header)))


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell


def cell_text(cell: Any) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()


def identifier(cell: Any) -> str:
    if (isinstance(cell, float) and cell >= 1e15) or (
        "E+" in str(cell) and re.fullmatch(r"\d[.,]\d+E\+\d+", str(cell))
    ):
        raise PoetError(f"a spreadsheet rounded the id {cell}; format the column as text and export again")
    text = cell_text(cell)
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text  # how exports protect leading zeros
