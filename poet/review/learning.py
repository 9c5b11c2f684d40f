"""Lays the accepted texts over a data set's catalogue as corrections, so that the next training learns from them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from poet.catalog.corrections import ProductCells, read_products
from poet.catalog.items import Item, read_items
from poet.catalog.media_finder import MERGED_FOLDER, MediaFinder
from poet.catalog.source import CLIPS_FOLDER, CatalogSource, read_catalog
from poet.catalog.splits import EARLIER_SPLITS_FILE, EarlierSplits, earlier_splits
from poet.catalog.table import Table
from poet.catalog.traffic import APPROVED_COLUMN
from poet.review.database import has_database, open_database
from poet.review.outcomes import latest_decisions
from poet.review.schema import APPROVED, Status
from poet.text.layout import tidy_lines
from poet.utils.files import Record, digest
from poet.utils.storage import as_location, is_remote
from poet.workspace.importing import Backup, backing_up, import_files, import_merged_media
from poet.workspace.layout import Workspace
from poet.workspace.updating import DatasetUpdate

LEARNED_FILE = "reviewed.json"  # in a raw folder


@dataclass(frozen=True)
class Learned(Record):
    """The reviewed texts that a data set has taken in. By id: the `text`, and the correction that it `replaced`."""

    by_id: dict[str, dict[str, Any]] = field(default_factory=dict)


def learn_from_reviews(workspace: Workspace, dataset: str) -> list[str]:
    """Bring a data set's corrections up to date with its reviews. Return lines for the user, or none if it is."""
    is_imported = dataset not in workspace.settings.rendered and not workspace.settings.datasets[dataset].release
    if not (is_imported and has_database(workspace)):
        return []
    with open_database(workspace, dataset) as database:
        decisions = latest_decisions(database)
    return _ReviewUpdate(workspace, dataset).take(decisions) if decisions else []


class _ReviewUpdate(DatasetUpdate):
    """An update whose rows come from reviewers. Like any other, `poet update --undo` takes it back."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.learned_file = self.data.raw / LEARNED_FILE
        self.learned = Learned.load(self.learned_file).by_id if self.learned_file.exists() else {}
        self.items = {item.id: item for item in read_items(self.data.items)} if self.data.items.exists() else {}

    def take(self, decisions: Mapping[str, Any]) -> list[str]:
        table = read_catalog(self.catalog_copy, self.dataset)
        known = read_products(self.corrections.applied_to(table), only=decisions)
        approved = {name: row for name, row in decisions.items() if self._is_to_learn(row)}
        new = {name: row for name, row in approved.items() if self._is_news(row, known.get(name, {}))}
        withdrawn = (decisions.keys() - approved.keys()) & self.learned.keys()
        if not (new or withdrawn):
            return []

        with backing_up(self.workspace, self.name) as backup:
            by_id = dict(self.corrections.by_id)
            for name in withdrawn:
                self._withdraw(name, by_id)
            for name, row in new.items():
                replaced = self.learned[name]["replaced"] if name in self.learned else by_id.get(name)
                self.learned[name] = {"text": tidy_lines(row.text), "replaced": replaced}
            rows = self._with_media({name: _cells(row) for name, row in new.items()}, new, backup)
            self._save_corrections(replace(self.corrections, by_id=by_id).with_rows(rows), backup)
            backup.keep(self.learned_file)
            Learned(self.learned).save(self.learned_file)
            splits = self._pin_to_training([name for name in new if self._is_new_row(name, known)], backup)

        held_out = sum(splits.get(name, "train") != "train" for name in new)
        line = f"{self.name}: {len(new):,} reviewed texts taken in"
        line += f", {held_out:,} of them for rows that stay in validation or test" if held_out else ""
        line += f"; {len(withdrawn):,} withdrawn" if withdrawn else ""
        self.notes.append(f"{line}.")
        return self._report(backup)

    def _is_to_learn(self, row: Any) -> bool:
        """A model's own words never replace a person's as a reference, or it would be scored against itself."""
        item = self.items.get(row.id)
        is_reference = item is not None and item.split != "train" and not item.is_model_written
        is_own_words = row.status == Status.ACCEPTED and is_reference and row.id not in self.learned
        return row.status in APPROVED and not is_own_words

    def _is_news(self, row: Any, known: ProductCells) -> bool:
        """A text is taken in once, so a later correction wins. An export that is older than the review does not."""
        text = tidy_lines(row.text)
        if self.learned.get(row.id, {}).get("text") != text:
            return True
        return known.get("description", [row.present]) == [row.present] and row.present != text

    def _is_new_row(self, name: str, known: Mapping[str, ProductCells]) -> bool:
        if self.data.items.exists():
            return name not in self.items
        return known.get(name, {}).keys().isdisjoint({"description", "draft"})

    def _withdraw(self, name: str, by_id: dict[str, ProductCells]) -> None:
        """Put back the correction from before the review, unless a later one has taken its place."""
        learned = self.learned.pop(name)
        if by_id.get(name, {}).get("description") == [learned["text"]]:
            del by_id[name]
            if learned["replaced"]:
                by_id[name] = learned["replaced"]

    def _with_media(
        self, rows: dict[str, ProductCells], decisions: Mapping[str, Any], backup: Backup
    ) -> dict[str, ProductCells]:
        """Copy the media that the data set lacks into its raw folder, and return the rows with the copies' names."""
        lacking = {name: row.media for name, row in decisions.items() if _lacks(self.items.get(name), row.media)}
        if not self.dataset.clips:
            rows = rows | {name: rows[name] | {"media": files} for name, files in lacking.items()}
            source = CatalogSource(self.catalog_copy, Table.of(["id"], []), MediaFinder(self.workspace.root))
            return import_merged_media(rows, source, self.data.raw, backup)

        for name, files in lacking.items():  # clips are matched by stem, so each gets one of its own
            copies = {f"{digest(file)}{PurePath(file).suffix}": as_location(file) for file in files}
            import_files(copies, self.data.raw / CLIPS_FOLDER / MERGED_FOLDER, backup)
            rows[name]["media"] = "|".join(copies)
        return rows

    def _pin_to_training(self, names: list[str], backup: Backup) -> dict[str, str]:
        """Pin new rows to the training split and all others to their own, and return every row's split."""
        self._pin_splits(backup)
        file = self.data.raw / EARLIER_SPLITS_FILE
        if EARLIER_SPLITS_FILE in backup.record.files:
            pinned = EarlierSplits.load(file)
        else:  # nothing is curated yet
            backup.keep(file)
            settings = self.workspace.settings.split.model_dump()
            pinned = EarlierSplits(settings, earlier_splits(self.data.raw, settings))
        by_id = dict.fromkeys(names, "train") | pinned.by_id
        replace(pinned, by_id=by_id).save(file)
        return by_id


def _cells(row: Any) -> ProductCells:
    cells = {"description": [tidy_lines(row.text)], APPROVED_COLUMN: "yes"}
    aspects = row.corrected_aspects or row.aspects
    return cells | {"aspects": aspects} if aspects else cells


def _lacks(item: Item | None, files: list[str]) -> bool:
    """Return whether a product has files that are still there, and the data set's item for it has others."""
    files = files if all(is_remote(file) or Path(file).is_file() for file in files) else []
    own = [PurePath(name).name for name in item.media] if item else []
    return bool(files) and own != [PurePath(file).name for file in files]
