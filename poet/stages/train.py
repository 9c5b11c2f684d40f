"""Train one cell of the matrix, with its curves going to MLflow as they come."""

import shutil
from contextlib import closing
from typing import Any

from poet.catalog.items import read_items
from poet.cluster import cluster_address
from poet.evaluation.records import Cell, DatasetInfo, TrainingRecord
from poet.models.config import DETECTOR_FOLDER, EXTRACTOR_FOLDER, LEXICON_FILE
from poet.settings import Settings
from poet.text.tokenizer import Tokenizer
from poet.tracking.runs import live_run
from poet.training.checkpoint import CheckpointStore
from poet.training.events import EpochDone, Event, Listener, ProgressBar
from poet.training.job import ModelTrainer, TrainingJob, TrainingResult
from poet.utils.devices import select_device
from poet.utils.files import digest, file_digest, write_json
from poet.utils.storage import StagedPath
from poet.vision.spec import ExtractorSpec
from poet.workspace.fingerprints import model_fingerprint
from poet.workspace.layout import Workspace
from poet.workspace.start_model import StartModel


def run(workspace: Workspace, cell: Cell) -> None:
    job = make_job(workspace, cell)
    trainer = job.make_trainer()
    start = StartModel(job.start_from.path) if job.start_from else None
    for remark in [*trainer.check(), *(_start_remarks(start, trainer) if start else [])]:
        print(f"{cell}: {remark}")

    identity = training_identity(workspace, cell)
    params = logged_params(workspace.settings, cell, job)
    checkpoints = CheckpointStore(workspace.checkpoints / identity)
    is_synthetic = DatasetInfo.load(workspace.data(cell.dataset).about).synthetic
    title = f"{cell} (synthetic data)" if is_synthetic else str(cell)
    with live_run(workspace, cell, identity, params) as log_epoch, closing(ProgressBar(title)) as bar:

        def listen(event: Event) -> None:
            bar.show(event)
            if isinstance(event, EpochDone):
                log_epoch(event.epoch, event.metrics)

        result = _fit(trainer, checkpoints, listen, workspace.settings)

    workspace.record_trusted_source(job.spec)
    _save_model(workspace, cell, trainer, result, is_synthetic)
    record = TrainingRecord(
        identity, params, result.selected_on, result.best_epoch, result.history, result.parameters, trainer.kind
    )
    record.save(workspace.outputs(cell).training)
    checkpoints.folder.remove()
    outcome = f"kept epoch {result.best_epoch} of {len(result.history)}" if result.history else "fitted in one pass"
    print(f"{title}: {outcome}")


def make_job(workspace: Workspace, cell: Cell) -> TrainingJob:
    settings = workspace.settings
    data = workspace.data(cell.dataset)
    spec = workspace.spec(cell.model).completed()
    return TrainingJob(
        spec=spec,
        tokenizer=Tokenizer.load(data.tokenizer),
        items=StagedPath(data.items),
        features=StagedPath(data.features),
        settings=settings.train_for(cell.model, spec.train_defaults()),
        model_settings=settings.model_for(cell.model),
        seed=cell.seed,
        self_critical=settings.models[cell.model].self_critical,
        start_from=StagedPath(workspace.start_model) if workspace.start_model else None,
        media_folder=data.raw,
    )


def _start_remarks(start: StartModel, trainer: ModelTrainer) -> list[str]:
    """Say whether the cell starts from this model, and what that model has seen. Raises PoetError if it cannot."""
    start.require_language(trainer.job.tokenizer.language)
    if not trainer.uses_start_model():
        return [f"trains from scratch, as its network differs from that of {start}"]
    return [f"starts from the weights of {start}", *start.overlap_notes(read_items(trainer.job.items.path))]


def _trained_on(trainer: ModelTrainer) -> list[str]:
    """Return the hashes of the products that the weights have seen, here or in the model that they started from."""
    job = trainer.job
    marks = {mark for item in trainer.items("train") for mark in item.identity_hashes()}
    if job.start_from and trainer.uses_start_model():
        marks |= StartModel(job.start_from.path).inherited_marks(read_items(job.items.path))
    return sorted(marks)


def _fit(trainer: ModelTrainer, checkpoints: CheckpointStore, listener: Listener, settings: Settings) -> TrainingResult:
    wants_ray = trainer.job.settings.workers != 1 or cluster_address()
    if not (trainer.is_distributed and wants_ray):
        return trainer.fit(select_device(), checkpoints, listener)

    from poet.cluster.training import train_on_cluster

    return train_on_cluster(trainer.job, checkpoints, listener, settings.cluster)


def _save_model(
    workspace: Workspace, cell: Cell, trainer: ModelTrainer, result: TrainingResult, is_synthetic: bool
) -> None:
    data = workspace.data(cell.dataset)
    outputs = workspace.outputs(cell)
    folder = outputs.model
    shutil.copytree(data.extractor, folder / EXTRACTOR_FOLDER, copy_function=shutil.copyfile, dirs_exist_ok=True)
    if data.detector.exists():
        shutil.copytree(data.detector, folder / DETECTOR_FOLDER, copy_function=shutil.copyfile, dirs_exist_ok=True)
    else:
        print(f"{cell}: dvc.yaml has no `details` stage, so every caption will need review; run `poet upgrade`")
    # This copy lets the folder caption by itself. Scoring and registering read the data set's own lexicon,
    # so the stage does not depend on it, and a change to the guard trains nothing again.
    shutil.copyfile(data.lexicon, folder / LEXICON_FILE)
    write_json(outputs.trained_on, _trained_on(trainer))
    has_drafts = "train" in DatasetInfo.load(data.about).drafts
    trainer.complete_folder(result, folder, cell.dataset, is_synthetic, learned_from_drafts=has_drafts)


def training_identity(workspace: Workspace, cell: Cell) -> str:
    """Return a hash of all that decides the weights. It names the cell's checkpoints and finds its MLflow run."""
    data = workspace.data(cell.dataset)
    inputs = [data.items, data.about, data.tokenizer, data.features / "index.json"]
    return digest(
        str(cell),
        model_fingerprint(workspace, cell.model),
        ExtractorSpec.load(data.extractor).identity,
        [file_digest(path) for path in inputs],
    )


def logged_params(settings: Settings, cell: Cell, job: TrainingJob) -> dict[str, Any]:
    """Return the cell's settings by dotted key, as MLflow shows them."""
    sections = settings.model_dump(include={"filter", "split", "text", "vision", "parts"})
    entry = {"base": job.spec.base, "self_critical": job.self_critical}
    sections["model"] = job.model_settings.model_dump() | job.spec.options | entry
    sections["train"] = job.settings.model_dump()
    dotted = {f"{section}.{key}": value for section, values in sections.items() for key, value in values.items()}
    if job.start_from:
        dotted["start_from"] = settings.start_from
    return vars(cell) | dotted
