"""Reads a table file of any supported format and encoding as rows of cells."""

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

from poet.catalog.cells import MAX_TITLE_ROWS, Rows, Sheet
from poet.catalog.writers import Numeral
from poet.errors import PoetError

# Opening a text file in the encoding that it was saved in.

BYTES_TO_DETECT = 16 * 2**20
UNICODE = ("utf-8", "utf-8-sig", "utf-16")
CHINESE = ("gb18030", "big5hkscs")
MIN_CONFIDENCE = 0.03  # below it, the detector often takes one Chinese encoding for the other

Opener = Callable[[], TextIO]


class EncodingError(PoetError):
    def __init__(self, path: Path, given: str | None = None) -> None:
        cause = f"{path.name} is not {given} text" if given else f"{path.name} is cut short or its encoding uncertain"
        super().__init__(
            f"{cause}; save it as UTF-8, or name a catalogue's encoding with --encoding (datasets.NAME.encoding), "
            "such as gb18030, big5 or cp1252"
        )


def text_opener(path: Path, given: str | None = None) -> Opener:
    """`given` is the encoding of a file that is not Unicode, so it does no harm when a later export is."""
    return partial(path.open, encoding=_encoding(path, given), newline="")


def _encoding(path: Path, given: str | None) -> str:
    with path.open("rb") as file:  # lines of ASCII say nothing about the encoding, and drown those that do
        sample = b"".join(line for line in file.readlines(BYTES_TO_DETECT) if not line.isascii())
    found = chardet.detect(
        sample, max_bytes=len(sample) + 1, compat_names=False, no_match_encoding=None, empty_input_encoding=None
    )
    guess = found["encoding"]
    if guess is None:
        return given or "utf-8"
    if guess == "utf-8" and _could_be_chinese(sample.decode(errors="replace")):
        if not given:
            raise EncodingError(path)
        return given
    if guess in UNICODE:
        return guess
    if given:
        return given
    if guess in CHINESE and found["confidence"] >= MIN_CONFIDENCE:
        return guess
    if guess == "cp1252" and "\ufffd" in sample.decode("gb18030", "replace"):  # or ÃÞ could as well be 棉
        return guess
    raise EncodingError(path)


def _could_be_chinese(text: str) -> bool:
    """One GB18030 word in twenty is valid UTF-8 too: 女装 gives two foreign letters that are part of no word."""
    runs = re.findall(r"[A-Za-z]*[^\x00-\x7f]+[A-Za-z]*", text)
    is_short_in_utf_8 = all("\x80" <= character < "\u0800" for run in runs for character in run)
    return is_short_in_utf_8 and any(len(run) > 1 and any(map(str.isalpha, run)) for run in runs)


# A table file as rows of cells. Text and Parquet are read as they are needed.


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

    from poet.catalog.workbook import load_sheet, xls_sheets, xlsx_sheets

    damaged = (zipfile.BadZipFile, zlib.error, ParseError, XLRDError, CompDocError, struct.error)
    incomplete = (LookupError, ValueError, EOFError, AssertionError)
    # Exports often have the other format's suffix.
    visible_sheets = xlsx_sheets if zipfile.is_zipfile(path) else xls_sheets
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
