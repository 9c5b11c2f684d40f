"""The corrected texts of a catalogue's further columns, such as its titles. `corrections.py` keeps all other cells."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from poet.catalog.corrections import Corrections
from poet.settings import Dataset
from poet.utils.files import Record

COLUMN_CORRECTIONS_FILE = "column_corrections.json"  # in a raw folder


@dataclass(frozen=True)
class ColumnCorrections(Record):
    """The corrected texts, by the column's header and then by id."""

    by_column: dict[str, dict[str, list[str]]] = field(default_factory=dict)

    @classmethod
    def stored_in(cls, raw: Path) -> Self:
        file = raw / COLUMN_CORRECTIONS_FILE
        return cls.load(file) if file.exists() else cls()

    def with_column(self, column: str, corrections: Corrections) -> Self:
        """Return these with one column's texts replaced by the descriptions among `corrections`."""
        texts = {name: cells["description"] for name, cells in corrections.by_id.items() if "description" in cells}
        by_column = self.by_column | {column: texts}
        return replace(self, by_column={name: texts for name, texts in by_column.items() if texts})


def corrections_for(raw: Path, dataset: Dataset) -> Corrections:
    """Return the corrections that apply to a data set. A further column's texts take the place of descriptions."""
    shared = Corrections.stored_in(raw)
    if not dataset.catalog_of:
        return shared
    products = {
        name: {column: cell for column, cell in cells.items() if column != "description"}
        for name, cells in shared.by_id.items()
    }
    texts = ColumnCorrections.stored_in(raw).by_column.get(dataset.written_column, {})
    return replace(shared, by_id=products).with_rows({name: {"description": own} for name, own in texts.items()})
