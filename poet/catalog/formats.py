"""A table file as rows of cells. Text and Parquet are read as they are needed."""

import csv
import json
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from poet.catalog.encoding import EncodingError, Opener, text_opener
from poet.catalog.sheet import MAX_TITLE_ROWS, Rows, Sheet
from poet.errors import PoetError
from poet.sheets import Numeral


@dataclass(frozen=True)
class ReadOptions:
    encoding: str | None
    is_heading: Callable[[Any], bool]  # a sheet without such a cell near its top is not read


def read_text(path: Path, encoding: str | None = None) -> str:
    try:
        with text_opener(path, encoding)() as file:
            return file.read()
    except UnicodeError:
        raise EncodingError(path, encoding) from None


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """JSON Lines, with an empty record for an empty line."""
    try:
        yield from _records(text_opener(path), f" of {path.name}")
    except UnicodeError:
        raise EncodingError(path) from None


def _records(opener: Opener, of_file: str = "") -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral).decode
    advice = "each line must hold one whole object, with no array, comment or code fence around them"
    with opener() as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = decode(line) if line.strip() else {}
            except json.JSONDecodeError as error:
                raise PoetError(f"line {number}{of_file} is not JSON ({error.msg}); {advice}") from None
            if not isinstance(record, dict):
                raise PoetError(f"line {number}{of_file} is not a JSON object; {advice}")
            yield record


def _json_lines(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    opener = text_opener(path, options.encoding)
    keys = list(dict.fromkeys(chain.from_iterable(_records(opener))))
    yield Sheet(lambda: enumerate(chain([keys], (list(map(record.get, keys)) for record in _records(opener)))))


def _delimited(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    opener = text_opener(path, options.encoding)
    csv.field_size_limit(2**31 - 1)  # or an unclosed quote would fail on the limit, without a row number
    with opener() as file:
        start = "".join(islice(file, 5 * MAX_TITLE_ROWS))
    for delimiter in ",\t;|":  # the right one is that under which a header row appears
        if delimiter in start or delimiter == "|":
            yield Sheet(partial(_strict_rows, opener, delimiter), separator=delimiter)


def _strict_rows(opener: Opener, delimiter: str) -> Rows:
    """Refusing a quote that is never closed: it would swallow the rows after it."""
    with opener() as file:
        for number, cells in enumerate(
            csv.reader(chain(file, ["\0\0"]), delimiter=delimiter, skipinitialspace=True), 1
        ):
            if cells == ["\0\0"]:
                return
            if cells and cells[-1].endswith("\0\0"):
                raise PoetError(f"row {number} opens a quote that is never closed")
            yield number, cells


def _workbook(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    from xlrd import XLRDError
    from xlrd.compdoc import CompDocError

    from poet.catalog import xls, xlsx
    from poet.catalog.workbook import load_sheet

    damaged = (zipfile.BadZipFile, zlib.error, ParseError, XLRDError, CompDocError, struct.error)
    incomplete = (LookupError, ValueError, EOFError, AssertionError)
    # Exports often have the other format's suffix.
    visible_sheets = xlsx.visible_sheets if zipfile.is_zipfile(path) else xls.visible_sheets
    try:
        for worksheet in visible_sheets(path):
            if sheet := load_sheet(worksheet, options.is_heading):
                yield sheet
    except damaged + incomplete as error:
        raise PoetError(f"not a readable workbook ({error}); save it again as .xlsx, without a password") from None


def _parquet(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    from pyarrow import parquet

    def rows() -> Iterator[Sequence[Any]]:
        with parquet.ParquetFile(path) as file:
            yield file.schema_arrow.names
            for batch in file.iter_batches():
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    yield Sheet(lambda: enumerate(rows()))


# Each gives a workbook's visible sheets, or the ways in which another file might be read.
READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Sheet]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".xlsx": _workbook,
    ".xls": _workbook,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
