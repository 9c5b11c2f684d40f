"""Put into a sheet's cells what a workbook keeps beside them: the targets of hyperlinks, and floating pictures."""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from openpyxl.utils.cell import coordinate_to_tuple

from poet.catalog.cells import ErrorValue, FormattedNumber, Hyperlink, SparseRow, UncomputedFormula
from poet.catalog.links import EMBEDDED_PREFIX

PICTURES_HEADER = "pictures"  # of a column that has none, or that is added for them
LINK_FORMULA = re.compile(r"\s*(?:_xlfn\.)?(HYPERLINK|IMAGE)\(", re.IGNORECASE)
MAX_FORMULA_LENGTH = 8192  # Excel's own limit, which also bounds a formula's result here

_TERM = re.compile(r'\s*(?:"((?:[^"]|"")*)"|(\$?[A-Za-z]{1,3}\$?\d+))\s*([&,)])')  # and the sign that follows it
_FILE_URL = re.compile(r"file:(?:///(?=[A-Za-z]:|[\\/])|//(?=/))?", re.IGNORECASE)
_FILE_OR_URL = re.compile(r"://|\.[A-Za-z]\w{1,3}$")
_OWN_THUMBNAILS = re.compile(r"thumbnail( \(input\))*")  # the header in a workbook from `poet caption`

SheetRows = dict[int, SparseRow]  # by number, from 1


class LinkedRange(NamedTuple):
    """The cells that a hyperlink covers: rows from 1, and columns from 0."""

    rows: range
    columns: range
    target: str


class FloatingPicture(NamedTuple):
    """A picture over a cell. They sort as they are read, from the left."""

    row: int
    column: int
    indent: float
    link: str


def as_path_or_url(target: str) -> str:
    """Return a hyperlink's target as a media cell would name it, or "" for a mail address or a place in the book."""
    if _FILE_URL.match(target):
        return unquote(_FILE_URL.sub("", target, count=1))
    if "://" in target:
        return target
    return "" if target.lower().startswith(("mailto:", "tel:", "#")) else unquote(target)


def add_hyperlinks(rows: SheetRows, links: Iterable[LinkedRange]) -> None:
    """Give each text that has a hyperlink its target."""
    numbers = sorted(rows)
    for link in links:
        target = as_path_or_url(link.target)
        covered = numbers[bisect_left(numbers, link.rows.start) : bisect_left(numbers, link.rows.stop)]
        for number in covered if target else ():
            for column, cell in rows[number].items():
                if column in link.columns and type(cell) is str:
                    rows[number][column] = Hyperlink.of(cell, target)


def add_link_formulas(rows: SheetRows, formulas: dict[tuple[int, int], str]) -> None:
    """Give the cell of each HYPERLINK and IMAGE formula its target, which a workbook does not store."""
    arguments = {place: _evaluate_arguments(formula, rows) for place, formula in formulas.items()}
    for (number, column), values in arguments.items():
        target = as_path_or_url(values[0]) if values else ""
        if not target or number not in rows:
            continue
        shown = rows[number].get(column, "")
        if type(shown) in (ErrorValue, UncomputedFormula):
            is_labelled = "HYPERLINK" in formulas[number, column].upper() and len(values) > 1
            shown = values[1] if is_labelled else ""
        if isinstance(shown, str):
            rows[number][column] = Hyperlink.of(shown or target, target)


def add_pictures(rows: SheetRows, pictures: Sequence[FloatingPicture], header_row: int) -> None:
    """Make the pictures over a product's row the values of its cells.

    A picture over a value, or in a column that is mostly text, goes to a further column, so that no text is lost.
    """
    header = rows[header_row]
    if "needs_review" in header.values():
        pictures = [one for one in pictures if not _OWN_THUMBNAILS.fullmatch(str(header.get(one.column)))]
    pictures = [picture for picture in pictures if picture.row > header_row and picture.row in rows]
    if not pictures:
        return

    below = [cells for number, cells in rows.items() if number > header_row]
    text_counts = Counter(column for cells in below for column, cell in cells.items() if not _names_media(cell))
    picture_counts = Counter(picture.column for picture in pictures)
    further_column = max(set(picture_counts).union(*rows.values())) + 1
    links_by_cell = defaultdict(list)
    for number, column, _, link in sorted(pictures):
        is_free = column not in rows[number] and picture_counts[column] >= text_counts[column]
        links_by_cell[number, column if is_free else further_column].append(link)

    for (number, column), links in links_by_cell.items():
        rows[number][column] = "|".join(links)


def name_picture_columns(rows: SheetRows, header_row: int) -> None:
    """Give a header to each column of pictures that has none, since a column without one is not read."""
    header = rows[header_row]
    for number, cells in rows.items():
        for column in cells.keys() - header.keys():
            if number > header_row and str(cells[column]).startswith(EMBEDDED_PREFIX):
                header[column] = PICTURES_HEADER


def _names_media(cell: Any) -> bool:
    return isinstance(cell, Hyperlink) or (isinstance(cell, str) and _FILE_OR_URL.search(cell) is not None)


def _evaluate_arguments(formula: str, rows: SheetRows) -> list[str]:
    """Return a formula's first arguments, as far as each is texts and cells of its own sheet that are joined by &."""
    arguments: list[str] = []
    text = ""
    position = formula.index("(") + 1
    while (term := _TERM.match(formula, position)) and len(text) <= MAX_FORMULA_LENGTH:
        literal, reference, sign = term.groups()
        value = _cell_text(reference, rows) if reference else literal.replace('""', '"')
        if value is None:
            break
        text += value
        position = term.end()
        if sign != "&":
            arguments.append(text)
            text = ""
        if sign == ")" or len(arguments) == 2:
            break
    return arguments


def _cell_text(reference: str, rows: SheetRows) -> str | None:
    """Return a cell as & reads it, which ignores a number's format, or None if it is neither text nor a number."""
    number, column = coordinate_to_tuple(reference.replace("$", ""))
    cell: Any = rows.get(number, {}).get(column - 1, "")
    if type(cell) in (float, FormattedNumber):
        return f"{cell:.15g}"
    return cell if type(cell) is str else None
