"""Tell what kind of catalogue a file is: a platform's export, or any other sheet."""

from collections.abc import Mapping
from pathlib import Path

from poet.catalog.headers import header_aliases, no_header_message, normalize_header
from poet.catalog.platforms.export import Export
from poet.catalog.spread import with_spread_columns
from poet.catalog.table import Table, find_table, find_tables, require_named_headers
from poet.errors import PoetError
from poet.settings import Column, Dataset

_PRODUCT_COLUMNS: tuple[Column, ...] = ("id", "media", "aspects")


def recognise_catalog(file: Path, dataset: Dataset) -> Table:
    """Return a file's table: a row for each product of an export, or a sheet's own rows. Raises PoetError."""
    choices = [("id",)] if dataset.clips else [("id", "media"), ("id", "aspects"), ("id",)]
    table = find_table(file, dataset.columns, choices, dataset.encoding)
    if table is None:
        raise PoetError(no_header_message(file, choices[0]))

    is_mapped_by_hand = "aspects" in table.columns or any(map(dataset.columns.get, _PRODUCT_COLUMNS))
    if not is_mapped_by_hand and (export := Export.recognise(table)):
        return export.table(dataset.columns)

    table = with_spread_columns(table, dataset.columns)
    if not dataset.clips and {"media", "aspects"}.isdisjoint(table.standard_columns):
        raise PoetError(no_header_message(file, choices[0]))
    require_named_headers(table, dataset.columns, file)
    return table


def with_usual_columns(dataset: Dataset, usual: Mapping[Column, str], file: Path) -> Dataset:
    """Add the headers by which a workspace reads its products, where the file has them and the user names no other."""
    candidates = {column: header for column, header in usual.items() if column in _PRODUCT_COLUMNS}
    if dataset.clips:
        candidates.pop("media", None)
    if not candidates:
        return dataset

    names, loose = header_aliases(dataset.columns)
    if "id" in candidates:
        loose[normalize_header(candidates["id"])] = "id"
    tables = find_tables(file, names, loose, required=("id",), encoding=dataset.encoding)
    if tables and Export.recognise(tables[0]):  # a named header would make it a plain sheet, with no import file
        candidates = {column: header for column, header in candidates.items() if not header}
    present = {normalize_header(header) for table in tables for header in table.header}

    def is_present(listed: str) -> bool:
        headers = {normalize_header(header) for header in listed.split("|") if header}
        return normalize_header(listed) in present or headers <= present

    found = {column: header for column, header in candidates.items() if is_present(header)}
    return dataset.model_copy(update={"columns": found | dataset.columns})
