"""A catalogue with several columns to write. Each is a data set, and all of them read one raw folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from poet.catalog.cells import cell_text, identifier, require_values
from poet.catalog.column_corrections import COLUMN_CORRECTIONS_FILE, ColumnCorrections, corrections_for
from poet.catalog.corrections import Corrections, ProductCells, read_products
from poet.catalog.items import read_items
from poet.catalog.rows import read_descriptions
from poet.catalog.source import CatalogSource, open_corrections, open_source, read_catalog
from poet.catalog.splits import EARLIER_SPLITS_FILE, EarlierSplits
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.settings import Column, Dataset
from poet.text.aspects import fold
from poet.utils.storage import as_location
from poet.workspace.importing import Backup, backing_up
from poet.workspace.layout import Workspace
from poet.workspace.updating import CatalogDiff, DatasetUpdate


def datasets_to_write(source: CatalogSource, dataset: Dataset, columns: Sequence[str]) -> list[Dataset]:
    """Return the settings that learn each column. Raises PoetError if one is missing, or has another use.

    A column is named by its header. `description` is whichever column the catalogue has for that.
    """
    used = {position: f"the `{name}` column" for name, position in source.table.columns.items()}
    used.pop(source.table.columns.get("description", -1), None)
    datasets: list[Dataset] = []
    for column in columns:
        header = source.table.headers.get(column, column) if column == "description" else column
        position = _position_of(header, source.table)
        if position is None:
            raise PoetError(f"--write: {source.file.name} has no column {column!r}")
        if position in used:
            raise PoetError(f"--write: {column!r} is {used[position]} already")
        used[position] = "named"
        is_usual = column == "description" and not datasets
        datasets.append(dataset if is_usual else dataset.writing(cell_text(source.table.header[position])))

    # A text that is to be written will be missing from new products, so no other may be learned from it.
    attributes = source.table.spread.get("aspects", ())
    if len(datasets) > 1 and not used.keys().isdisjoint(attributes):
        others = "".join(f"{cell_text(source.table.header[i])}|" for i in attributes if i not in used)
        return [own.model_copy(update={"columns": {**own.columns, "aspects": others}}) for own in datasets]
    return datasets


def catalog_update(
    workspace: Workspace, name: str, encoding: str | None = None, allow_hosts: Sequence[str] = ()
) -> DatasetUpdate:
    """Return the update of a data set's catalogue, for all the columns that are written from it."""
    first, *further = workspace.settings.datasets_sharing(name)
    update = _ColumnsUpdate if further else DatasetUpdate
    return update(workspace, first, encoding, allow_hosts)


