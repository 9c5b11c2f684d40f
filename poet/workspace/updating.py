"""`poet update`: a newer export in place of the catalogue, or a sheet of corrections over it."""

from collections import deque
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from poet.catalog.corrections import CORRECTIONS_FILE, Cells, Corrections, products, read_corrections
from poet.catalog.items import read_items
from poet.catalog.source import open_corrections, open_source, read_catalog
from poet.catalog.splits import EARLIER_SPLITS_FILE, EarlierSplits, earlier_splits
from poet.catalog.table import Table
from poet.catalog.traffic import TRAFFIC_FOLDER
from poet.errors import PoetError
from poet.settings import Column, Dataset, change_settings
from poet.utils.files import digest, read_json
from poet.utils.storage import absolute, as_location
from poet.workspace.importing import (
    Backup,
    backing_up,
    import_catalog,
    import_files,
    import_media,
    import_merged_media,
    traffic_exports,
    was_edited,
)
from poet.workspace.layout import Workspace

# A loss is large if it is both of these: a share of the descriptions, and a number of them.
LARGE_SHARE = 0.1
LARGE_COUNT = 3
IDS_SHOWN = 5


class _Outline(NamedTuple):
    """Enough of a product to compare it, as a catalogue may not fit in memory twice."""

    content: str
    columns: frozenset[str]  # of media and aspects, those that it has
    descriptions: int

    @classmethod
    def of(cls, cells: Cells) -> "_Outline":
        return cls(digest(cells), frozenset(cells.keys() & {"media", "aspects"}), len(cells.get("description", ())))


@dataclass(frozen=True)
class Difference:
    """Between two catalogues, by id. Traffic does not count as a change."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    descriptions: int  # before
    lost: int  # of those, the ones that are gone, or whose product has lost its media or its aspects

    @classmethod
    def between(cls, before: Table, after: Table) -> "Difference":
        old, new = ({name: _Outline.of(cells) for name, cells in products(table).items()} for table in (before, after))

        def left(name: str) -> int:
            is_whole = name in new and new[name].columns >= old[name].columns
            return min(old[name].descriptions, new[name].descriptions) if is_whole else 0

        descriptions = sum(outline.descriptions for outline in old.values())
        return cls(
            added=[name for name in new if name not in old],
            changed=[name for name in new if name in old and old[name] != new[name]],
            removed=[name for name in old if name not in new],
            descriptions=descriptions,
            lost=descriptions - sum(map(left, old)),
        )

    @property
    def is_large_loss(self) -> bool:
        return self.lost >= min(LARGE_COUNT, self.descriptions) and self.lost > LARGE_SHARE * self.descriptions

    def __str__(self) -> str:
        return f"{len(self.added):,} rows added, {len(self.changed):,} changed, {len(self.removed):,} removed"

    def lines(self, dataset: str) -> list[str]:
        """The counts, and the first ids of each kind."""
        lines = [f"{dataset}: {self}."]
        for kind, ids in {"added": self.added, "changed": self.changed, "removed": self.removed}.items():
            if ids:
                lines.append(f"  {kind}: {', '.join(ids[:IDS_SHOWN])}{', ...' if len(ids) > IDS_SHOWN else ''}")
        return lines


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
            self._pin_splits(backup)
        return self._closing(backup)

    def merge(self, sheet: str, columns: Mapping[Column, str] = {}) -> list[str]:
        """Lay a sheet's filled cells over the rows with the same ids, and add its other rows."""
        table = read_catalog(self.data.raw / self.dataset.catalog, self.dataset)
        with open_corrections(as_location(sheet), self._for_new_file(), columns) as source:
            if "description" not in columns and _has_second_description(source.table):
                raise PoetError(
                    "the sheet has both descriptions and captions; choose with --column description=caption"
                )
            rows = read_corrections(source.table, self.dataset.ctr_unit)
            self._require_whole(rows, known=products(self.corrections.over(table), rows))
            with backing_up(self.workspace, self.name) as backup:
                if self.dataset.clips:
                    import_media(source, self.data.raw, backup, is_whole=False)
                else:
                    rows = import_merged_media(rows, source, self.data.raw, backup)
                corrections = self.corrections.with_rows(rows)
                difference = Difference.between(self.corrections.over(table), corrections.over(table))
                self.notes += difference.lines(self.name)
                self._save(corrections, backup)
                self._pin_splits(backup)
        return self._closing(backup)

    def _require_whole(self, rows: Mapping[str, Cells], known: Collection[str]) -> None:
        """A row that corrects nothing and cannot stand alone has most likely lost its id's leading zeros."""
        needed = {"description"} if self.dataset.clips else {"description", "media"}
        for name, cells in rows.items():
            if name not in known and not needed <= cells.keys():
                lacking = " and ".join(sorted(needed - cells.keys()))
                raise PoetError(f"the catalogue has no id {name!r}, and as a new row it lacks its {lacking}")

    def _earlier_catalog(self, allow_loss: bool) -> Table:
        copy = self.data.raw / self.dataset.catalog
        for dataset in (self.dataset, self._for_new_file()):
            with suppress(PoetError):
                table = read_catalog(copy, dataset)
                deque(table.rows, maxlen=0)  # a fault further down shows only now
                return table
        if copy.exists() and not allow_loss:
            raise PoetError(
                f"data/raw/{self.name}/{copy.name} cannot be read to compare; to replace it, add --allow-loss"
            )
        return Table.of(["id"], [])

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
            before = self._earlier_catalog(allow_loss)
            corrections = self.corrections.outliving(before, source.table)
            difference = Difference.between(self.corrections.over(before), corrections.over(source.table))
            if difference.is_large_loss and not allow_loss:
                raise PoetError(
                    f"{Path(origin).name} would lose {difference.lost:,} of {difference.descriptions:,} descriptions "
                    f"({difference}), so nothing was changed. If it holds only corrected or new rows, add --merge; "
                    "if the loss is meant, add --allow-loss"
                )
            self.notes += difference.lines(self.name)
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

    def _pin_splits(self, backup: Backup) -> None:
        if not (backup.changed.files and self.data.items.exists()):
            return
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


def _has_second_description(table: Table) -> bool:
    """As a file from `poet caption` has, if its input had descriptions."""
    return "caption" in table.header and table.headers.get("description") != "caption"
