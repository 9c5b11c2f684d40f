"""Read a table file of any supported format and encoding as rows of cells.

Text and Parquet are streamed. `READERS`, at the end, has the reader for each suffix.
"""

import csv
import json
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO
from xml.etree.ElementTree import ParseError

import chardet

from poet.catalog.cells import MAX_TITLE_ROWS, Numeral, Rows, Sheet
from poet.catalog.feeds import read_items
from poet.errors import PoetError

_BYTES_TO_DETECT = 16 * 2**20
_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")
_CHINESE_ENCODINGS = ("gb18030", "big5hkscs")
_MIN_CONFIDENCE = 0.03  # below it, the detector often takes one Chinese encoding for the other

_SEPARATORS = ",\t;|"
_LINES_TO_FIND_SEPARATORS = 5 * MAX_TITLE_ROWS
_MAX_CSV_FIELD = 2**31 - 1  # with the default, an unclosed quote would fail on the limit, without a row number
_END_OF_FILE = "\0\0"  # read after the last line; it ends up inside a cell if a quote is still open

_Opener = Callable[[], TextIO]


class EncodingError(PoetError):
    """A text file is not in the encoding that was given, or its encoding cannot be detected."""

    def __init__(self, path: Path, given: str | None = None) -> None:
        cause = f"{path.name} is not {given} text" if given else f"{path.name} is cut short or its encoding uncertain"
        super().__init__(
            f"{cause}; save it as UTF-8, or name a catalogue's encoding with --encoding (datasets.NAME.encoding), "
            "such as gb18030, big5 or cp1252"
        )


