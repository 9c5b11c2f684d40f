"""Find the media and aspects that a sheet spreads over several columns, such as 图片1, 图片2, Colour and Material."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from poet.catalog.attributes import is_attribute, is_internal
from poet.catalog.cells import cell_text, is_blank, link_target
from poet.catalog.headers import CAPTION_JOB_HEADERS, normalize_header
from poet.catalog.links import EMBEDDED_PREFIX
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Column

ROWS_SAMPLED = 1000
MAX_VALUE_LENGTH = 120  # a column with longer cells, on average, holds prose

_PICTURE_HEADER = re.compile(
    r"""\w*?(image|img|photo|picture|pic|video|图片|主图|副图|附图|详情图|细节图|商品图|轮播图|照片|视频)s?
    \d*(url|link|src|path|file|链接|地址|路径)?s?[\d一二三四五六七八九]*""",
    re.VERBOSE,
)
_TEXT_HEADER = re.compile("desc|caption|text|copy|描述|文案|详情|简介")  # would give away what is to be written
_FILE_OR_LINK = re.compile(r"://|\S\.[A-Za-z]\w{1,3}$")
_NUMBER_OR_FLAG = re.compile(r"[\W\d]*(t[\W\d]+z?)?|true|false|yes|no|y|n|是|否", re.IGNORECASE)  # dates too


def with_spread_columns(table: Table, named: Mapping[Column, str]) -> Table:
    """Return the table with its further columns of pictures and attributes read as `media` and `aspects`.

    A column that the user has named stands alone, unless it is a list such as `Front|Back`.
    """
    unused = _unused_columns(table)
    sample = _sample(table, unused)
    pictures = [i for i in unused if _holds_pictures(unused[i], sample[i])]
    if "aspects" in table.columns:
        attributes = [i for i in unused if is_attribute(unused[i])]
    else:
        attributes = [i for i in unused if i not in pictures and _holds_an_attribute(unused[i], sample[i])]

    found: dict[Any, list[int]] = {"media": pictures, "aspects": attributes}
    for column in found.keys() & named.keys():
        is_a_list = "|" in named[column] and column not in table.columns
        found[column] = [_position(table, header) for header in named[column].split("|") if header] if is_a_list else []
    return replace(table, spread={column: positions for column, positions in found.items() if positions})


def spread_like(sheet: Table, catalog: Table) -> Table:
    """Return a sheet of corrections with the columns that the catalogue spreads, if it has them.

    Raises PoetError if it has only some, since a correction replaces all of a product's media or aspects.
    """
    positions = {normalize_header(header): i for i, header in enumerate(sheet.header)}
    spread = {}
    for column, own in catalog.spread.items():
        headers = [catalog.header[i] for i in own]
        if column in sheet.columns and column not in catalog.columns:  # the sheet gives them in one cell
            continue
        present = [header for header in headers if normalize_header(header) in positions]
        if present == headers:
            spread[column] = [positions[normalize_header(header)] for header in headers]
        elif telling := [header for header in present if column == "media" or is_attribute(cell_text(header))]:
            missing = next(header for header in headers if header not in present)
            raise PoetError(f"the sheet has {telling[0]!r} but not {missing!r}; to correct the {column}, give all")
    return replace(sheet, spread=spread)


def _unused_columns(table: Table) -> dict[int, str]:
    """Return the visible headers that mean nothing yet, by position. A caption job's own come after `caption`."""
    names = list(map(normalize_header, table.header))
    is_job_output = "caption" in names and not CAPTION_JOB_HEADERS.isdisjoint(names)
    end = names.index("caption") if is_job_output else len(names)
    taken = {*table.columns.values(), *table.hidden_columns}
    return {i: cell_text(table.header[i]) for i in range(end) if names[i] and i not in taken}


def _sample(table: Table, positions: Mapping[int, str]) -> dict[int, list[Any]]:
    rows = [cells for _, cells in islice(table.read_data_rows(), ROWS_SAMPLED)] if positions else []
    return {i: [cells[i] for cells in rows if i < len(cells) and not is_blank(cells[i])] for i in positions}


def _holds_pictures(header: str, cells: Sequence[Any]) -> bool:
    if any(isinstance(cell, str) and cell.startswith(EMBEDDED_PREFIX) for cell in cells):
        return True
    cells = list(map(link_target, cells))
    if not _PICTURE_HEADER.fullmatch(normalize_header(header)):
        return False
    return not cells or any(isinstance(cell, list) or _FILE_OR_LINK.search(cell_text(cell)) for cell in cells)


def _holds_an_attribute(header: str, cells: Sequence[Any]) -> bool:
    if is_attribute(header):
        return True
    if is_internal(header) or _TEXT_HEADER.search(header.lower()) or not cells:
        return False
    values = list(map(cell_text, cells))
    is_prose = sum(map(len, values)) > MAX_VALUE_LENGTH * len(values)
    names_files = 2 * sum(bool(_FILE_OR_LINK.search(value)) for value in values) > len(values)
    return not (is_prose or names_files or all(map(_NUMBER_OR_FLAG.fullmatch, values)))


def _position(table: Table, header: str) -> int:
    names = list(map(normalize_header, table.header))
    if normalize_header(header) not in names:
        raise PoetError(f"there is no column {header!r}")
    return names.index(normalize_header(header))
