"""`poet update`: a newer export in place of the catalogue, or a sheet of corrections over it."""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from poet.catalog.corrections import CORRECTIONS_FILE, Corrections, ProductCells, read_corrections, read_products
from poet.catalog.items import read_items
from poet.catalog.local_media import with_local_media
from poet.catalog.source import CatalogSource, open_corrections, open_source, read_catalog
from poet.catalog.splits import EARLIER_SPLITS_FILE, EarlierSplits, earlier_splits
from poet.catalog.table import Table
from poet.catalog.traffic_exports import TRAFFIC_FOLDER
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
    imported_copies,
    traffic_exports,
    was_edited,
)
from poet.workspace.layout import Workspace

# A loss is large if it is both of these: a share of the descriptions, and a number of them.
LARGE_LOSS_SHARE = 0.1
LARGE_LOSS_COUNT = 3
IDS_SHOWN = 5
NO_CHANGE = "No file has changed."


class _ProductSummary(NamedTuple):
    """Enough of a product to compare it, as a catalogue may not fit in memory twice."""

    content_digest: str
    columns: frozenset[str]  # of media, aspects and description, those that it has
    descriptions: int

    @classmethod
    def of(cls, cells: ProductCells) -> Self:
        return cls(
            content_digest=digest(cells),
            columns=frozenset(cells.keys() & {"media", "aspects", "description"}),
            descriptions=len(cells.get("description") or cells.get("draft", ())),
        )


@dataclass(frozen=True)
class CatalogDiff:
    """How two catalogues differ, by id. Traffic does not count as a change."""

    added: list[str]
    changed: list[str]
    removed: list[str]
    descriptions: int  # in the earlier catalogue
    lost: int  # of those, the ones that are gone, or whose product has lost its media or its aspects

    @classmethod
    def between(cls, before: Table, after: Table) -> Self:
        old = _summarise(before)
        new = _summarise(after)

        def kept_descriptions(name: str) -> int:
            is_whole = name in new and new[name].columns >= old[name].columns
            return min(old[name].descriptions, new[name].descriptions) if is_whole else 0

        descriptions = sum(summary.descriptions for summary in old.values())
        return cls(
            added=[name for name in new if name not in old],
            changed=[name for name in new if name in old and old[name] != new[name]],
            removed=[name for name in old if name not in new],
            descriptions=descriptions,
            lost=descriptions - sum(map(kept_descriptions, old)),
        )

    @property
    def is_large_loss(self) -> bool:
        is_many = self.lost >= min(LARGE_LOSS_COUNT, self.descriptions)
        return is_many and self.lost > LARGE_LOSS_SHARE * self.descriptions

    def __str__(self) -> str:
        return f"{len(self.added):,} rows added, {len(self.changed):,} changed, {len(self.removed):,} removed"

    def lines(self, dataset: str) -> list[str]:
        """Return a line with the counts, and one with the first ids of each kind."""
        lines = [f"{dataset}: {self}."]
        for kind, ids in {"added": self.added, "changed": self.changed, "removed": self.removed}.items():
            if ids:
                shown = ids if len(ids) <= IDS_SHOWN else [*ids[:IDS_SHOWN], "..."]
                lines.append(f"  {kind}: {', '.join(shown)}")
        return lines


