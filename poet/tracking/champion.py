"""The publish stage's contest: a data set's best cell is registered, and meets the champion on validation rows.

Models are compared on guarded captions, which are what users get. Test scores play no part.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from poet.catalog.curation import outlook
from poet.catalog.items import Item, read_items
from poet.errors import PoetError
from poet.evaluation.metrics import ranking_metric
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell, Ranking, TrainingRecord
from poet.features.store import FeatureStore
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import Captioner, Clip, LoadOptions
from poet.inference.loading import inspect_model, load_captioner
from poet.inference.scoring import deciding_rows, guarded_scores
from poet.inference.trained import export_model
from poet.models.config import EXTRACTOR_FOLDER, TRAINED_ON_FILE, TRAINING_FILE
from poet.settings import Guard, Search
from poet.tracking.location import is_local
from poet.tracking.registry import SCRIPT, Registry, Version, download
from poet.utils.files import digest, file_digest, read_json
from poet.utils.storage import AccessDenied
from poet.vision.spec import ExtractorSpec
from poet.workspace.fingerprints import code_digest
from poet.workspace.layout import Workspace


class ChampionSelection:
    def __init__(self, workspace: Workspace, cells: list[FinishedCell], scratch: Path) -> None:
        self.workspace = workspace
        self.cells = cells
        self.scratch = scratch
        self.best = max(cells, key=lambda done: done.ranking)
        self.data = workspace.data(self.best.cell.dataset)
        self.registry = Registry(workspace, self.best.cell.dataset)
        # A version carries the code that captions and the shop's word lists, and goes stale with either.
        self.package = digest(
            code_digest("poet.inference.caption_model"), file_digest(SCRIPT), workspace.settings.guard.model_dump()
        )

    def restore_alias(self) -> str:
        """Give the alias back to its last holder, if it was deleted. Says so."""
        holder = self.registry.champion()
        last = self.registry.last_champion()
        if holder and holder != last:  # a person has moved it
            self.registry.promote(holder)
        if holder or not last:
            return ""
        self.registry.promote(last)
        return f"the alias `champion` of {last.name} was missing, and is restored to version {last.version}"

    def hold(self, run_ids: dict[Cell, str]) -> str:
        """Says what happened. The challenger wins a tie, as it has the newer data."""
        self.registry.claim()
        holder = self.registry.champion()
        if not self.best.ranking.is_sound:
            return self._without_challenger(holder)
        challenger = self._register_best(run_ids[self.best.cell])
        name = f"{challenger.name} version {challenger.version} ({self.best.cell})"
        if holder is None:
            self.registry.promote(challenger)
            return f"{name} is the first champion"
        if holder.version == challenger.version:
            return f"{name} remains champion"
        try:
            if not self._is_sound(holder):
                self.registry.promote(challenger)
                return f"{name} is the new champion, as the captions of version {holder.version} are mostly malformed"
            metric, (ours, theirs) = self._standings(challenger, holder)
        except AccessDenied:
            raise
        except PoetError as error:
            return f"{self._keep(holder)}, as {name} cannot be compared with it: {error}"
        verdict = f"validation {metric} {ours.score:.2f} against {theirs.score:.2f} for version {holder.version}"
        if ours >= theirs:
            self.registry.promote(challenger)
            return f"{name} is the new champion: {verdict}"
        return f"{name} is registered but not champion: {verdict}; {self._keep(holder)}"

    def remarks(self) -> Iterator[str]:
        """On the cells that cannot be champion, and on what this much data gives."""
        for done in self.cells:
            if not done.ranking.is_sound:
                share = done.evaluation.guarded_val["malformed"]
                yield f"{done.cell} cannot be champion: {share:.0f}% of its captions are malformed"
        best = self.best.ranking
        if best.learns and best.is_sound:
            return
        if not best.learns and (trained := [done.ranking.score for done in self.cells if done.ranking.learns]):
            yield (
                f"no trained model beats `{self.best.cell.model}`, which writes nothing new: validation "
                f"{self.best.evaluation.selection_metric} {max(trained):.1f} against {best.score:.1f}"
            )
        yield outlook(read_json(self.data.funnel)["items"]["train"])

    def _without_challenger(self, holder: Version | None) -> str:
        if holder is None:
            return "there is no champion; add `nearest` to matrix.models in params.yaml, or train for longer"
        try:
            is_sound = self._is_sound(holder)
        except AccessDenied:
            raise
        except PoetError as error:
            return f"{self._keep(holder)}, and cannot be checked: {error}"
        if is_sound:
            return self._keep(holder)
        self.registry.demote()
        return f"there is no champion, as the captions of version {holder.version} are mostly malformed too"

    def _is_sound(self, version: Version) -> bool:
        """Today's code registers no other. For this, it does not matter which rows a model has seen."""
        if not self._is_stale(version):
            return True
        return self._standing(self._captioner(version), self._split("val"), "ROUGE_L").is_sound

    def _is_stale(self, version: Version) -> bool:
        return version.tags.get("package") != self.package

    def _register_best(self, run_id: str) -> Version:
        for version in self.registry.versions():
            if version.run_id == run_id and not self._is_stale(version):
                return version
        evaluation = self.best.evaluation
        tags = {
            "cell": str(self.best.cell),
            "synthetic": str(DatasetInfo.load(self.data.about).synthetic).lower(),
            "learns": str(self.best.ranking.learns).lower(),
            "validation_rows": evaluation.validation_rows,
            "val_metric": evaluation.selection_metric,
            "val_score": repr(self.best.ranking.score),
        }
        return self._register(self.workspace.outputs(self.best.cell).model, self._options_of_best(), run_id, tags)

    def _options_of_best(self) -> LoadOptions:
        """Return the options that the best cell was scored with."""
        search = Search(**self.best.evaluation.search)
        return LoadOptions(search=search, guard=Guard(), lexicon=Lexicon.load(self.data.lexicon), trust_code=True)

    def _register(self, folder: Path, options: LoadOptions, run_id: str, tags: dict[str, str]) -> Version:
        with_shop_words = replace(options, guard=self.workspace.settings.guard)
        exported = export_model(folder, self.scratch / digest(str(folder)), with_shop_words)
        return self.registry.register(exported, run_id, tags | {"package": self.package})

    def _keep(self, holder: Version) -> str:
        """A stale champion is registered again, so that MLflow serves its weights with today's guard."""
        if not self._is_stale(holder):
            return f"version {holder.version} remains champion"
        tags = {name: holder.tags.get(name, "") for name in ("cell", "synthetic")}
        renewed = self._register(self._folder(holder), LoadOptions(), holder.run_id, tags)
        self.registry.promote(renewed)
        return f"version {holder.version} remains champion, and with today's code is version {renewed.version}"

    def _standings(self, challenger: Version, holder: Version) -> tuple[str, list[Ranking]]:
        if not self._is_stale(holder) and holder.tags.get("validation_rows") == challenger.tags["validation_rows"]:
            theirs = Ranking(True, float(holder.tags["val_score"]), holder.tags["learns"] == "true")
            return self.best.evaluation.selection_metric, [self.best.ranking, theirs]
        ours = load_captioner(self.workspace.outputs(self.best.cell).model, self._options_of_best())
        return self._rescore([ours, self._captioner(holder)])

    def _folder(self, version: Version) -> Path:
        folder = self.scratch / version.version
        return inspect_model(folder if folder.exists() else download(version.uri, folder)).folder

    def _captioner(self, version: Version) -> Captioner:
        folder = self._folder(version)
        is_trusted = is_local(self.workspace) or self.workspace.has_run(inspect_model(folder).source)
        return load_captioner(folder, LoadOptions(guard=Guard(), trust_code=is_trusted))  # no rival has bans to obey

    def _rescore(self, rivals: list[Captioner]) -> tuple[str, list[Ranking]]:
        """On today's validation rows, less those that any of them was trained on."""
        seen = {mark for rival in rivals for mark in read_json(rival.folder / TRAINED_ON_FILE)}
        rows = [item for item in self._split("val") if seen.isdisjoint(item.marks())]
        if not rows:
            raise PoetError("it was trained on all of today's validation rows")
        rows = deciding_rows(rows, self._split("train"), DatasetInfo.load(self.data.about).language)
        metric = ranking_metric(len(rows))
        return metric, [self._standing(rival, rows, metric) for rival in rivals]

    def _split(self, name: str) -> list[Item]:
        return FeatureStore(self.data.features).split(read_items(self.data.items), name)

    def _standing(self, rival: Captioner, rows: list[Item], metric: str) -> Ranking:
        store = FeatureStore(self.data.features)
        extractor = ExtractorSpec.load(rival.folder / EXTRACTOR_FOLDER)
        reads_store = extractor.identity == ExtractorSpec.load(self.data.extractor).identity

        def read_clip(item: Item) -> Clip:
            return store[item.id] if reads_store else rival.read_media(self.data.media(item.media))

        language = DatasetInfo.load(self.data.about).language
        scores = guarded_scores(rival, rows, self._split("train"), read_clip, language)
        return Ranking.of(scores, metric, learns=bool(TrainingRecord.load(rival.folder / TRAINING_FILE).history))