class _ColumnsUpdate(DatasetUpdate):
    """Also guards and corrects the further columns. One backup covers all, so one `--undo` takes all back."""

    def __post_init__(self) -> None:
        super().__post_init__()
        settings = self.workspace.settings
        self.further = {name: settings.dataset(name) for name in settings.datasets_sharing(self.name)[1:]}
        self.column_corrections = ColumnCorrections.stored_in(self.data.raw)

    def merge(self, sheet: str, columns: Mapping[Column, str] | None = None) -> list[str]:
        catalog = read_catalog(self.catalog_copy, self.dataset)
        with open_corrections(as_location(sheet), self._incoming_settings(), columns or {}, catalog) as source:
            rows = read_products(source.table)
            new_ids = [name for name, cells in rows.items() if cells.keys() - {"description"}]
            merged = [header for name in self.further if (header := self._merge_column(name, source, new_ids))]
            first_header = source.table.headers.get("description")
            has_more = bool(new_ids or source.table.columns.keys() & {"pv", "ctr", "clicks"})

        # Under `--write title,description`, a sheet's descriptions must not be taken for titles.
        is_mistaken = first_header in merged
        if is_mistaken and (has_more or "caption" in source.table.header):
            raise PoetError(
                f"merge {first_header!r} in a sheet of its own, or name the sheet's column for "
                f"{self.dataset.written_column!r} with --column description=YOURS"
            )
        has_first = any(rows.values()) and not is_mistaken
        if has_first or has_more or not merged:
            return super().merge(sheet, columns)

        with backing_up(self.workspace, self.name) as backup:
            self._save_corrections(self.corrections, backup)
            self._pin_splits(backup)
        return self._report(backup)

    def _merge_column(self, name: str, sheet: CatalogSource, new_ids: Sequence[str]) -> str:
        """Take in the sheet's texts for one column. Return their header, or "" if the sheet has none."""
        dataset = self.further[name]
        table = _with_texts_of(sheet.table, dataset.written_column)
        texts = _read_texts(table)
        if not texts:
            return ""

        catalog = read_catalog(self.catalog_copy, dataset)
        before = corrections_for(self.data.raw, dataset)
        known = read_products(before.applied_to(catalog), only=texts)
        if unknown := sorted(texts.keys() - known.keys() - set(new_ids)):
            raise PoetError(f"the catalogue has no id {unknown[0]!r}")
        after = before.with_rows(texts)
        self.notes += CatalogDiff.between(before.applied_to(catalog), after.applied_to(catalog)).lines(name)
        self.column_corrections = self.column_corrections.with_column(dataset.written_column, after)
        return table.headers["description"]

    def _replace_catalog(self, origin: str, allow_loss: bool, backup: Backup) -> None:
        earlier_catalog = self._earlier_catalog(allow_loss)
        for name, dataset in self.further.items():
            column = dataset.written_column
            before = _with_texts_of(earlier_catalog, column)
            with open_source(as_location(origin), self._incoming_settings().writing(column)) as source:
                corrections = corrections_for(self.data.raw, dataset)
                surviving = corrections.surviving_export(before, source.table)
                difference = CatalogDiff.between(corrections.applied_to(before), surviving.applied_to(source.table))
            if difference.is_large_loss and not allow_loss:
                raise PoetError(
                    f"the export would lose {difference.lost:,} of {difference.descriptions:,} texts of the column "
                    f"{column!r} ({difference}), so nothing was changed. If it holds only corrected or new rows, "
                    "add --merge; if the loss is meant, add --allow-loss"
                )
            self.notes += difference.lines(name)
            self.column_corrections = self.column_corrections.with_column(column, surviving)
        super()._replace_catalog(origin, allow_loss, backup)

    def _save_corrections(self, corrections: Corrections, backup: Backup) -> None:
        super()._save_corrections(corrections, backup)
        if self.column_corrections != ColumnCorrections.stored_in(self.data.raw):
            backup.keep(self.data.raw / COLUMN_CORRECTIONS_FILE)
            self.column_corrections.save(self.data.raw / COLUMN_CORRECTIONS_FILE)

    def _pin_splits(self, backup: Backup) -> None:
        """Also pin the rows that only a further column has."""
        super()._pin_splits(backup)
        if EARLIER_SPLITS_FILE not in backup.record.files:
            return
        file = self.data.raw / EARLIER_SPLITS_FILE
        earlier = EarlierSplits.load(file)
        curated = [path for name in self.further if (path := self.workspace.data(name).items).exists()]
        further = {item.id: item.split for path in curated for item in read_items(path)}
        replace(earlier, by_id=further | earlier.by_id).save(file)


def _read_texts(table: Table) -> dict[str, ProductCells]:
    """Return a sheet's filled descriptions, by id. Raises PoetError for one that cannot be read."""
    by_id: dict[str, ProductCells] = {}
    for number, row in table.rows:
        try:
            require_values(row, ("description",))
            for text in filter(None, read_descriptions(row)):
                cells = by_id.setdefault(identifier(row.get("id", "")), {"description": []})
                cells["description"].append(text)
        except PoetError as error:
            raise PoetError(f"row {number}: {error}") from None
    return by_id


def _position_of(header: str, table: Table) -> int | None:
    names = [fold(cell_text(cell)) for cell in table.header]
    return names.index(fold(header)) if fold(header) in names else None


def _with_texts_of(table: Table, header: str) -> Table:
    """Return the table with this column as its descriptions, or with none if it lacks the column."""
    columns = {name: position for name, position in table.columns.items() if name != "description"}
    position = _position_of(header, table)
    return replace(table, columns=columns if position is None else columns | {"description": position})
