"""Copies a user's catalogue, media and traffic into a data set's raw folder. The originals are only read.

An update keeps what it replaces in a `Backup`, so that `poet update --undo` can put it back.
"""

import filecmp
import glob
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any

from poet.catalog.corrections import ProductCells
from poet.catalog.digests import MANIFEST_FILE, list_objects, read_manifest, write_manifest
from poet.catalog.links import LINKED_FOLDER, LINKS_FILE, LocalCopy, is_link, read_copies, write_copies
from poet.catalog.media_finder import MERGED_FOLDER, list_clips
from poet.catalog.readers import READERS
from poet.catalog.source import CLIPS_FOLDER, SYNTHETIC_MARKER_FILE, CatalogSource, stored_name
from poet.errors import PoetError
from poet.settings import change_settings
from poet.utils.files import Record, atomic_write, decode_filename, file_digest, write_text
from poet.utils.progress import progress
from poet.utils.storage import Location, as_location, call_s3, is_remote, local_copy, locate
from poet.workspace.layout import Workspace

IMPORTED_FILE = ".imported"  # the digest of the catalogue as it came in, by which later edits show
RECORD_FILE = "update.json"
BACKUP_FILES_FOLDER = "files"


@dataclass(frozen=True)
class UpdateRecord(Record):
    """What one update changed."""

    files: list[str] = field(default_factory=list)  # within the raw folder; the backup has those that existed
    settings: dict[str, Any] = field(default_factory=dict)  # their earlier values, by dotted key


@dataclass
class Backup:
    """A folder with the files of a raw folder that one update replaced."""

    raw: Path
    folder: Path
    record: UpdateRecord = field(default_factory=UpdateRecord)

    def keep(self, file: Path) -> None:
        """Record a file that is about to be made, replaced or removed, and copy it if it exists."""
        name = file.relative_to(self.raw).as_posix()
        self.record.files.append(name)
        if file.exists():
            copy = self.folder / BACKUP_FILES_FOLDER / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(file, copy)


@contextmanager
def backing_up(workspace: Workspace, dataset: str) -> Iterator[Backup]:
    """Yield a new backup. It leaves a folder only if something was changed, even by an update that then failed."""
    now = datetime.now(UTC).strftime("%Y%m%d-%H%M%S-%f")
    backup = Backup(workspace.data(dataset).raw, _backups_folder(workspace, dataset) / now)
    try:
        yield backup
    finally:
        if backup.record.files or backup.record.settings:
            backup.record.save(backup.folder / RECORD_FILE)


def undo_update(workspace: Workspace, dataset: str) -> Path:
    """Take back the last update that is not undone yet, and return the folder that keeps that update's files.

    Raises PoetError if there is none.
    """
    record_file = max(_backups_folder(workspace, dataset).glob(f"*/{RECORD_FILE}"), default=None)
    if record_file is None:
        raise PoetError(f"{dataset} has no update to undo")
    record = UpdateRecord.load(record_file)
    undone = Backup(workspace.data(dataset).raw, record_file.parent / "undone")
    for name in record.files:
        file = undone.raw / name
        undone.keep(file)
        file.unlink(missing_ok=True)
        earlier = record_file.parent / BACKUP_FILES_FOLDER / name
        if earlier.exists():
            shutil.copy2(earlier, file)
    if record.settings:
        change_settings(workspace.root / "params.yaml", record.settings)
    record_file.unlink()
    return undone.folder / BACKUP_FILES_FOLDER


def import_catalog(source: CatalogSource, target: Path, backup: Backup | None = None) -> None:
    """Copy a catalogue to `target`, and its media into the folder around that."""
    import_media(source, target.parent, backup)
    _copy_if_changed(source.file, target, backup)
    mark = target.parent / IMPORTED_FILE
    if not mark.exists() or was_edited(target):
        if backup:
            backup.keep(mark)
        write_text(mark, file_digest(target))


def was_edited(catalog: Path) -> bool:
    """Whether the workspace's copy of a catalogue has changed since it was imported."""
    mark = catalog.parent / IMPORTED_FILE
    return mark.exists() and catalog.exists() and mark.read_text() != file_digest(catalog)


def import_media(source: CatalogSource, raw: Path, backup: Backup | None = None, is_whole: bool = True) -> None:
    """Copy the local and linked media that a catalogue names, and record the versions of those on S3, which stay.

    Rows that the filter drops keep their media too, since its thresholds may change. `is_whole` is False for a sheet
    of corrections, which leaves the other rows' objects and links on record.
    """
    finder = source.find_media
    copies = finder.copies or {}
    linked_files = {copy.file for copy in copies.values()}
    names = {name for name in source.references() - linked_files if not is_link(name)}

    def name_in_raw(name: str) -> str:
        if finder.clips:
            return f"{CLIPS_FOLDER}/{decode_filename(str(Path(name).relative_to(finder.clips)))}"
        return stored_name(name)

    files = {name_in_raw(name): finder.locate(name) for name in sorted(names) if not is_remote(name)}
    import_files(files | {SYNTHETIC_MARKER_FILE: locate(finder.folder, SYNTHETIC_MARKER_FILE)}, raw, backup)
    if finder.clips:
        _remove_superseded_clips(files, finder.clips, raw, backup)
        _keep_folder(raw / CLIPS_FOLDER, backup)
    _import_copies(copies, raw, backup, is_whole)
    _pin_objects(filter(is_remote, names), raw, backup, is_whole)


