"""Makes a model's folder of the name `openai:NAME`, from whatever the workspace has learned so far."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from poet.catalog.items import read_items
from poet.errors import PoetError
from poet.evaluation.records import DatasetInfo
from poet.features.store import INDEX_FILE, FeatureStore
from poet.models.chat import ChatSettings, server_url
from poet.models.config import DETECTOR_FOLDER, EXTRACTOR_FOLDER, LEXICON_FILE, TOKENIZER_FILE, ModelConfig
from poet.models.examples import ExampleIndex
from poet.models.registry import CHAT_PREFIX, ModelSpec
from poet.workspace.layout import DatasetPaths, Workspace


def assemble_chat_model(name: str, workspace: Workspace | None, folder: Path) -> Path:
    """Fill the folder for `openai:NAME[,KEY=VALUE...]`, as training a cell on the first data set would.

    Raises PoetError for a wrong name or setting, and if no server is named.
    """
    base, *assignments = name.split(",")
    if base == CHAT_PREFIX:
        raise PoetError(f"{CHAT_PREFIX} needs the model's name on the server, as in {CHAT_PREFIX}qwen-vl-plus")
    settings = ChatSettings.checked(dict(map(_parse_assignment, assignments)), place="")
    server_url()

    dataset = workspace.settings.matrix.datasets[0] if workspace else ""
    borrowed = _borrow(workspace.data(dataset), folder) if workspace else None
    is_synthetic = bool(borrowed and borrowed.synthetic)
    ModelConfig(ModelSpec(base, base), dataset, is_synthetic, details={"chat": settings.model_dump()}).save(folder)
    return folder


def _parse_assignment(assignment: str) -> tuple[str, Any]:
    key, _, value = assignment.partition("=")
    with suppress(ValueError):
        return key, json.loads(value)
    return key, value


def _borrow(data: DatasetPaths, folder: Path) -> DatasetInfo | None:
    """Copy what the stages have made so far. Returns the data set's description if its products became examples."""
    if not data.lexicon.exists():
        return None
    shutil.copyfile(data.lexicon, folder / LEXICON_FILE)
    if not (data.features / INDEX_FILE).exists():
        return None
    shutil.copyfile(data.tokenizer, folder / TOKENIZER_FILE)
    shutil.copytree(data.extractor, folder / EXTRACTOR_FOLDER, copy_function=shutil.copyfile)
    if data.detector.exists():
        shutil.copytree(data.detector, folder / DETECTOR_FOLDER, copy_function=shutil.copyfile)

    info = DatasetInfo.load(data.about)
    store = FeatureStore(data.features)
    ExampleIndex.fit(store.usable(read_items(data.items, "train")), store, info.language).save(folder)
    return info
