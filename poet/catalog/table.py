"""A table under the standard column names."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from poet.catalog.cells import MAX_TITLE_ROWS, FormattedDate, FormattedNumber, Reading, Rows, Sheet, SheetRow
from poet.catalog.readers import READERS, EncodingError, ReadOptions
from poet.errors import PoetError
from poet.settings import Column
from poet.text.aspects import NULLS, fold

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
CONTENT = ("media", "aspects", "description")  # the columns that describe a product
TOTALS = ("合计", "总计", "汇总", "Total", "total", "TOTAL")  # in the id column of a row of sums
_NO_VALUE = NULLS | {""}
_FILE_NAME = re.compile(r".*\S\.[A-Za-z]\w{1,3}")
_CODE = re.compile(r"[\w-]*\d[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class Table:
    """Each pass over a text file's rows reads it again, so a large one is never held in memory."""

    header: Sequence[Any]
    columns: dict[str, int]
    below_header: Reading
    sheet: str = ""
    hidden_rows: Collection[int] = ()
    hidden_columns: Collection[int] = ()
    merged: Collection[tuple[int, int]] = ()
    parts: Sequence["Table"] = ()  # if it joins several sheets; its row numbers are then SheetRows

    @property
    def headers(self) -> dict[str, str]:
        """As the file spells them."""
        return {column: str(self.header[i]) for column, i in self.columns.items()}

    @property
    def rows(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return ((number, row) for number, cells in self.below_header() if (row := self.named(cells)))

    def named(self, cells: Sequence[Any]) -> dict[str, Any]:
        """The standard columns in which the row has a value."""
        row = {name: cells[i] for name, i in self.columns.items() if i < len(cells) and _has_value(cells[i])}
        if isinstance(row.get("media"), list):
            row["media"] = list(filter(_has_value, row["media"]))
        return row

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "Table":
        return cls(names, {name: i for i, name in enumerate(names)}, lambda: enumerate(rows, 1))


def read_table(
    path: Path,
    columns: Mapping[Column, str] = {},
    required: Sequence[str] = ("id", "media"),
    encoding: str | None = None,
) -> Table:
    """A catalogue, with all its sheets. `columns` gives the user's own header for a standard column."""
    tables = find_tables(path, *header_names(columns), required=required, encoding=encoding)
    if not tables:
        wanted = " and ".join(f"`{name}`" for name in required)
        noun = "columns" if len(required) > 1 else "column"
        place = " in a visible sheet" if path.suffix.lower() in (".xlsx", ".xls") else ""
        other_way = ", or match a folder of clips to the ids with --media DIR" if "media" in required else ""
        raise PoetError(
            f"{path.name}: found no header row with the {noun} {wanted}{place}; "
            f"name yours with --column id=YOURS (datasets.NAME.columns){other_way}"
        )
    # A sheet of stock or prices has ids too.
    table = join_sheets([table for table in tables if table.columns.keys() & CONTENT] or tables)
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


def find_tables(
    path: Path,
    names: Mapping[str, str],
    loose: Mapping[str, str] = {},
    *,
    required: Sequence[str],
    encoding: str | None = None,
) -> list[Table]:
    """One for each visible sheet whose header has the required columns. `names` maps plain headers to columns."""
    if (reader := READERS.get(path.suffix.lower())) is None:
        raise PoetError(f"{path.name}: a table's name ends in one of {', '.join(READERS)}")
    if not path.is_file():
        raise PoetError(f"{path.name}: no such file")
    if not path.stat().st_size:
        raise PoetError(f"{path.name} is empty: it has no header row")

    def meanings(cell: Any) -> set[str]:
        header = _plain(cell)
        return {known[header] for known in (names, loose) if header in known}

    tables = []
    with _blaming(path, encoding):
        for sheet in reader(path, ReadOptions(encoding, lambda cell: required[-1] in meanings(cell))):
            if found := _find_header(sheet, meanings, required):
                header, skipped = found
                columns = _columns(header, names, loose)
                body = partial(_body, path, encoding, sheet, skipped, header, columns)
                tables.append(
                    Table(header, columns, body, sheet.name, sheet.hidden_rows, sheet.hidden_columns, sheet.merged)
                )
                if sheet.separator:  # the other separators would only read the same file again
                    break
    return tables


def _find_header(
    sheet: Sheet, meanings: Callable[[Any], set[str]], required: Sequence[str]
) -> tuple[Sequence[Any], int] | None:
    """Gives the header, and the number of rows above the data.

    Of a header in two rows, as cells merged downwards make it, the row that names more columns counts.
    """

    def named(cells: Sequence[Any]) -> set[str]:
        return set[str]().union(*map(meanings, cells))

    rows = (cells for _, cells in sheet.rows())
    for skipped, cells in enumerate(islice(rows, MAX_TITLE_ROWS + 1), 1):
        if named(cells).issuperset(required):
            below = next(rows, ())
            repeated = set[str]().union(*(meanings(a) & meanings(b) for a, b in zip(cells, below, strict=False)))
            if repeated.issuperset(required):
                return max(cells, below, key=lambda row: len(named(row))), skipped + 1
            return cells, skipped
    return None


def join_sheets(tables: Sequence[Table]) -> Table:
    """One table of all their rows. Columns are matched by meaning, or else by header, in any order."""
    if len(tables) == 1:
        return tables[0]
    places = list(map(_places, tables))
    # For each column, where each sheet has it. One that serves as both id and product_id appears once.
    sources = {key: tuple(own.get(key) for own in places) for own in places for key in own}
    joined = list(dict.fromkeys(sources.values()))
    origins = [[(table, i) for table, i in zip(tables, source, strict=True) if i is not None] for source in joined]

    def rows() -> Rows:
        for position, table in enumerate(tables):
            order = [source[position] for source in joined]
            for number, cells in table.below_header():
                yield SheetRow.of(position, table.sheet, number), [None if i is None else cells[i] for i in order]

    return Table(
        header=[table.header[i] for (table, i), *_ in origins],
        columns={name: joined.index(sources[name]) for table in tables for name in table.columns},
        below_header=rows,
        hidden_rows={
            SheetRow.of(position, table.sheet, number)
            for position, table in enumerate(tables)
            for number in table.hidden_rows
        },
        hidden_columns={
            column for column, origin in enumerate(origins) if any(i in table.hidden_columns for table, i in origin)
        },
        parts=tables,
    )


def _places(table: Table) -> dict[Any, int]:
    """Each column's place, by its standard name, or else by its header and how often that has occurred."""
    places: dict[Any, int] = dict(table.columns)
    seen = Counter[str]()
    for i, cell in enumerate(table.header):
        if i not in table.columns.values():
            header = "" if is_blank(cell) else fold(cell_text(cell))
            seen[header] += 1
            places[header, seen[header]] = i
    return dict(sorted(places.items(), key=lambda entry: entry[1]))


def _columns(cells: Sequence[Any], names: Mapping[str, str], loose: Mapping[str, str]) -> dict[str, int]:
    plain = list(map(_plain, cells))
    columns: dict[str, int] = {}
    for i, header in enumerate(plain):
        if (column := names.get(header)) and columns.setdefault(column, i) != i:
            raise PoetError(f"the columns {cells[columns[column]]!r} and {cells[i]!r} could both be `{column}`")
    for header, column in loose.items():
        if header in plain and (column == "id" or header not in names):
            columns.setdefault(column, plain.index(header))
    return columns


def _body(
    path: Path, encoding: str | None, sheet: Sheet, skipped: int, header: Sequence[Any], columns: Mapping[str, int]
) -> Rows:
    with _blaming(path, encoding):
        for number, cells in islice(sheet.rows(), skipped, None):
            if sheet.separator and _holds_several_rows(cells, sheet.separator, len(header), columns):
                raise PoetError(f"row {number} opens a quote that takes in the next row; close or remove it")
            if len(cells) > len(header) and not all(map(is_blank, cells[len(header) :])):
                raise PoetError(f"row {number} has more cells than the header; quote text that holds the separator")
            if not all(map(is_blank, cells)) and cells != header:  # joined exports repeat their header
                yield number, cells


def _holds_several_rows(cells: Sequence[str], separator: str, width: int, columns: Mapping[str, int]) -> bool:
    """Whether two of its lines each look like a row. Two stray quotes are valid CSV, so only the content can tell."""
    text = separator.join(cells)
    if "\n" not in text and "\r" not in text:
        return False

    def is_row(line: str) -> bool:
        fields = [field.strip(' "') for field in line.split(separator)]
        if len(fields) < max(width, 2):
            return False
        if separator == "\t":  # prose has commas, but no tabs
            return True
        if "media" in columns:
            return bool(_FILE_NAME.fullmatch(fields[columns["media"]]))
        return bool(_CODE.fullmatch(fields[columns.get("id", 0)]))

    return sum(map(is_row, text.splitlines())) > 1


@contextmanager
def _blaming(path: Path, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except EncodingError:
        raise
    except UnicodeError:
        raise EncodingError(path, encoding) from None
    except (PoetError, csv.Error, ValueError) as error:
        raise PoetError(f"{path.name}: {error}") from None


def _plain(header: Any) -> str:
    return "" if header is None else re.sub(r"[\W_]", "", fold(str(header)))


def is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str) else cell is None or cell != cell


def _has_value(cell: Any) -> bool:
    return cell.strip() not in _NO_VALUE if isinstance(cell, str) else cell is not None and cell == cell


def cell_text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, FormattedNumber | FormattedDate):
        return cell.shown()
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def identifier(cell: Any) -> str:
    if (isinstance(cell, float) and cell >= 1e15) or (
        "E+" in str(cell) and re.fullmatch(r"\d[.,]\d+E\+\d+", str(cell))
    ):
        raise PoetError(f"a spreadsheet rounded the id {cell}; format the column as text and export again")
    text = cell_text(cell)
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text  # how exports protect leading zeros
