"""Train one cell of the matrix, with its curves going to MLflow as they come."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from poet.card import LEXICON_FILE
from poet.catalog.items import Item, read_items
from poet.cluster import cluster_address
from poet.errors import PoetError
from poet.features.store import FeatureStore
from poet.files import digest, file_digest, write_json
from poet.hardware import best_device
from poet.parcels import Parcel
from poet.saving import Card, save_model
from poet.settings import Search, Settings
from poet.text.codec import Codec
from poet.tracking.runs import live_run
from poet.training.checkpoint import Checkpoint, Checkpoints
from poet.training.courses import plan_courses
from poet.training.events import EpochDone, Event, Listener, ProgressBar
from poet.training.job import Job, sizes_for
from poet.training.validation import selection_metric
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import About, Training


def run(workspace: Workspace, cell: Cell) -> None:
    settings, data, outputs = workspace.settings, workspace.data(cell.dataset), workspace.outputs(cell)
    recipe, about = workspace.recipe(cell.model).completed(), About.load(data.about)
    store, codec, self_critical = (
        FeatureStore(data.features),
        Codec.load(data.codec),
        settings.models[cell.model].self_critical,
    )

    def items(split: str) -> Iterator[Item]:
        return store.usable(read_items(data.items, split))

    if not (learns := recipe.model_class().learns):
        if self_critical:
            raise PoetError(f"models.{cell.model}.self_critical: this model has nothing to train")
        codec = codec.with_every_word(
            [text for item in items("train") for text in item.descriptions], [item.aspects for item in items("train")]
        )
    sizes = sizes_for(items("train"), store, codec, settings.model)
    job = Job(recipe, sizes, codec, settings.train, cell.seed, Parcel(data.items), Parcel(data.features), self_critical)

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
        self_critical,
        settings.train.model_dump(),
        ExtractorSpec.load(data.extractor).identity,
        [file_digest(path) for path in inputs],
    )
    model, params, selected_on = recipe.build(sizes), _params(settings, cell, job), "nothing"
    if learns:
        held_out, courses = sum(1 for _ in items("val")), plan_courses(model, settings.train, self_critical)
        if (selected_on := selection_metric(held_out, courses[-1].is_rewarded)) != "val/CIDEr":
            print(f"{cell}: {held_out} validation items are too few for CIDEr, so selection is on {selected_on[4:]}")
    checkpoints = Checkpoints(workspace.checkpoints / identity)
    title = f"{cell} (synthetic data)" if about.synthetic else str(cell)
    with live_run(workspace, cell, identity, params) as log_epoch, closing(ProgressBar(title)) as bar:

        def listen(event: Event) -> None:
            bar.show(event)
            if isinstance(event, EpochDone):
                log_epoch(event.epoch, event.metrics)

        result = _fit(job, checkpoints, listen, settings)

    workspace.remember_running(recipe)
    card = Card(recipe, sizes, cell.dataset, about.synthetic, Search(), result.temperature)
    save_model(outputs.model, card, result.best_weights, codec, data.extractor)
    shutil.copyfile(data.lexicon, outputs.model / LEXICON_FILE)
    write_json(outputs.trained_on, sorted({mark for item in items("train") for mark in item.marks()}))
    parameters = sum(parameter.numel() for parameter in model.parameters())
    Training(identity, params, selected_on, result.best_epoch, result.history, parameters).save(outputs.training)
    checkpoints.folder.remove()
    print(f"{title}:", f"kept epoch {result.best_epoch} of {len(result.history)}" if learns else "memorised")


def _fit(job: Job, checkpoints: Checkpoints, listener: Listener, settings: Settings) -> Checkpoint:
    if not job.recipe.model_class().learns or (job.settings.workers == 1 and not cluster_address()):
        return job.run(best_device(), checkpoints, listener)
    from poet.cluster.training import train_on_cluster

    return train_on_cluster(job, checkpoints, listener, settings.cluster)


def _params(settings: Settings, cell: Cell, job: Job) -> dict[str, Any]:
    sections = settings.model_dump(include={"filter", "split", "text", "vision", "parts", "model", "train"})
    sections["model"] |= job.recipe.options | {"base": job.recipe.base, "self_critical": job.self_critical}
    flat = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    return vars(cell) | flat
