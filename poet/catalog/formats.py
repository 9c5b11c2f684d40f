"""A table file as rows of cells. Text and Parquet are read as they are needed."""

import csv
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import chardet

from poet.errors import PoetError
from poet.sheets import Numeral

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "gb18030", "cp1252"]
BYTES_TO_DETECT = 16 * 2**20
MAX_TITLE_ROWS = 20

Rows = Iterator[tuple[int, Sequence[Any]]]  # by the number that a spreadsheet or an editor shows
Reading = Callable[[], Rows]


def _opener(path: Path) -> Callable[[], TextIO]:
    with path.open("rb") as file:
        start = file.read(BYTES_TO_DETECT) + file.readline()
    found = chardet.detect(start, max_bytes=len(start) + 1, include_encodings=ENCODINGS, compat_names=False)
    return partial(path.open, encoding=found["encoding"] or "utf-8", newline="")


def not_text(path: Path) -> PoetError:
    return PoetError(f"{path.name} is not text in one of {', '.join(ENCODINGS)}; save it as UTF-8")


def read_text(path: Path) -> str:
    try:
        with _opener(path)() as file:
            return file.read()
    except UnicodeError:
        raise not_text(path) from None


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """JSON Lines, with an empty record for an empty line."""
    return _records(_opener(path), path)


def _records(opener: Callable[[], TextIO], path: Path) -> Iterator[dict[str, Any]]:
    decode = json.JSONDecoder(parse_int=Numeral, parse_float=Numeral).decode
    with opener() as lines:
        try:
            for number, line in enumerate(lines, 1):
                if not isinstance(record := decode(line) if line.strip() else {}, dict):
                    raise PoetError(f"line {number} of {path.name} is not a JSON object")
                yield record
        except json.JSONDecodeError as error:
            raise PoetError(
                f"line {number} of {path.name} is not JSON ({error.msg}); each line must hold one whole object"
            ) from None
        except UnicodeError:
            raise not_text(path) from None


def _json_lines(path: Path) -> Iterator[Reading]:
    opener = _opener(path)
    keys = list(dict.fromkeys(chain.from_iterable(_records(opener, path))))
    yield lambda: enumerate(chain([keys], (list(map(record.get, keys)) for record in _records(opener, path))))


def _delimited(path: Path) -> Iterator[Reading]:
    opener = _opener(path)
    csv.field_size_limit(2**31 - 1)  # or an unclosed quote would fail on the limit, without a row number
    with opener() as file:
        start = "".join(islice(file, 5 * MAX_TITLE_ROWS))
    for delimiter in ",\t;|":  # the right one is that under which a header row appears
        if delimiter in start or delimiter == "|":
            yield partial(_strict_rows, opener, delimiter)


def _strict_rows(opener: Callable[[], TextIO], delimiter: str) -> Rows:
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


def _workbook(path: Path) -> Iterator[Reading]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                yield partial(enumerate, sheet.to_python(skip_empty_area=False), 1)
    except CalamineError as error:
        raise PoetError(f"not a readable workbook: {error}") from None


def _parquet(path: Path) -> Iterator[Reading]:
    from pyarrow import parquet

    def rows() -> Iterator[Sequence[Any]]:
        with parquet.ParquetFile(path) as file:
            yield file.schema_arrow.names
            for batch in file.iter_batches():
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)

    yield lambda: enumerate(rows())


# Each gives the ways in which its file might be read: a separator, or a sheet.
READERS: dict[str, Callable[[Path], Iterator[Reading]]] = {
    ".csv": _delimited,
    ".tsv": _delimited,
    ".txt": _delimited,
    ".xlsx": _workbook,
    ".xls": _workbook,
    ".jsonl": _json_lines,
    ".parquet": _parquet,
}
