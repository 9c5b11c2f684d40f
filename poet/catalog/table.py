"""Find the header in a table file, and read the rows below it under the standard column names."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poet.catalog.cells import (
    MAX_TITLE_ROWS,
    ROUNDED_FROM,
    ErrorValue,
    FormattedDate,
    FormattedNumber,
    RowReader,
    Rows,
    Sheet,
    SheetRow,
    UncomputedFormula,
    link_target,
)
from poet.catalog.readers import READERS, EncodingError, ReadOptions
from poet.errors import PoetError
from poet.settings import Column
from poet.text.aspects import NULLS, fold, split_entries

if TYPE_CHECKING:
    from poet.catalog.platforms.export import Export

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
CONTENT_COLUMNS = ("media", "aspects", "description", "draft")  # those that describe a product
TOTAL_LABELS = ("合计", "总计", "汇总", "Total", "total", "TOTAL")  # in the id column of a row of sums

NAME_SEPARATOR = re.compile("[|｜]")  # between the files of a media cell

_LISTED_COLUMNS = ("media", "aspects")  # for which a user may name several headers, or none
_NO_VALUE = NULLS | {""}
_DASHES = ("-", "--", "—", "/", "N/A", "n/a")  # typed for an attribute that does not apply
_FILE_NAME = re.compile(r".*\S\.[A-Za-z]\w{1,3}")
_PRODUCT_CODE = re.compile(r"[\w-]*\d[\w.-]*", re.ASCII)
_SCIENTIFIC_NOTATION = re.compile(r"\d[.,]\d+E\+\d+")

Row = dict[str, Any]  # the cells that have a value, by standard column


@dataclass(frozen=True)
class Table:
    """A header, the position of each standard column in it, and the rows below it.

    Each pass over a text file's rows reads it again, so a large one is never held in memory.
    """

    header: Sequence[Any]
    columns: dict[str, int]
    read_data_rows: RowReader
    sheet: str = ""
    hidden_rows: Collection[int] = ()
    hidden_columns: Collection[int] = ()
    merged: Collection[tuple[int, int]] = ()
    parts: Sequence["Table"] = ()  # if it joins several sheets; its row numbers are then SheetRows
    spread: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the further columns of media, and of aspects
    export: "Export | None" = None  # if its rows are the products of a platform's export

    @classmethod
    def of(cls, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> "Table":
        """Return a table of rows in memory, under standard column names."""
        return cls(names, {name: i for i, name in enumerate(names)}, lambda: enumerate(rows, 1))

    @property
    def headers(self) -> dict[str, str]:
        """The header of each standard column, as the file spells it."""
        return {column: str(self.header[i]) for column, i in self.columns.items()}

    @property
    def standard_columns(self) -> list[str]:
        """The standard columns that its rows may have."""
        return list(dict.fromkeys([*self.columns, *self.spread]))

    @property
    def has_texts(self) -> bool:
        """Whether it has a column to learn from: descriptions, or a model's drafts."""
        return "description" in self.columns or "draft" in self.columns

    @property
    def rows(self) -> Iterator[tuple[int, Row]]:
        """Each row that has a value in a standard column, with its number."""
        for number, cells in self.read_data_rows():
            row = self.cells_by_column(cells)
            if row:
                yield number, row

    def cells_by_column(self, cells: Sequence[Any]) -> Row:
        """Return those of a row's cells that are in a standard column and have a value, by column."""
        row = {name: cells[i] for name, i in self.columns.items() if i < len(cells) and _has_value(cells[i])}
        if "media" in row:
            row["media"] = link_target(row["media"])
        for column, positions in self.spread.items():
            filled = {i: cells[i] for i in positions if i < len(cells) and _has_value(cells[i])}
            filled.pop(self.columns.get("description", -1), None)
            if filled and column == "media":
                row[column] = _joined_media([row.get(column), *filled.values()])
            elif filled:
                row[column] = _joined_aspects(row.get(column), {self.header[i]: cell for i, cell in filled.items()})
        if isinstance(row.get("media"), list):
            row["media"] = list(filter(_has_value, row["media"]))
        return row


def read_table(
    path: Path,
    columns: Mapping[Column, str] | None = None,
    required: Sequence[str] = ("id", "media"),
    encoding: str | None = None,
) -> Table:
    """Read a catalogue, with all its sheets, as one table. `columns` has the user's own header for a standard column.

    Raises PoetError if no header row has the required columns, or one of the user's headers is missing.
    """
    table = find_table(path, columns or {}, [required], encoding)
    if table is None:
        raise PoetError(no_header_message(path, required))
    require_named_headers(table, columns or {}, path)
    return table


