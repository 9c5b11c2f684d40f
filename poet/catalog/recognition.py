"""Tell what kind of catalogue a file is: a platform's export, or any other sheet."""

from pathlib import Path

from poet.catalog.headers import no_header_message
from poet.catalog.platforms.export import Export
from poet.catalog.spread import with_spread_columns
from poet.catalog.table import Table, find_table, require_named_headers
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
