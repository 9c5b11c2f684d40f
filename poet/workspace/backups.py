"""Changes to a data set's raw folder that keep what they replace, so that `poet update --undo` can put it back."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from poet.errors import PoetError
from poet.files import Record
from poet.settings import change_settings
from poet.workspace.layout import Workspace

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
