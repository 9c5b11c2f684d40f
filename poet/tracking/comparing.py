"""Scores any two models on the held-out rows on which neither was trained."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from poet.errors import PoetError
from poet.evaluation.head_to_head import CaptionPair, HeadToHead
from poet.features.store import INDEX_FILE
from poet.inference.captioner import LoadOptions
from poet.inference.loading import is_hub_name, load_captioner
from poet.models.config import ModelConfig
from poet.models.registry import is_chat_name
from poet.settings import Search
from poet.tracking.held_out import UNKNOWN_TRAINING, HeldOut, trained_on, unseen_rows
from poet.tracking.resolve import pin_version, resolve_model
from poet.workspace.layout import Workspace

_RUN = re.compile(r"(?:runs:/)?(?P<id>[0-9a-f]{32})(?:/model)?/?")
_VERSION = re.compile(r"[0-9]+|champion")


@dataclass(frozen=True)
class Contender:
    """A model that is ready to load."""

    name: str  # for a version, its URI with the number
    folder: Path
    options: LoadOptions
    seen: set[str]  # the hashes of the products that it was trained on

    @property
    def config(self) -> ModelConfig:
        return ModelConfig.load(self.folder)


@dataclass(frozen=True)
class ModelComparison:
    """The outcome of comparing two models, and the rows that it rests on."""

    dataset: str
    models: tuple[str, str]
    outcome: HeadToHead
    malformed: tuple[float, float]  # the percentage of each model's captions
    rows: dict[str, int]  # how many were scored, by split
    trained_on: int  # the held-out rows that are left out because either model was trained on them
    near_duplicates: int  # and those that are left out as near-duplicates of training rows
    notes: list[str]


def compare_models(
    workspace: Workspace, a: str, b: str, dataset: str | None, splits: Sequence[str], trust_code: bool = False
) -> ModelComparison:
    """Compare two models' guarded captions. Each is a version number, `champion`, a run's id, a URI or a folder.

    Raises PoetError if a model's training rows are not known, or if no held-out row is new to both.
    """
    registered_as = dataset or workspace.settings.matrix.datasets[0]
    with (
        _open(workspace, a, registered_as, trust_code) as first,
        _open(workspace, b, registered_as, trust_code) as second,
    ):
        return _score(workspace, dataset or _common_dataset(workspace, first, second), splits, first, second)


def _score(workspace: Workspace, dataset: str, splits: Sequence[str], a: Contender, b: Contender) -> ModelComparison:
    data = workspace.data(dataset)
    if not (data.items.exists() and (data.features / INDEX_FILE).exists()):
        raise PoetError(f"{dataset} has no features yet; run `dvc repro`, or in a clone `dvc pull`")
    held_out = HeldOut(data)
    candidates = [item for split in splits for item in held_out.split(split)]
    unseen = unseen_rows(candidates, a.seen | b.seen, held_out.train)
    if not unseen:
        raise PoetError(f"one model or the other was trained on each of the {len(candidates):,} held-out rows")
    rows = held_out.deciding(unseen)

    # One at a time, since two large models may not fit in memory.
    by_a, by_b = (held_out.score(load_captioner(model.folder, model.options), rows) for model in (a, b))
    ids = [item.id for item in rows]
    references = [item.descriptions[0] for item in rows]
    pairs = list(map(CaptionPair, ids, references, by_a.guarded, by_b.guarded, by_a.rows, by_b.rows))
    notes = [held_out.info.drafts_note]
    if held_out.info.synthetic:
        notes.append("The data is synthetic, so the scores say nothing about real products.")
    return ModelComparison(
        dataset=dataset,
        models=(a.name, b.name),
        outcome=HeadToHead(pairs),
        malformed=(by_a.scores["malformed"], by_b.scores["malformed"]),
        rows={split: sum(item.split == split for item in rows) for split in splits},
        trained_on=len(candidates) - len(unseen),
        near_duplicates=len(unseen) - len(rows),
        notes=[note for note in notes if note],
    )


def _common_dataset(workspace: Workspace, a: Contender, b: Contender) -> str:
    """Return the workspace's data set that the models learned, or else its first."""
    datasets = workspace.settings.matrix.datasets
    learned = [name for name in datasets if name in (a.config.dataset, b.config.dataset)]
    if len(learned) > 1:
        raise PoetError(f"the models learned {' and '.join(learned)}; choose the rows with --dataset")
    return (learned or datasets)[0]


@contextmanager
def _open(workspace: Workspace, name: str, dataset: str, trust_code: bool) -> Iterator[Contender]:
    if is_chat_name(name) or is_hub_name(name):  # refused before gigabytes are fetched
        raise PoetError(f"{name} is no folder here, and a model from the hub or a chat server {UNKNOWN_TRAINING}")
    search = None
    if run := _RUN.fullmatch(name):
        search = _search_of_run(workspace, run["id"])
        name = f"runs:/{run['id']}/model"
    elif _VERSION.fullmatch(name):
        name = _version_uri(workspace, dataset, name)
    name = pin_version(name)
    with resolve_model(name, trust_code) as (folder, options):
        yield Contender(name, folder, replace(options, search=search or options.search), trained_on(folder, name))


def _version_uri(workspace: Workspace, dataset: str, version: str) -> str:
    from poet.tracking import registry, store  # MLflow takes seconds to import, and two folders need none of it

    with store.translate_mlflow_errors():
        store.connect(workspace, create=False)
        if version == registry.CHAMPION:
            return registry.champion_uri(workspace, dataset)
        registered = registry.Registry(workspace, dataset)
        uris = {int(known.version): known.uri for known in registered.versions()}
    if int(version) not in uris:
        raise PoetError(f"{registered.name} has no version {version}; its versions are {sorted(uris)}")
    return uris[int(version)]


def _search_of_run(workspace: Workspace, run_id: str) -> Search:
    """Return the search settings that a run was scored with, which its model's folder does not hold."""
    from poet.tracking import store

    with store.translate_mlflow_errors():
        params = store.connect(workspace, create=False).get_run(run_id).data.params
    logged = {name: params.get(f"search.{name}") for name in Search.model_fields}
    return Search(**{name: json.loads(value) for name, value in logged.items() if value is not None})
