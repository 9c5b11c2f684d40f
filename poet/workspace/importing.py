"""Copying a user's catalogue and media into a data set's raw folder. The originals are only read."""

import os
import shutil
from collections.abc import Sequence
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
    import_files(catalog.parent, sorted(names), target.parent)
    _copy(catalog, target)


def import_files(folder: Path, names: Sequence[str], raw: Path) -> None:
    for name in tqdm(names, f"copying {raw.name}", unit="file", disable=None, leave=False):
        _copy(folder / name, raw / stored_name(name))


def _copy(source: Path, target: Path) -> None:
    """A source that is missing is left for extraction to report."""
    if os.path.isfile(source) and source.resolve() != target.resolve():  # noqa: PTH113  (Path's raises on long names)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)  # it may be a link into DVC's cache
        shutil.copyfile(source, target)
