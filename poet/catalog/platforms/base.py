"""What every platform provides, and the records and products that it works with."""

import csv
import html
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar

from poet.catalog.cells import cell_text, identifier
from poet.catalog.headers import normalize_header
from poet.catalog.table import Table
from poet.text.layout import BULLET_MARK, without_layout

# WordPress would run [shortcodes] and Magento {{directives}}, and PHP's CSV reader takes a backslash for an escape.
_INERT = str.maketrans({"[": "&#91;", "]": "&#93;", "{": "&#123;", "}": "&#125;", "\\": "&#92;"})

Cells = Mapping[str, Mapping[str, str]]  # by product id, and then by the platform's key of the column


class Record(dict[str, Any]):
    """The filled cells of one row of an export, by the keys of their columns."""

    row: int

    def text(self, key: str) -> str:
        """Return a cell as text, or "". Of a cell that is repeated, return the first."""
        cell = self.get(key)
        if cell is None:
            return ""
        return cell_text(cell[0] if isinstance(cell, list) else cell)

    def id(self, key: str) -> str:
        """Return a cell as an id. Raises PoetError if a spreadsheet has rounded it, as products would then merge."""
        return identifier(self.get(key, ""))

    def all(self, key: str) -> list[Any]:
        """Return the cells of a column that may be repeated."""
        cell = self.get(key, [])
        return cell if isinstance(cell, list) else [cell]


class Records:
    """An export's rows, with only the columns that are read. Each pass reads the file again."""

    def __init__(self, table: Table, keys: Mapping[int, str]) -> None:
        self.table = table
        self.keys = keys  # by position
        self.headers = {key: cell_text(table.header[i]) for i, key in keys.items()}

    def __iter__(self) -> Iterator[Record]:
        repeated = [key for key, count in Counter(self.keys.values()).items() if count > 1]
        width = len(self.table.header)
        for number, cells in self.table.read_data_rows():
            if len(cells) < width:
                cells = [*cells, *[None] * width]
            filled = [(key, cells[i]) for i, key in self.keys.items() if cells[i] not in ("", None)]
            record = Record(filled)
            for name in record.keys() & repeated:
                record[name] = [cell for key, cell in filled if key == name]
            record.row = number
            yield record


@dataclass(slots=True)
class Product:
    """A product with all its variants. The dicts of None are sets that keep their order."""

    id: str
    row: int
    texts: dict[str, str] = field(default_factory=dict)  # as exported, by Poet's name for the column
    aspects: dict[str, None] = field(default_factory=dict)
    media: dict[str, None] = field(default_factory=dict)
    generated: Collection[str] = ()  # the columns for which it has a text that is marked as a model's

    def add_aspect(self, key: str, *values: str) -> None:
        """Add an aspect for each value that is not blank."""
        for value in filter(None, map(str.strip, values)):
            self.aspects[f"{key.replace(':', '')}:{value}"] = None

    def add_media(self, *names: str) -> None:
        """Add each file or address that is not blank."""
        for name in filter(None, map(str.strip, names)):
            self.media[name] = None


class Platform(ABC):
    """Maps a platform's rows to products, and new texts back to rows."""

    name: ClassVar[str]
    text_columns: ClassVar[Mapping[str, str]]  # the key of each column that Poet can write, by Poet's name for it
    import_suffixes: ClassVar[Sequence[str]] = (".csv",)
    import_steps: ClassVar[str]  # where the file goes in the platform's own pages
    media_steps: ClassVar[str] = ""  # how to get the pictures, if the export has no links to them

    def key(self, header: Any) -> str:
        """Return the name by which this class knows a column, however the export spells it."""
        return normalize_header(header)

    @abstractmethod
    def recognises(self, keys: Collection[str]) -> bool:
        """Return whether an export with these columns is this platform's."""

    @abstractmethod
    def reads(self, key: str) -> bool:
        """Return whether a column is needed, besides those in `text_columns`."""

    @abstractmethod
    def products(self, records: Records) -> Iterable[Product]:
        """Return the products, in the export's order."""

    @abstractmethod
    def write_import(self, path: Path, records: Records, written: Sequence[str], cells: Cells) -> None:
        """Write the smallest file that sets these cells. Each product has one for every key in `written`."""

    def texts(self, record: Record) -> dict[str, str]:
        """Return a record's filled texts, by Poet's names."""
        return {name: text for name, key in self.text_columns.items() if (text := record.text(key))}

    def markup(self, cell: str) -> str:
        """Return the HTML or text that a cell stands for."""
        return cell

    def cell(self, name: str, text: str, kept: str) -> str:
        """Return the cell that sets a column to a text, followed by the part of the exported cell that is kept."""
        if not text:
            return kept
        return without_layout(text) if name == "title" else as_html(text) + kept


def as_html(text: str) -> str:
    """Return a description as paragraphs and lists, in which nothing but those is markup."""
    blocks = []
    for are_bullets, lines in groupby(text.splitlines(), key=lambda line: line.startswith(BULLET_MARK)):
        contents = [escape(line.removeprefix(BULLET_MARK)) for line in lines if line.strip()]
        if are_bullets:
            blocks += ["<ul>", *(f"<li>{content}</li>" for content in contents), "</ul>"]
        else:
            blocks += [f"<p>{content}</p>" for content in contents]
    return "".join(blocks)


def escape(text: str) -> str:
    """Return text as HTML that a shop shows as it is."""
    return html.escape(text, quote=False).translate(_INERT)


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[str]], separator: str = ",") -> None:
    """Write UTF-8 without a byte order mark and with line feeds, which every platform reads."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(header)
        writer.writerows(rows)
