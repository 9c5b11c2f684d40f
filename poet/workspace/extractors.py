"""Extractors that a data set takes over and does not fit: the start model's, or another column's."""

import shutil
from dataclasses import replace
from pathlib import Path

from poet.errors import PoetError
from poet.models.config import EXTRACTOR_FOLDER
from poet.utils.files import digest, file_digest
from poet.vision.spec import SPEC_FILE
from poet.workspace.layout import Workspace
from poet.workspace.start_model import StartModel

FREE_SETTINGS = {"frames", "distinct_frames"}  # a frame's features do not depend on which others are read


def copy_known_extractor(workspace: Workspace, dataset: str) -> str:
    """Give a data set the extractor that it must use. Return whose that is, or "" if it has to fit its own.

    Raises PoetError if params.yaml asks for other features than the start model reads.
    """
    target = workspace.data(dataset).extractor
    start = StartModel(workspace.start_model) if workspace.start_model else None
    if start and start.extractor.backbone:
        _require_same_features(workspace, start)
        _copy(start.folder / EXTRACTOR_FOLDER, target)
        replace(start.extractor, **workspace.settings.vision.model_dump(include=FREE_SETTINGS)).save(target)
        return str(start)
    shared = _shared_folder(workspace, dataset)
    if shared and (shared / SPEC_FILE).exists():
        _copy(shared, target)
        return "the catalogue's other columns"
    return ""


def share_extractor(workspace: Workspace, dataset: str) -> None:
    """Keep a newly fitted extractor for the catalogue's other columns, whose stages DVC may run in any order."""
    if shared := _shared_folder(workspace, dataset):
        _copy(workspace.data(dataset).extractor, shared.with_suffix(".partial"))
        shared.with_suffix(".partial").rename(shared)


def _shared_folder(workspace: Workspace, dataset: str) -> Path | None:
    """Return a folder that is named after all that the `parts` stage depends on, if other columns share it."""
    first, *further = workspace.settings.datasets_sharing(dataset)
    if not further:
        return None
    inputs = (workspace.fingerprint("parts"), workspace.data(dataset).part_media)
    return workspace.private / "extractors" / digest(first, *map(file_digest, inputs))


def _require_same_features(workspace: Workspace, start: StartModel) -> None:
    for section, values in start.feature_settings().items():
        for key, needed in values.items():
            if key not in FREE_SETTINGS and getattr(getattr(workspace.settings, section), key) != needed:
                raise PoetError(
                    f"training starts from {start}, which needs {section}.{key}: {needed}; "
                    "set that in params.yaml, or remove start_from"
                )


def _copy(source: Path, target: Path) -> None:
    shutil.copytree(source, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
