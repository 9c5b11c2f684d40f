"""Copying a user's catalogue and media into a data set's raw folder. The originals are only read."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tqdm import tqdm

from poet.catalog.media import SYNTHETIC_MARK, media_references, stored_name
from poet.catalog.table import Table
from poet.errors import PoetError


def import_catalog(catalog: Path, table: Table, target: Path) -> None:
    """Rows that the filter drops keep their media too, since its thresholds may change."""
    names = {SYNTHETIC_MARK}
    for _, row in table.rows:
        with suppress(PoetError):  # curating reports the row
            names.update(media_references(row.get("media", "")))
    media = [(catalog.parent / name, target.parent / stored_name(name)) for name in sorted(names)]
    copy_files([*media, (catalog, target)], target.parent.name)


def copy_files(pairs: Iterable[tuple[Path, Path]], title: str) -> None:
    """A source that is missing is left for extraction to report."""
    for source, target in tqdm(list(pairs), f"copying {title}", unit="file", disable=None, leave=False):
        if source.is_file() and source.resolve() != target.resolve():
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)  # it may be a link into DVC's cache
            shutil.copyfile(source, target)
