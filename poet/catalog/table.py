"""A catalogue file as rows of cells under the standard column names."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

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
}
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252"]
MAX_TITLE_ROWS = 20

Rows = Iterable[Sequence[Any]]


@dataclass(frozen=True)
class Table:
    headers: dict[str, str]  # as the file spells them
    rows: list[tuple[int, dict[str, Any]]]  # by the number that a spreadsheet or an editor shows


def read_table(path: Path, columns: Mapping[Column, str] = {}) -> Table:
    """A catalogue. `columns` gives the user's own header for a standard column."""
    names: dict[str, str] = {
        _plain(header): column for column, headers in HEADERS.items() if column not in columns for header in headers
    }
    names |= {_plain(header): column for column, header in columns.items()}
    if (table := find_table(path, names, {"id", "media"})) is None:
        raise PoetError(
            f"{path}: found no header row with the columns `id` and `media`; "
            "rename them, or map your names under datasets.NAME.columns (--column id=YOURS)"
        )
    if missing := [header for column, header in columns.items() if column not in table.headers]:
        raise PoetError(f"{path}: there is no column {missing[0]!r}")
    return table


def find_table(path: Path, names: Mapping[str, str], required: set[str]) -> Table | None:
    """The rows below the first header that has the required columns. `names` maps plain headers to columns."""
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise PoetError(f"{path}: a table's name ends in one of {', '.join(_READERS)}")
    if not path.is_file():
        raise PoetError(f"{path}: no such file")
    try:
        for first_row, rows in reader(path):
            numbered = enumerate(rows, first_row)
            for _, cells in islice(numbered, MAX_TITLE_ROWS + 1):
                found = [(i, names[_plain(cell)]) for i, cell in enumerate(cells) if _plain(cell) in names]
                if required <= {column for _, column in found}:
                    return _table(cells, found, numbered)
    except (PoetError, csv.Error, ValueError) as error:
        raise PoetError(f"{path}: {error}") from None
    return None


def _plain(header: Any) -> str:
    return re.sub(r"[\W_]", "", fold(str(header)))


def is_blank(cell: Any) -> bool:
    return cell is None or cell != cell or (isinstance(cell, str) and not cell.strip())


def _table(header: Sequence[Any], found: list[tuple[int, str]], numbered: Iterator[tuple[int, Sequence[Any]]]) -> Table:
    headers: dict[str, str] = {}
    for i, column in found:
        if column in headers:
            raise PoetError(f"the columns {headers[column]!r} and {header[i]!r} could both be `{column}`")
        headers[column] = str(header[i])
    rows = []
    for number, cells in numbered:
        if not all(map(is_blank, cells[len(header) :])):
            raise PoetError(f"row {number} has more cells than the header; quote text that holds the separator")
        row: dict[str, Any] = {name: cells[i] for i, name in found if i < len(cells) and not is_blank(cells[i])}
        if row and list(cells) != list(header):  # joined exports repeat their header
            rows.append((number, row))
    return Table(headers, rows)


def read_text(path: Path) -> str:
    data = path.read_bytes()
    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS, compat_names=False)
    try:
        return data.decode(found["encoding"] or "utf-8")
    except UnicodeDecodeError:
        raise PoetError(f"{path.name} is not text in any of {', '.join(ENCODINGS)}") from None


def read_records(path: Path) -> list[dict[str, Any]]:
    """JSON Lines, with an empty record for an empty line. Numbers keep their digits, as text."""
    records = []
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), 1):
        try:
            record = json.loads(line, parse_int=str, parse_float=str) if line.strip() else {}
        except json.JSONDecodeError as error:
            raise PoetError(f"line {number} of {path.name} is not JSON: {error.msg}") from None
        if not isinstance(record, dict):
            raise PoetError(f"line {number} of {path.name} is not a JSON object")
        records.append(record)
    return records


def _delimited(path: Path) -> Iterator[tuple[int, Rows]]:
    text = read_text(path)
    csv.field_size_limit(2**31 - 1)  # or an unclosed quote would fail on the limit, without a row number
    for delimiter in ",\t;|":  # the right one is that under which a header row appears
        start = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
        if any(len(cells) > 1 for cells in islice(start, MAX_TITLE_ROWS + 1)):
            yield 1, _strict_rows(text, delimiter)


def _strict_rows(text: str, delimiter: str) -> Iterator[list[str]]:
    """Rows, refusing a quote that is never closed: it would swallow the rows after it."""
    lines = io.StringIO(text + "\n\0", newline="")
    for number, cells in enumerate(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 1):
        if cells == ["\0"]:
            return
        if cells and cells[-1].endswith("\n\0"):
            raise PoetError(f"row {number} opens a quote that is never closed")
        yield cells


def _workbook(path: Path) -> Iterator[tuple[int, Rows]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                yield 1, book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise PoetError(f"not a readable workbook: {error}") from None


def _from_records(records: list[dict[str, Any]]) -> Iterator[tuple[int, Rows]]:
    keys = list(dict.fromkeys(key for record in records for key in record))
    yield 0, [keys, *([record.get(key) for key in keys] for record in records)]


def _parquet(path: Path) -> Iterator[tuple[int, Rows]]:
    from pyarrow import parquet

    return _from_records(parquet.read_table(path).to_pylist())


_READERS: dict[str, Callable[[Path], Iterator[tuple[int, Rows]]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".xlsx": _workbook,
    ".jsonl": lambda path: _from_records(read_records(path)),
    ".parquet": _parquet,
}
CATALOG_SUFFIXES = tuple(_READERS)