@dataclass
class DatasetUpdate:
    """An update of one data set. Raises PoetError for a data set that is no imported catalogue."""

    workspace: Workspace
    name: str
    encoding: str | None = None  # of the new file
    allow_hosts: Sequence[str] = ()  # beside those that the data set allows already
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.dataset = self.workspace.settings.datasets[self.name]
        self.data = self.workspace.data(self.name)
        if self.name in self.workspace.settings.rendered or self.dataset.release:
            raise PoetError(f"{self.name} is no imported catalogue; start from yours with `poet init DIR --catalog`")
        self.catalog_copy = self.data.raw / self.dataset.catalog
        self.corrections = Corrections.stored_in(self.data.raw)

    def take_export(self, catalog: str | None = None, allow_loss: bool = False) -> list[str]:
        """Take in today's catalogue, media and traffic, by default from where they came. Return lines for the user.

        Raises PoetError, and changes nothing, if many descriptions would be lost and `allow_loss` is not set.
        """
        pattern = self.dataset.traffic and self.dataset.traffic.source
        exports = traffic_exports(self.workspace.resolve(pattern)) if pattern else {}
        if not (catalog or self.dataset.source or exports):
            raise PoetError(f"name the catalogue, or set datasets.{self.name}.source in params.yaml")
        with backing_up(self.workspace, self.name) as backup:
            if catalog:
                self._replace_catalog(absolute(catalog), allow_loss, backup)
            elif self.dataset.source:
                origin = self.workspace.resolve(self.dataset.source)
                self._require_unedited(origin)
                self._replace_catalog(origin, allow_loss, backup)
            import_files(exports, self.data.raw / TRAFFIC_FOLDER, backup)
            self._pin_splits(backup)
        return self._report(backup)

    def merge(self, sheet: str, columns: Mapping[Column, str] | None = None) -> list[str]:
        """Lay a sheet's filled cells over the rows with the same ids, and add its other rows.

        Return lines for the user. Raises PoetError, and changes nothing, if a row cannot be used.
        """
        columns = columns or {}
        table = read_catalog(self.catalog_copy, self.dataset)
        with open_corrections(as_location(sheet), self._incoming_settings(), columns, table) as source:
            if "description" not in columns and _has_second_description(source.table):
                raise PoetError(
                    "the sheet has both descriptions and captions; choose with --column description=caption, "
                    "or add a column `reviewed` and put `yes` beside the captions to take"
                )
            rows = read_corrections(source.table, self.dataset.ctr_unit, table)
            self._require_whole(rows, known=read_products(self.corrections.applied_to(table), rows))
            source = self._with_local_media(source)
            with backing_up(self.workspace, self.name) as backup:
                if self.dataset.clips:
                    import_media(source, self.data.raw, backup, is_whole=False)
                else:
                    rows = import_merged_media(rows, source, self.data.raw, backup)
                corrections = self.corrections.with_rows(rows)
                difference = CatalogDiff.between(self.corrections.applied_to(table), corrections.applied_to(table))
                self.notes += difference.lines(self.name)
                self._save_corrections(corrections, backup)
                self._change_settings({"allow_hosts": self._incoming_settings().allow_hosts}, backup)
                self._pin_splits(backup)
        return self._report(backup)

    def _require_unedited(self, origin: str) -> None:
        if was_edited(self.catalog_copy):
            shown = f"data/raw/{self.name}/{self.dataset.catalog}"
            raise PoetError(f"{shown} was edited; to replace it, run: poet update {origin}")

    def _require_whole(self, rows: Mapping[str, ProductCells], known: Collection[str]) -> None:
        """Refuse a row that corrects nothing and cannot stand alone. Most likely its id has lost leading zeros."""
        for name, cells in rows.items():
            lacking = [] if "description" in cells else ["description"]
            if not (self.dataset.clips or cells.keys() & {"media", "aspects"}):
                lacking.append("media or aspects")
            if lacking and name not in known:
                raise PoetError(
                    f"the catalogue has no id {name!r}, and as a new row it lacks its {' and '.join(lacking)}"
                )

    def _earlier_catalog(self, allow_loss: bool) -> Table:
        """Return the workspace's copy, in either encoding, or an empty table if there is none to lose."""
        copy = self.catalog_copy
        for dataset in (self.dataset, self._incoming_settings()):
            with suppress(PoetError):
                table = read_catalog(copy, dataset)
                deque(table.rows, maxlen=0)  # a fault further down shows only now
                return table
        if copy.exists() and not allow_loss:
            raise PoetError(
                f"data/raw/{self.name}/{copy.name} cannot be read to compare; to replace it, add --allow-loss"
            )
        return Table.of(["id"], [])

    def _incoming_settings(self) -> Dataset:
        """Return the data set's settings as they apply to the incoming file."""
        clips = self.dataset.clips and self.workspace.resolve(self.dataset.clips)
        changes = {
            "clips": clips,
            "encoding": self.encoding or self.dataset.encoding,
            "allow_hosts": [*self.dataset.allow_hosts, *self.allow_hosts],
        }
        return Dataset.model_validate(self.dataset.model_dump() | changes)

    def _with_local_media(self, source: CatalogSource) -> CatalogSource:
        """Fetch the new links, and ask the servers of all others whether their files have changed."""
        known = imported_copies(self.data.raw)
        hosts = self._incoming_settings().allow_hosts
        local = with_local_media(source, hosts, known=known, max_age=0, tell=self.notes.append)

        names = {link: Path(copy.file).name for link, copy in (local.find_media.copies or {}).items()}
        changed = sum(names[link] != Path(known[link].file).name for link in names.keys() & known.keys())
        added = len(names.keys() - known.keys())
        if added or changed:
            self.notes.append(f"{self.name}: {added:,} linked files added, {changed:,} changed.")
        return local

    def _replace_catalog(self, origin: str, allow_loss: bool, backup: Backup) -> None:
        copy = self.catalog_copy
        if Path(origin).suffix.lower() != copy.suffix.lower():
            raise PoetError(
                f"datasets.{self.name}.catalog is {copy.name}; export in that format, or change the setting"
            )
        with open_source(as_location(origin), self._incoming_settings()) as source:
            before = self._earlier_catalog(allow_loss)
            corrections = self.corrections.surviving_export(before, source.table)
            difference = CatalogDiff.between(self.corrections.applied_to(before), corrections.applied_to(source.table))
            if difference.is_large_loss and not allow_loss:
                raise PoetError(
                    f"{Path(origin).name} would lose {difference.lost:,} of {difference.descriptions:,} descriptions "
                    f"({difference}), so nothing was changed. If it holds only corrected or new rows, add --merge; "
                    "if the loss is meant, add --allow-loss"
                )
            self.notes += difference.lines(self.name)
            if was_edited(copy):
                self.notes.append(f"The edits in data/raw/{self.name}/{copy.name} are replaced.")
            source = self._with_local_media(replace(source, table=corrections.applied_to(source.table)))
            import_catalog(source, copy, backup)
            if note := source.unmatched_note():
                self.notes.append(note)
        self._save_corrections(corrections, backup)
        # Without this, the next refresh would bring back the older export.
        settings = self._incoming_settings().model_dump(include={"encoding", "allow_hosts"})
        self._change_settings({"source": self.workspace.portable(origin), **settings}, backup)

    def _save_corrections(self, corrections: Corrections, backup: Backup) -> None:
        if corrections != self.corrections:
            backup.keep(self.data.raw / CORRECTIONS_FILE)
            corrections.save(self.data.raw / CORRECTIONS_FILE)

    def _pin_splits(self, backup: Backup) -> None:
        """Record the split of every curated row, so that new and changed rows move no other."""
        if not (backup.record.files and self.data.items.exists()):
            return
        settings = read_json(self.data.funnel).get("split") or self.workspace.settings.split.model_dump()
        current = {item.id: item.split for item in read_items(self.data.items)}
        by_id = earlier_splits(self.data.raw, settings) | current
        backup.keep(self.data.raw / EARLIER_SPLITS_FILE)
        EarlierSplits(settings, by_id).save(self.data.raw / EARLIER_SPLITS_FILE)

    def _change_settings(self, values: Mapping[str, Any], backup: Backup) -> None:
        for key, value in values.items():
            earlier = getattr(self.dataset, key)
            if earlier != value:
                dotted_key = f"datasets.{self.name}.{key}"
                backup.record.settings[dotted_key] = earlier
                change_settings(self.workspace.root / "params.yaml", {dotted_key: value})

    def _report(self, backup: Backup) -> list[str]:
        if not backup.folder.exists():
            return [*self.notes, NO_CHANGE]
        place = backup.folder.relative_to(self.workspace.root)
        return [*self.notes, f"What was replaced is in {place}; `poet update --undo` puts it back."]


def _summarise(table: Table) -> dict[str, _ProductSummary]:
    return {name: _ProductSummary.of(cells) for name, cells in read_products(table).items()}


def _has_second_description(table: Table) -> bool:
    """Whether a sheet has captions beside its descriptions, as one from `poet caption` may, and no marks."""
    has_marks = "draft" in table.columns and "reviewed" in table.columns
    return "caption" in table.header and table.headers.get("description", "caption") != "caption" and not has_marks
