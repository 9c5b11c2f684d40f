"""Copies a user's catalogue, media and traffic into a raw folder, and keeps what that replaces."""

import filecmp
import glob
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from tqdm import tqdm

from poet.catalog.corrections import Cells
from poet.catalog.digests import MANIFEST_FILE, list_objects, read_manifest, write_manifest
from poet.catalog.readers import READERS
from poet.catalog.source import CLIPS_FOLDER, MERGED_FOLDER, SYNTHETIC_MARK, CatalogSource, stored_name
from poet.errors import PoetError
from poet.settings import change_settings
from poet.utils.files import Record, atomic_write, decode_filename, file_digest, write_text
from poet.utils.storage import Location, as_location, is_remote, local_copy, locate, on_s3
from poet.workspace.layout import Workspace

# Changes to a data set's raw folder that keep what they replace, so that `poet update --undo` can put it back.

RECORD_FILE = "update.json"


@dataclass(frozen=True)
class Changed(Record):
    files: list[str] = field(default_factory=list)  # within the raw folder; the backup has those that existed
    settings: dict[str, Any] = field(default_factory=dict)  # their earlier values, by dotted key


@dataclass
class Backup:
    raw: Path
    folder: Path
    changed: Changed = field(default_factory=Changed)

    def keep(self, file: Path) -> None:
        """Call this before the file is made, replaced or removed."""
        name = file.relative_to(self.raw).as_posix()
        self.changed.files.append(name)
        if file.exists():
            copy = self.folder / "files" / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)


def _backups(workspace: Workspace, dataset: str) -> Path:
    return workspace.private / "replaced" / dataset


@contextmanager
def backing_up(workspace: Workspace, dataset: str) -> Iterator[Backup]:
    """Leaves a folder only if something was changed, even by an update that then failed."""
    now = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    backup = Backup(workspace.data(dataset).raw, _backups(workspace, dataset) / now)
    try:
        yield backup
    finally:
        if backup.changed != Changed():
            backup.changed.save(backup.folder / RECORD_FILE)


def undo_update(workspace: Workspace, dataset: str) -> Path:
    """Takes back the last update that is not undone yet. Gives the folder that keeps what this in turn replaces."""
    if not (records := sorted(_backups(workspace, dataset).glob(f"*/{RECORD_FILE}"))):
        raise PoetError(f"{dataset} has no update to undo")
    folder = records[-1].parent
    changed = Changed.load(records[-1])
    undone = Backup(workspace.data(dataset).raw, folder / "undone")
    for name in changed.files:
        file = undone.raw / name
        undone.keep(file)
        file.unlink(missing_ok=True)
        if (earlier := folder / "files" / name).exists():
            shutil.copy2(earlier, file)
    if changed.settings:
        change_settings(workspace.root / "params.yaml", changed.settings)
    records[-1].unlink()
    return undone.folder / "files"


# Bringing a user's catalogue, media and traffic into a data set's raw folder. The originals are only read.

IMPORTED_FILE = ".imported"  # the digest of the catalogue as it came in, by which later edits show


def import_catalog(source: CatalogSource, target: Path, backup: Backup | None = None) -> None:
    import_media(source, target.parent, backup)
    _copy(source.file, target, backup)
    mark = target.parent / IMPORTED_FILE
    if not mark.exists() or was_edited(target):
        if backup:
            backup.keep(mark)
        write_text(mark, file_digest(target))


def was_edited(catalog: Path) -> bool:
    mark = catalog.parent / IMPORTED_FILE
    return mark.exists() and catalog.exists() and mark.read_text() != file_digest(catalog)


def import_media(source: CatalogSource, raw: Path, backup: Backup | None = None, is_whole: bool = True) -> None:
    """Rows that the filter drops keep their media too, since its thresholds may change. Media on S3 stays there."""
    finder = source.find_media
    names = source.references()

    def place(name: str) -> str:
        if finder.clips:
            return f"{CLIPS_FOLDER}/{decode_filename(str(Path(name).relative_to(finder.clips)))}"
        return stored_name(name)

    files = {place(name): finder.locate(name) for name in sorted(names) if not is_remote(name)}
    import_files(files | {SYNTHETIC_MARK: locate(finder.folder, SYNTHETIC_MARK)}, raw, backup)
    if finder.clips:  # a clip that changed its suffix or folder would otherwise match its row twice
        stems = {Path(name).stem.casefold() for name in files}
        for file in (raw / CLIPS_FOLDER).rglob("*"):
            if file.is_file() and file.relative_to(raw).as_posix() not in files and file.stem.casefold() in stems:
                if backup:
                    backup.keep(file)
                file.unlink()
    _pin_objects(filter(is_remote, names), raw, backup, is_whole)


def import_merged_media(
    rows: Mapping[str, Cells], source: CatalogSource, raw: Path, backup: Backup
) -> dict[str, Cells]:
    """The rows, with their new files stored by content: under its own name, one might replace another product's."""
    finder = source.find_media
    imported = dict(rows)
    remote: list[str] = []

    def stored(name: str) -> str:
        file, there = finder.locate(name), raw / stored_name(name)
        if isinstance(file, str):
            remote.append(file)
            return name
        if not file.is_file() or (there.is_file() and filecmp.cmp(file, there)):
            return name
        place = f"{MERGED_FOLDER}/{file_digest(file)}/{file.name}"
        _copy(file, raw / place, backup)
        return place

    for product, cells in rows.items():
        if "media" in cells and (places := list(map(stored, names := finder(cells)))) != names:
            imported[product] = cells | {"media": "|".join(places)}
    _pin_objects(remote, raw, backup, is_whole=False)
    return imported


def _pin_objects(addresses: Iterable[str], raw: Path, backup: Backup | None, is_whole: bool) -> None:
    pinned = list(read_manifest(raw))
    others = [] if is_whole else [entry["uri"] for entry in pinned]
    if (objects := list(list_objects([*others, *addresses]))) != pinned:
        if backup:
            backup.keep(raw / MANIFEST_FILE)
        write_manifest(raw, objects)


def traffic_exports(pattern: str) -> dict[str, Location]:
    """By their names in the traffic folder, which keep any folder that the pattern matches."""
    fixed = PurePosixPath(re.split(r"[*?\[]", pattern)[0] + "x").parent
    if is_remote(pattern):
        found: Iterable[str] = (f"s3://{name}" for name in on_s3(lambda s3: s3.glob(pattern), pattern))
    else:
        found = glob.glob(pattern, recursive=True)  # noqa: PTH207  (Path.glob takes no absolute pattern)
    files = {
        str(PurePosixPath(name).relative_to(fixed)): as_location(name)
        for name in found
        if Path(name).suffix.lower() in READERS
    }
    if not files:
        raise PoetError(f"no traffic export matches {pattern}")
    return files


def import_files(files: Mapping[str, Location], folder: Path, backup: Backup | None = None) -> None:
    """A source that is missing is left for extraction to report."""
    for name, location in tqdm(files.items(), f"copying into {folder.name}", unit="file", disable=None, leave=False):
        try:
            with local_copy(location) as file:
                _copy(file, folder / name, backup)
        except FileNotFoundError:
            continue


def _copy(source: Path, target: Path, backup: Backup | None) -> None:
    # Path.is_file raises on a name that is too long.
    if os.path.isfile(source) and not (target.is_file() and filecmp.cmp(source, target)):  # noqa: PTH113
        if backup:
            backup.keep(target)
        with atomic_write(target) as scratch:  # which also leaves alone what a link into DVC's cache points to
            shutil.copyfile(source, scratch)
            os.utime(scratch, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
