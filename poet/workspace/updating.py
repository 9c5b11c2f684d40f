"""`poet update`: a newer export in place of the catalogue, or a sheet of corrections over it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from poet.catalog.corrections import CORRECTIONS_FILE, Corrections, products
from poet.catalog.exports import TRAFFIC_FOLDER
from poet.catalog.items import read_items
from poet.catalog.source import open_corrections, open_source, read_catalog
from poet.catalog.splits import EARLIER_SPLITS_FILE, EarlierSplits, earlier_splits
from poet.catalog.table import Table
from poet.errors import PoetError
from poet.files import digest, read_json
from poet.settings import Column, Dataset, change_settings
from poet.storage import absolute, as_location
from poet.workspace.backups import Backup, backing_up
from poet.workspace.importing import import_catalog, import_files, import_media, traffic_exports, was_edited
from poet.workspace.layout import Workspace

# A loss is large if it is both of these: a share of the described products, and a number of them.
LARGE_SHARE = 0.1
LARGE_COUNT = 3


@dataclass(frozen=True)
class Difference:
    """Between two catalogues, in products. Traffic does not count as a change."""

    added: int
    changed: int
    removed: int
    described: int  # before
    lost: int  # of those, the ones that are gone or have no description now

    @classmethod
    def between(cls, before: Table, after: Table) -> "Difference":
        old, new = (
            {name: (digest(cells), "description" in cells) for name, cells in products(table).items()}
            for table in (before, after)
        )
        described = [name for name, (_, has_text) in old.items() if has_text]
        return cls(
            added=len(new.keys() - old.keys()),
            changed=sum(old[name] != new[name] for name in old.keys() & new.keys()),
            removed=len(old.keys() - new.keys()),
            described=len(described),
            lost=sum(name not in new or not new[name][1] for name in described),
        )

    @property
    def is_large_loss(self) -> bool:
        return self.lost >= min(LARGE_COUNT, self.described) and self.lost > LARGE_SHARE * self.described

    def __str__(self) -> str:
        return f"{self.added:,} rows added, {self.changed:,} changed, {self.removed:,} removed"


@dataclass
class Update:
    """Of one data set. `take_export` and `merge` give the lines that say what they did."""

    workspace: Workspace
    name: str
    encoding: str | None = None  # of the new file
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.dataset = self.workspace.settings.datasets[self.name]
        self.data = self.workspace.data(self.name)
        if self.name in self.workspace.settings.rendered or self.dataset.release:
            raise PoetError(f"{self.name} is no imported catalogue; start from yours with `poet init DIR --catalog`")
        self.corrections = Corrections.stored_in(self.data.raw)

    def take_export(self, catalog: str | None = None, allow_loss: bool = False) -> list[str]:
        """Take in today's catalogue, media and traffic, by default from where they came."""
        pattern = self.dataset.traffic and self.dataset.traffic.source
        exports = traffic_exports(self.workspace.resolve(pattern)) if pattern else {}
        if not (catalog or self.dataset.source or exports):
            raise PoetError(f"name the catalogue, or set datasets.{self.name}.source in params.yaml")
        with backing_up(self.workspace, self.name) as backup:
            if catalog:
                self._replace_catalog(absolute(catalog), allow_loss, backup)
            elif self.dataset.source:
                origin = self.workspace.resolve(self.dataset.source)
                if was_edited(self.data.raw / self.dataset.catalog):
                    copy = f"data/raw/{self.name}/{self.dataset.catalog}"
                    raise PoetError(f"{copy} was edited; to replace it, run: poet update {origin}")
                self._replace_catalog(origin, allow_loss, backup)
            import_files(exports, self.data.raw / TRAFFIC_FOLDER, backup)
        return self._closing(backup)

    def merge(self, sheet: str, columns: Mapping[Column, str] = {}) -> list[str]:
        """Lay a sheet's filled cells over the rows with the same ids, and add its other rows."""
        table = read_catalog(self.data.raw / self.dataset.catalog, self.dataset)
        with open_corrections(as_location(sheet), self._for_new_file(), columns) as source:
            corrections = self.corrections.with_sheet(source.table, self.dataset.ctr_unit)
            self.notes.append(
                f"{self.name}: {Difference.between(self.corrections.over(table), corrections.over(table))}."
            )
            with backing_up(self.workspace, self.name) as backup:
                import_media(source, self.data.raw, backup, is_whole=False)
                self._save(corrections, backup)
        return self._closing(backup)

    def _for_new_file(self) -> Dataset:
        clips = self.dataset.clips and self.workspace.resolve(self.dataset.clips)
        changes = {"clips": clips, "encoding": self.encoding or self.dataset.encoding}
        return Dataset.model_validate(self.dataset.model_dump() | changes)

    def _replace_catalog(self, origin: str, allow_loss: bool, backup: Backup) -> None:
        copy = self.data.raw / self.dataset.catalog
        if Path(origin).suffix.lower() != copy.suffix.lower():
            raise PoetError(
                f"datasets.{self.name}.catalog is {copy.name}; export in that format, or change the setting"
            )
        with open_source(as_location(origin), self._for_new_file()) as source:
            try:
                before = read_catalog(copy, self.dataset)
                corrections = self.corrections.outliving(before, source.table)
                difference = Difference.between(self.corrections.over(before), corrections.over(source.table))
            except PoetError:
                corrections = (
                    self.corrections
                )  # the old copy may be missing or damaged; if it is the new one, this raises
                difference = Difference.between(Table.of(["id"], []), corrections.over(source.table))
            if difference.is_large_loss and not allow_loss:
                raise PoetError(
                    f"{Path(origin).name} would lose {difference.lost:,} of {difference.described:,} descriptions "
                    f"({difference}), so nothing was changed. If it holds only corrected or new rows, add --merge; "
                    "if the loss is meant, add --allow-loss"
                )
            self.notes.append(f"{self.name}: {difference}.")
            if was_edited(copy):
                self.notes.append(f"The edits in data/raw/{self.name}/{copy.name} are replaced.")
            import_catalog(replace(source, table=corrections.over(source.table)), copy, backup)
            self.notes += filter(None, [source.unmatched_note()])
        self._save(corrections, backup)
        # Or the next refresh would bring back the older export.
        self._set({"source": self.workspace.portable(origin), "encoding": self._for_new_file().encoding}, backup)

    def _save(self, corrections: Corrections, backup: Backup) -> None:
        if corrections != self.corrections:
            backup.keep(self.data.raw / CORRECTIONS_FILE)
            corrections.save(self.data.raw / CORRECTIONS_FILE)
        if backup.changed.files and self.data.items.exists():
            self._pin_splits(backup)

    def _pin_splits(self, backup: Backup) -> None:
        settings = read_json(self.data.funnel).get("split") or self.workspace.settings.split.model_dump()
        by_id = earlier_splits(self.data.raw, settings) | {item.id: item.split for item in read_items(self.data.items)}
        backup.keep(self.data.raw / EARLIER_SPLITS_FILE)
        EarlierSplits(settings, by_id).save(self.data.raw / EARLIER_SPLITS_FILE)

    def _set(self, values: Mapping[str, Any], backup: Backup) -> None:
        for key, value in values.items():
            if (earlier := getattr(self.dataset, key)) != value:
                backup.changed.settings[f"datasets.{self.name}.{key}"] = earlier
                change_settings(self.workspace.root / "params.yaml", {f"datasets.{self.name}.{key}": value})

    def _closing(self, backup: Backup) -> list[str]:
        if not backup.folder.exists():
            return [*self.notes, "No file has changed."]
        place = backup.folder.relative_to(self.workspace.root)
        return [*self.notes, f"What was replaced is in {place}; `poet update --undo` puts it back."]