def find_table(
    path: Path, columns: Mapping[Column, str], choices: Sequence[Sequence[str]], encoding: str | None
) -> Table | None:
    """Return, as one table, the sheets that have the first choice of required columns that any sheet has."""
    names, loose = header_aliases(columns)
    for required in choices:
        if tables := find_tables(path, names, loose, required=required, encoding=encoding):
            # A sheet of stock or prices has ids too.
            with_content = [table for table in tables if table.columns.keys() & CONTENT_COLUMNS]
            return join_sheets(with_content or tables)
    return None


def require_named_headers(table: Table, columns: Mapping[Column, str], path: Path) -> None:
    """Raise PoetError if the table lacks one of the user's own headers."""
    for column, header in _named_headers(columns).items():
        if column not in table.standard_columns:
            raise PoetError(f"{path.name}: there is no column {header!r}")


def header_aliases(columns: Mapping[Any, str]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the strict and the loose map from normalised headers to standard columns.

    A user's own header in `columns` replaces all others for its column.
    """

    def by_header(known: Mapping[Column, Sequence[str]]) -> dict[str, str]:
        others = [column for column in known if column not in columns]
        return {normalize_header(header): column for column in others for header in known[column]}

    own = {normalize_header(header): column for column, header in _named_headers(columns).items()}
    return by_header(HEADERS) | own, by_header(LOOSE_HEADERS)


def find_tables(
    path: Path,
    names: Mapping[str, str],
    loose: Mapping[str, str] | None = None,
    *,
    required: Sequence[str],
    encoding: str | None = None,
) -> list[Table]:
    """Return a table for each visible sheet whose header has the required columns.

    `names` maps normalised headers to columns, and `loose` is tried for the columns that it leaves open.
    Raises PoetError if the file cannot be read.
    """
    read_sheets = READERS.get(path.suffix.lower())
    if read_sheets is None:
        raise PoetError(f"{path.name}: a table's name ends in one of {', '.join(READERS)}")
    if not path.is_file():
        raise PoetError(f"{path.name}: no such file")
    if not path.stat().st_size:
        raise PoetError(f"{path.name} is empty: it has no header row")
    loose = loose or {}

    def meanings(cell: Any) -> set[str]:
        header = normalize_header(cell)
        return {aliases[header] for aliases in (names, loose) if header in aliases}

    options = ReadOptions(encoding, is_heading=lambda cell: required[-1] in meanings(cell))
    tables = []
    with _naming_the_file(path, encoding):
        for sheet in read_sheets(path, options):
            found = _find_header(sheet, meanings, required)
            if not found:
                continue
            header, rows_above_data = found
            columns = _locate_columns(header, names, loose)
            data_rows = partial(_data_rows, path, encoding, sheet, rows_above_data, header, columns)
            table = Table(header, columns, data_rows, sheet.name, sheet.hidden_rows, sheet.hidden_columns, sheet.merged)
            tables.append(table)
            if sheet.separator:  # the other separators would only read the same file again
                break
    return tables


def join_sheets(tables: Sequence[Table]) -> Table:
    """Return one table of all their rows. Columns are matched by meaning, or else by header, in any order."""
    if len(tables) == 1:
        return tables[0]

    # A column's source is its position in each sheet, or None where a sheet lacks it.
    layouts = [_column_positions(table) for table in tables]
    keys = dict.fromkeys(key for layout in layouts for key in layout)
    source_of = {key: tuple(layout.get(key) for layout in layouts) for key in keys}
    sources = list(dict.fromkeys(source_of.values()))  # a column that is both id and product_id appears once

    header = []
    hidden_columns = set()
    for column, source in enumerate(sources):
        origins = [(table, i) for table, i in zip(tables, source, strict=True) if i is not None]
        first_table, first_position = origins[0]
        header.append(first_table.header[first_position])
        if any(i in table.hidden_columns for table, i in origins):
            hidden_columns.add(column)

    hidden_rows: set[SheetRow] = set()
    for position, table in enumerate(tables):
        hidden_rows.update(SheetRow.of(position, table.sheet, number) for number in table.hidden_rows)

    def rows() -> Rows:
        for position, table in enumerate(tables):
            indices = [source[position] for source in sources]
            for number, cells in table.read_data_rows():
                yield SheetRow.of(position, table.sheet, number), [None if i is None else cells[i] for i in indices]

    columns = {name: sources.index(source_of[name]) for table in tables for name in table.columns}
    return Table(header, columns, rows, hidden_rows=hidden_rows, hidden_columns=hidden_columns, parts=tables)


def is_blank(cell: Any) -> bool:
    """Return whether a cell is None, NaN or only white space."""
    if isinstance(cell, str):
        return not cell.strip()
    return cell is None or cell != cell


def cell_text(cell: Any) -> str:
    """Return a cell as the text that its user sees, without white space around it."""
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, FormattedNumber | FormattedDate):
        return cell.display_text()
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell)


def identifier(cell: Any) -> str:
    """Return a cell as an id. Raises PoetError if a spreadsheet has rounded it."""
    written = str(cell)
    is_too_long = isinstance(cell, float) and cell >= ROUNDED_FROM
    if is_too_long or ("E+" in written and _SCIENTIFIC_NOTATION.fullmatch(written)):
        raise PoetError(f"a spreadsheet rounded the id {cell}; format the column as text and export again")
    text = cell_text(cell)
    if text.startswith('="') and text.endswith('"'):  # how exports protect leading zeros
        return text[2:-1]
    return text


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


def _has_value(cell: Any) -> bool:
    """Return False for a blank cell, and for text such as NULL that stands for one."""
    if isinstance(cell, str):
        return cell.strip() not in _NO_VALUE
    return cell is not None and cell == cell


def _joined_media(cells: Sequence[Any]) -> list[Any]:
    names: list[Any] = []
    for cell in map(link_target, filter(None, cells)):
        names += cell if isinstance(cell, list) else NAME_SEPARATOR.split(cell_text(cell))
    return list(dict.fromkeys(names))


def _joined_aspects(written: Any, attributes: Mapping[Any, Any]) -> Any:
    """Return the entries of an `aspects` cell, followed by a key and its values for each attribute's cell."""
    try:
        entries = split_entries(written if isinstance(written, list | dict | None) else cell_text(written))
    except PoetError:
        return written  # whoever reads the row reports it
    for header, cell in attributes.items():
        if not isinstance(cell, ErrorValue | UncomputedFormula):
            values = cell if isinstance(cell, list) else NAME_SEPARATOR.split(cell_text(cell))
            entries.append([cell_text(header), [value for value in values if value not in _DASHES]])
    return entries


def _named_headers(columns: Mapping[Any, str]) -> dict[Any, str]:
    return {column: header for column, header in columns.items() if header or column not in _LISTED_COLUMNS}


def _find_header(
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


def _locate_columns(header: Sequence[Any], names: Mapping[str, str], loose: Mapping[str, str]) -> dict[str, int]:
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


def _column_positions(table: Table) -> dict[Any, int]:
    """Return each column's position, by its standard name, or else by its header and how often that has occurred."""
    positions: dict[Any, int] = dict(table.columns)
    occurrences = Counter[str]()
    for i, cell in enumerate(table.header):
        if i not in table.columns.values():
            header = "" if is_blank(cell) else fold(cell_text(cell))
            occurrences[header] += 1
            positions[header, occurrences[header]] = i
    return dict(sorted(positions.items(), key=lambda entry: entry[1]))


def _data_rows(
    path: Path, encoding: str | None, sheet: Sheet, skip: int, header: Sequence[Any], columns: Mapping[str, int]
) -> Rows:
    """Yield the rows after the first `skip`, less the blank ones. Raises PoetError for one that is wrongly quoted."""
    width = len(header)
    with _naming_the_file(path, encoding):
        for number, cells in islice(sheet.rows(), skip, None):
            if sheet.separator and _holds_several_rows(cells, sheet.separator, width, columns):
                raise PoetError(f"row {number} opens a quote that takes in the next row; close or remove it")
            if len(cells) > width and not all(map(is_blank, cells[width:])):
                raise PoetError(f"row {number} has more cells than the header; quote text that holds the separator")
            if not all(map(is_blank, cells)) and cells != header:  # joined exports repeat their header
                yield number, cells


def _holds_several_rows(cells: Sequence[str], separator: str, width: int, columns: Mapping[str, int]) -> bool:
    """Return whether two of a row's lines each look like a row of their own.

    Two stray quotes are valid CSV, so only the content can tell.
    """
    text = separator.join(cells)
    if "\n" not in text and "\r" not in text:
        return False

    def looks_like_a_row(line: str) -> bool:
        fields = [field.strip(' "') for field in line.split(separator)]
        if separator == "\t":  # prose has commas, but no tabs
            return True
        if "media" in columns:
            return bool(_FILE_NAME.fullmatch(fields[columns["media"]]))
        return bool(_PRODUCT_CODE.fullmatch(fields[columns.get("id", 0)]))

    full_lines = [line for line in text.splitlines() if line.count(separator) >= max(1, width - 1)]
    return len(full_lines) > 1 and sum(map(looks_like_a_row, full_lines)) > 1


@contextmanager
def _naming_the_file(path: Path, encoding: str | None) -> Iterator[None]:
    """Turn any fault in reading into a PoetError that names the file."""
    try:
        yield
    except EncodingError:
        raise
    except UnicodeError:
        raise EncodingError(path, encoding) from None
    except (PoetError, csv.Error, ValueError) as error:
        raise PoetError(f"{path.name}: {error}") from None
