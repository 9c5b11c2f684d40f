"""Bringing a user's catalogue, media and traffic into a data set's raw folder. The originals are only read."""

import filecmp
import glob
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from tqdm import tqdm

from poet.catalog.digests import MANIFEST_FILE, list_objects, write_manifest
from poet.catalog.exports import TRAFFIC_FOLDER
from poet.catalog.formats import READERS
from poet.catalog.media import CLIPS_FOLDER, SYNTHETIC_MARK, stored_name
from poet.catalog.source import Source, open_source
from poet.errors import PoetError
from poet.files import file_digest, readable, replacing, write_text
from poet.settings import Dataset, change_settings
from poet.storage import Location, absolute, as_location, is_remote, local_copy, locate, on_s3
from poet.workspace.layout import Workspace

IMPORTED_FILE = ".imported"  # the digest of the catalogue as it came in, by which later edits show


def import_catalog(source: Source, target: Path) -> None:
    """Rows that the filter drops keep their media too, since its thresholds may change. Media on S3 stays there."""
    raw, finder, names = target.parent, source.find_media, source.references()

    def place(name: str) -> str:
        return (
            f"{CLIPS_FOLDER}/{readable(str(Path(name).relative_to(finder.clips)))}"
            if finder.clips
            else stored_name(name)
        )

    files = {place(name): finder.locate(name) for name in sorted(names) if not is_remote(name)}
    import_files(files | {SYNTHETIC_MARK: locate(finder.folder, SYNTHETIC_MARK)}, raw)
    if finder.clips:  # a clip that changed its suffix or folder would otherwise match its row twice
        stems = {Path(name).stem.casefold() for name in files}
        for file in (raw / CLIPS_FOLDER).rglob("*"):
            if file.is_file() and file.relative_to(raw).as_posix() not in files and file.stem.casefold() in stems:
                file.unlink()
    if (remote := list(filter(is_remote, names))) or (raw / MANIFEST_FILE).exists():
        write_manifest(raw, list_objects(remote))
    _copy(source.file, target)
    write_text(raw / IMPORTED_FILE, file_digest(target))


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


def import_files(files: Mapping[str, Location], folder: Path) -> None:
    """A source that is missing is left for extraction to report."""
    for name, location in tqdm(files.items(), f"copying into {folder.name}", unit="file", disable=None, leave=False):
        try:
            with local_copy(location) as file:
                _copy(file, folder / name)
        except FileNotFoundError:
            continue


def _copy(source: Path, target: Path) -> None:
    # Path.is_file raises on a name that is too long.
    if os.path.isfile(source) and not (target.is_file() and filecmp.cmp(source, target)):  # noqa: PTH113
        with replacing(target) as scratch:  # which also leaves alone what a link into DVC's cache points to
            shutil.copyfile(source, scratch)
            os.utime(scratch, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))


def update_dataset(workspace: Workspace, name: str, catalog: str | None = None) -> str:
    """Take in today's catalogue, media and traffic. Gives a note on clips that match no row."""
    dataset, raw, note = workspace.settings.datasets[name], workspace.data(name).raw, ""
    if name in workspace.settings.rendered or dataset.release:
        raise PoetError(f"{name} is no imported catalogue; start from your catalogue with `poet init DIR --catalog`")
    exports = traffic_exports(dataset.traffic.source) if dataset.traffic and dataset.traffic.source else {}
    if origin := (catalog and absolute(catalog)) or dataset.source:
        _require_same_kind(origin, name, dataset)
        mark, copy = raw / IMPORTED_FILE, raw / dataset.catalog
        if not catalog and mark.exists() and copy.exists() and mark.read_text() != file_digest(copy):
            raise PoetError(f"data/raw/{name}/{dataset.catalog} was edited; to replace it, run: poet update {origin}")
        with open_source(as_location(origin), dataset) as source:
            import_catalog(source, raw / dataset.catalog)
            note = source.unmatched_note()
        if origin != dataset.source:  # or the next refresh would bring back the older export
            change_settings(workspace.root / "params.yaml", {f"datasets.{name}.source": origin})
    elif not exports:
        raise PoetError(f"name the catalogue, or set datasets.{name}.source in params.yaml")
    import_files(exports, raw / TRAFFIC_FOLDER)
    return note


def _require_same_kind(origin: str, name: str, dataset: Dataset) -> None:
    if Path(origin).suffix.lower() != Path(dataset.catalog).suffix.lower():
        raise PoetError(f"datasets.{name}.catalog is {dataset.catalog}; export in that format, or change the setting")
