"""Train one cell of the matrix, with its curves going to MLflow as they come."""

import shutil
from contextlib import closing
from pathlib import Path
from typing import Any

from poet.captioner import Card, save_model
from poet.catalog.items import load_items
from poet.cluster import cluster_address
from poet.features.store import FeatureStore
from poet.files import digest, file_digest, write_json
from poet.hardware import best_device
from poet.settings import Search, Settings
from poet.text.codec import Codec
from poet.tracking.runs import live_run
from poet.training.checkpoint import Checkpoint, FolderCheckpoints
from poet.training.events import EpochDone, Event, Listener, ProgressBar
from poet.training.job import Job, sizes_for
from poet.training.loop import selection_metric
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import About, Training


def run(workspace: Workspace, cell: Cell) -> None:
    settings, data, outputs = workspace.settings, workspace.data(cell.dataset), workspace.outputs(cell)
    recipe, about = workspace.recipe(cell.model).completed(), About.load(data.about)
    items, store, codec = load_items(data.items), FeatureStore(data.features), Codec.load(data.codec)
    train, val = store.split(items, "train"), store.split(items, "val")
    if not (learns := recipe.model_class().learns):
        codec = codec.with_every_word(
            [d for item in train for d in item.descriptions], [item.aspects for item in train]
        )
    sizes = sizes_for(train, store, codec, settings.model)
    job = Job(recipe, sizes, codec, settings.train, cell.seed, data.items, data.features)

    inputs = (
        workspace.fingerprint(f"train/{cell.model}"),
        data.items,
        data.about,
        data.codec,
        data.features / "index.json",
    )
    identity = digest(
        str(cell),
        vars(sizes),
        settings.train.model_dump(),
        ExtractorSpec.load(data.extractor).identity,
        [file_digest(path) for path in inputs],
    )
    params, selected_on = _params(settings, cell, job), selection_metric(len(val)) if learns else "nothing"
    if selected_on == "val/loss":
        print(f"{cell}: {len(val)} validation items are too few for CIDEr, so the epoch is selected on loss")
    checkpoints = workspace.private / "checkpoints" / identity
    title = f"{cell} (synthetic data)" if about.synthetic else str(cell)
    with live_run(workspace, cell, identity, params) as log_epoch, closing(ProgressBar(title)) as bar:

        def listen(event: Event) -> None:
            bar.show(event)
            if isinstance(event, EpochDone):
                log_epoch(event.epoch, event.metrics)

        result = _fit(job, checkpoints, listen, settings)

    card = Card(recipe, sizes, cell.dataset, about.synthetic, Search())
    save_model(outputs.model, card, result.best_weights, codec, data.extractor)
    write_json(outputs.trained_on, sorted({mark for item in train for mark in item.marks()}))
    parameters = sum(parameter.numel() for parameter in recipe.build(sizes).parameters())
    Training(identity, params, selected_on, result.best_epoch, result.history, parameters).save(outputs.training)
    shutil.rmtree(checkpoints, ignore_errors=True)
    print(f"{title}:", f"kept epoch {result.best_epoch} of {len(result.history)}" if learns else "memorised")


def _fit(job: Job, checkpoints: Path, listener: Listener, settings: Settings) -> Checkpoint:
    if not job.recipe.model_class().learns or (job.settings.workers == 1 and not cluster_address()):
        return job.run(best_device(), FolderCheckpoints(checkpoints), listener)
    from poet.cluster.training import train_on_cluster

    return train_on_cluster(job, checkpoints, listener, settings.cluster)


def _params(settings: Settings, cell: Cell, job: Job) -> dict[str, Any]:
    sections = settings.model_dump(include={"filter", "split", "text", "vision", "parts", "model", "train"})
    sections["model"] |= job.recipe.options | {"base": job.recipe.base}
    flat = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return vars(cell) | flat
