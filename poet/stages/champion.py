"""The publish stage's contest: a data set's best cell is registered, and meets the champion on validation rows."""

from pathlib import Path
from tempfile import TemporaryDirectory

from poet.captioner import Captioner, export_model
from poet.catalog.items import Item, load_items
from poet.errors import PoetError
from poet.evaluation.metrics import ranking_metric, score, tokenized
from poet.features.store import FeatureStore
from poet.files import read_json
from poet.settings import Search
from poet.tracking import registry
from poet.vision.spec import ExtractorSpec
from poet.workspace.layout import Cell, Workspace
from poet.workspace.records import About, FinishedCell


def hold_contest(workspace: Workspace, cells: list[FinishedCell], run_ids: dict[Cell, str]) -> str:
    """Says what happened. Test scores play no part, and a tie leaves the champion in place."""
    # A look-up hands out other products' descriptions, so it is registered only if nothing was trained.
    trained = [done for done in cells if done.training.history] or cells
    best = max(trained, key=lambda done: done.evaluation.val[done.evaluation.selection_metric])
    dataset, search = best.cell.dataset, Search(**best.evaluation.search)
    folder = workspace.outputs(best.cell).model
    with TemporaryDirectory() as scratch:
        challenger = registry.find(dataset, run_ids[best.cell]) or registry.register(
            export_model(folder, Path(scratch), search),
            best,
            run_ids[best.cell],
            About.load(workspace.data(dataset).about).synthetic,
        )
        name, champion = f"version {challenger.version} ({best.cell})", registry.champion(dataset)
        if champion is None:
            registry.crown(challenger)
            return f"{name} is the first champion"
        if champion.version == challenger.version:
            return f"{name} remains champion"
        if champion.validation_rows == challenger.validation_rows:
            metric, scores = best.evaluation.selection_metric, [challenger.score, champion.score]
        else:
            rivals = [Captioner(folder), Captioner(registry.download(champion.uri, Path(scratch) / "champion"))]
            rivals[0].search = search
            try:
                metric, scores = _rescore(workspace, dataset, rivals)
            except PoetError as error:
                return f"version {champion.version} remains champion, as {name} cannot be compared with it: {error}"
    verdict = f"validation {metric} {scores[0]:.2f} against {scores[1]:.2f} for version {champion.version}"
    if scores[0] <= scores[1]:
        return f"{name} is registered but not champion: {verdict}"
    registry.crown(challenger)
    return f"{name} is the new champion: {verdict}"


def _rescore(workspace: Workspace, dataset: str, rivals: list[Captioner]) -> tuple[str, list[float]]:
    """On today's validation rows, less those that either model was trained on."""
    data = workspace.data(dataset)
    store, language = FeatureStore(data.features), About.load(data.about).language
    seen = {mark for rival in rivals for mark in read_json(rival.folder / "trained_on.json")}
    rows: list[Item] = [item for item in store.split(load_items(data.items), "val") if seen.isdisjoint(item.marks())]
    if not rows:
        raise PoetError("it was trained on all of today's validation rows")
    metric, scores = ranking_metric(len(rows)), []
    for rival in rivals:
        if rival.spec.identity == ExtractorSpec.load(data.extractor).identity:
            features = [store[item.id] for item in rows]
        else:
            features = [rival.features(data.media(item.media)) for item in rows]
        captions = rival.write(features, [item.aspects for item in rows])
        corpus = tokenized(captions, [item.descriptions for item in rows], language)
        scores.append(score(corpus, with_meteor=False).values[metric])
    return metric, scores