def import_merged_media(
    rows: Mapping[str, ProductCells], source: CatalogSource, raw: Path, backup: Backup
) -> dict[str, ProductCells]:
    """Copy the new media of a sheet of corrections, and return its rows with the names that the copies got.

    A file is stored by its content, since under its own name it might replace another product's.
    """
    finder = replace(source.find_media, copies=None)  # so that a link keeps its name
    remote: list[str] = []

    def store(name: str) -> str:
        if is_link(name):
            return name
        file = finder.locate(name)
        if isinstance(file, str):
            remote.append(file)
            return name
        if not file.is_file() or _is_copy(raw / stored_name(name), file):
            return name
        name_in_raw = f"{MERGED_FOLDER}/{file_digest(file)}/{file.name}"
        _copy_if_changed(file, raw / name_in_raw, backup)
        return name_in_raw

    imported = dict(rows)
    for product, cells in rows.items():
        if "media" not in cells:
            continue
        names = finder(cells)
        stored = [store(name) for name in names]
        if stored != names:
            imported[product] = cells | {"media": "|".join(stored)}
    _import_copies(source.find_media.copies or {}, raw, backup, is_whole=False)
    _pin_objects(remote, raw, backup, is_whole=False)
    return imported


def imported_copies(raw: Path) -> dict[str, LocalCopy]:
    """Return the copies of links that a raw folder holds, with absolute paths."""
    copies = {link: copy.moved_to(raw / LINKED_FOLDER) for link, copy in read_copies(raw).items()}
    return {link: copy for link, copy in copies.items() if Path(copy.file).is_file()}


def traffic_exports(pattern: str) -> dict[str, Location]:
    """Return the exports that a glob matches, by their names in the traffic folder. Raises PoetError if none does.

    A name keeps any folder that a wildcard matches.
    """
    before_wildcard = re.split(r"[*?\[]", pattern)[0]
    fixed_folder = PurePosixPath(f"{before_wildcard}x").parent  # the x stands for a name, after a closing slash
    if is_remote(pattern):
        found: Iterable[str] = (f"s3://{name}" for name in call_s3(lambda s3: s3.glob(pattern), pattern))
    else:
        found = glob.glob(pattern, recursive=True)  # noqa: PTH207  (Path.glob takes no absolute pattern)
    files = {
        str(PurePosixPath(name).relative_to(fixed_folder)): as_location(name)
        for name in found
        if Path(name).suffix.lower() in READERS
    }
    if not files:
        raise PoetError(f"no traffic export matches {pattern}")
    return files


def import_files(files: Mapping[str, Location], folder: Path, backup: Backup | None = None) -> None:
    """Copy files into a folder, under their keys as names. One that is missing is left for extraction to report."""
    for name, location in progress(f"copying into {folder.name}", "file", len(files), files.items()):
        try:
            with local_copy(location) as file:
                _copy_if_changed(file, folder / name, backup)
        except FileNotFoundError:
            continue


def _backups_folder(workspace: Workspace, dataset: str) -> Path:
    return workspace.private / "replaced" / dataset


def _remove_superseded_clips(imported: Collection[str], clips: Path, raw: Path, backup: Backup | None) -> None:
    """Remove the earlier file of a clip that changed its suffix or folder in `clips`, or both would match its row."""
    stems = {Path(name).stem.casefold() for name in imported}
    current = {f"{CLIPS_FOLDER}/{decode_filename(name)}" for name in list_clips(clips)}
    for file in (raw / CLIPS_FOLDER).rglob("*"):
        if file.is_file() and file.relative_to(raw).as_posix() not in current and file.stem.casefold() in stems:
            if backup:
                backup.keep(file)
            file.unlink()


def _keep_folder(folder: Path, backup: Backup | None) -> None:
    """Put a hidden file in a folder that nothing was copied to, since DVC keeps no empty one."""
    if not any(folder.glob("*")):
        if backup:
            backup.keep(folder / ".keep")
        write_text(folder / ".keep", "")


def _import_copies(copies: Mapping[str, LocalCopy], raw: Path, backup: Backup | None, is_whole: bool) -> None:
    """Copy the links' files, and record them. A changed file has a new name, so it replaces none."""
    stored = {link: copy.moved_to(LINKED_FOLDER) for link, copy in copies.items()}
    new = {stored[link].file: Path(copy.file) for link, copy in copies.items()}
    import_files({name: file for name, file in new.items() if not (raw / name).exists()}, raw, backup)

    recorded = read_copies(raw)
    wanted = stored if is_whole else recorded | stored
    if wanted != recorded:
        if backup:
            backup.keep(raw / LINKS_FILE)
        write_copies(raw, wanted)


def _pin_objects(addresses: Iterable[str], raw: Path, backup: Backup | None, is_whole: bool) -> None:
    pinned = list(read_manifest(raw))
    others = [] if is_whole else [entry["uri"] for entry in pinned]
    objects = list(list_objects([*others, *addresses]))
    if objects != pinned:
        if backup:
            backup.keep(raw / MANIFEST_FILE)
        write_manifest(raw, objects)


def _is_copy(target: Path, source: Path) -> bool:
    return target.is_file() and filecmp.cmp(source, target)


def _copy_if_changed(source: Path, target: Path, backup: Backup | None) -> None:
    exists = os.path.isfile(source)  # noqa: PTH113  (Path.is_file raises on a name that is too long)
    if not exists or _is_copy(target, source):
        return
    if backup:
        backup.keep(target)
    with atomic_write(target) as scratch:  # which also leaves alone what a link into DVC's cache points to
        shutil.copyfile(source, scratch)
        status = source.stat()
        os.utime(scratch, ns=(status.st_atime_ns, status.st_mtime_ns))