@dataclass(frozen=True)
class ReadOptions:
    """What a reader needs to know besides the file's path."""

    encoding: str | None  # of a file that is not Unicode
    is_heading: Callable[[Any], bool]  # a workbook's sheet without such a cell near its top is not read


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return a file's text. `encoding` applies if the file is not Unicode. Raises EncodingError."""
    try:
        with _text_opener(path, encoding)() as file:
            return file.read()
    except UnicodeError:
        raise EncodingError(path, encoding) from None


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Yield each object of a JSON Lines file, and an empty one for an empty line. Raises PoetError."""
    try:
        yield from _parse_records(_text_opener(path), of_file=f" of {path.name}")
    except UnicodeError:
        raise EncodingError(path) from None


def _text_opener(path: Path, given: str | None = None) -> _Opener:
    return partial(path.open, encoding=_detect_encoding(path, given), newline="")


def _detect_encoding(path: Path, given: str | None) -> str:
    """Return the file's encoding, or raise EncodingError if it is uncertain and none is given.

    Unicode wins over the given encoding, so that the setting does no harm when a later export is UTF-8.
    """
    with path.open("rb") as file:  # lines of ASCII say nothing about the encoding, and drown those that do
        sample = b"".join(line for line in file.readlines(_BYTES_TO_DETECT) if not line.isascii())
    detected = chardet.detect(
        sample, max_bytes=len(sample) + 1, compat_names=False, no_match_encoding=None, empty_input_encoding=None
    )
    guess = detected["encoding"]
    if guess is None:
        return given or "utf-8"

    is_ambiguous = guess == "utf-8" and _could_be_chinese(sample.decode(errors="replace"))
    if guess in _UNICODE_ENCODINGS and not is_ambiguous:
        return guess
    if given:
        return given
    if guess in _CHINESE_ENCODINGS and detected["confidence"] >= _MIN_CONFIDENCE:
        return guess
    if guess == "cp1252" and "\ufffd" in sample.decode("gb18030", "replace"):  # or ÃÞ could as well be 棉
        return guess
    raise EncodingError(path)


def _could_be_chinese(text: str) -> bool:
    """Return whether text that was decoded as UTF-8 may really be GB18030.

    One GB18030 word in twenty is valid UTF-8 too: 女装 gives two foreign letters that are part of no word.
    """
    words = re.findall(r"[A-Za-z]*[^\x00-\x7f]+[A-Za-z]*", text)
    all_take_two_bytes = all("\x80" <= character < "\u0800" for word in words for character in word)
    return all_take_two_bytes and any(len(word) > 1 and any(map(str.isalpha, word)) for word in words)


def _parse_records(open_file: _Opener, of_file: str = "") -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral).decode
    advice = "each line must hold one whole object, with no array, comment or code fence around them"
    with open_file() as lines:
        for number, line in enumerate(lines, 1):
            try:
                record = decode(line) if line.strip() else {}
            except json.JSONDecodeError as error:
                raise PoetError(f"line {number}{of_file} is not JSON ({error.msg}); {advice}") from None
            if not isinstance(record, dict):
                raise PoetError(f"line {number}{of_file} is not a JSON object; {advice}")
            yield record


def _read_json_lines(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    open_file = _text_opener(path, options.encoding)
    yield _sheet_of_records(partial(_parse_records, open_file))


def _read_feed(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    yield _sheet_of_records(partial(read_items, path))


def _sheet_of_records(read: Callable[[], Iterator[dict[str, Any]]]) -> Sheet:
    keys = list(dict.fromkeys(chain.from_iterable(read())))

    def rows() -> Rows:
        yield 0, keys  # so that a record has its own number, which in JSON Lines is its line's
        for number, record in enumerate(read(), 1):
            yield number, list(map(record.get, keys))

    return Sheet(rows)


def _read_delimited(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    """Yield the file as each likely separator splits it. The right one is that under which a header row appears."""
    open_file = _text_opener(path, options.encoding)
    csv.field_size_limit(_MAX_CSV_FIELD)
    with open_file() as file:
        top = "".join(islice(file, _LINES_TO_FIND_SEPARATORS))
    for separator in _SEPARATORS:
        if separator in top or separator == _SEPARATORS[-1]:  # a file of one column has none
            yield Sheet(partial(_delimited_rows, open_file, separator), separator=separator)


def _delimited_rows(open_file: _Opener, separator: str) -> Rows:
    """Yield the rows. Raises PoetError for a quote that is never closed, as it would swallow the rows after it."""
    with open_file() as file:
        reader = csv.reader(chain(file, [_END_OF_FILE]), delimiter=separator, skipinitialspace=True)
        for number, cells in enumerate(reader, 1):
            if cells == [_END_OF_FILE]:
                return
            if cells and cells[-1].endswith(_END_OF_FILE):
                raise PoetError(f"row {number} opens a quote that is never closed")
            yield number, cells


def _read_workbook(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    from xlrd import XLRDError
    from xlrd.compdoc import CompDocError

    from poet.catalog.workbook import load_sheet
    from poet.catalog.xls_reader import xls_sheets
    from poet.catalog.xlsx_reader import xlsx_sheets

    damaged = (zipfile.BadZipFile, zlib.error, ParseError, XLRDError, CompDocError, struct.error)
    incomplete = (LookupError, ValueError, EOFError, AssertionError)
    # The content decides, because exports often have the other format's suffix.
    visible_sheets = xlsx_sheets if zipfile.is_zipfile(path) else xls_sheets
    try:
        for worksheet in visible_sheets(path):
            if sheet := load_sheet(worksheet, options.is_heading):
                yield sheet
    except damaged + incomplete as error:
        raise PoetError(f"not a readable workbook ({error}); save it again as .xlsx, without a password") from None


def _read_parquet(path: Path, options: ReadOptions) -> Iterator[Sheet]:
    from pyarrow import parquet

    def rows() -> Iterator[Sequence[Any]]:
        with parquet.ParquetFile(path) as file:
            yield file.schema_arrow.names
            for batch in file.iter_batches():
                columns = [column.to_pylist() for column in batch.columns]
                yield from zip(*columns, strict=True)

    yield Sheet(lambda: enumerate(rows()))


# A reader yields a workbook's visible sheets, or the ways in which another file might be read.
READERS: dict[str, Callable[[Path, ReadOptions], Iterator[Sheet]]] = {
    ".csv": _read_delimited,
    ".tsv": _read_delimited,
    ".txt": _read_delimited,
    ".xlsx": _read_workbook,
    ".xls": _read_workbook,
    ".jsonl": _read_json_lines,
    ".parquet": _read_parquet,
    ".xml": _read_feed,
}
