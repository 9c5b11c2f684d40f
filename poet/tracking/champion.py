"""Chooses a data set's champion: its best cell is registered, and compared with the champion on validation rows.

Models are compared on guarded captions, which are what users get. Test scores play no part.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from poet.catalog.curation import outlook
from poet.catalog.items import Item
from poet.errors import PoetError
from poet.evaluation.ranking import Ranking, best_cell, best_of_each_kind
from poet.evaluation.records import Cell, DatasetInfo, FinishedCell, TrainingRecord
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import Captioner, LoadOptions
from poet.inference.loading import inspect_model, load_captioner
from poet.inference.trained import export_model
from poet.models.config import DETECTOR_FOLDER, TRAINING_FILE
from poet.settings import Guard, Search
from poet.tracking.held_out import HeldOut, trained_on, unseen_rows
from poet.tracking.location import is_local
from poet.tracking.registry import Registry, Version, download
from poet.utils.files import digest, file_digest, read_json
from poet.utils.storage import AccessDenied
from poet.workspace.fingerprints import captioner_modules, code_digest
from poet.workspace.layout import Workspace

PYFUNC_SOURCE = Path(__file__).with_name("pyfunc.py")


class ChampionSelection:
    """Decides between the challenger, which is the best of a data set's cells, and the incumbent, which has the alias.

    A model is sound unless most of its captions are malformed. Downloads and exports go into `scratch`.
    """

    def __init__(self, workspace: Workspace, cells: list[FinishedCell], scratch: Path) -> None:
        self.workspace = workspace
        self.cells = cells
        self.scratch = scratch
        self.best = best_cell(cells)
        self.ranking = Ranking.of_cell(self.best)
        self.data = workspace.data(self.best.cell.dataset)
        self.held_out = HeldOut(self.data)
        self.registry = Registry(workspace, self.best.cell.dataset)
        # A version carries the code that captions, the shop's word lists and a detector, and goes stale with any.
        self.package = digest(
            code_digest("poet.inference.loading", *captioner_modules()),
            file_digest(PYFUNC_SOURCE),
            workspace.settings.guard.model_dump(),
            code_digest("poet.stages.details") if self.data.detector.exists() else None,  # None until `poet upgrade`
        )

    def restore_alias(self) -> str:
        """Give the alias back to the last champion if it was deleted. Return a line that says so, or else ""."""
        incumbent = self.registry.champion()
        last = self.registry.last_champion()
        if incumbent and incumbent != last:  # a person has moved it
            self.registry.promote(incumbent)
        if incumbent or not last:
            return ""
        self.registry.promote(last)
        return f"the alias `champion` of {last.name} was missing, and is restored to version {last.version}"

    def select(self, run_ids: dict[Cell, str]) -> str:
        """Register the best cell, make it champion if it wins, and return a line that says what happened."""
        self.registry.claim()
        incumbent = self.registry.champion()
        if not self.ranking.is_sound:
            return self._select_without_challenger(incumbent)
        challenger = self._register_best(run_ids[self.best.cell])
        name = f"{challenger.name} version {challenger.version} ({self.best.cell})"
        if incumbent is None:
            self.registry.promote(challenger)
            return f"{name} is the first champion"
        if incumbent.version == challenger.version:
            return f"{name} remains champion"
        incumbents_cell = next((done for done in self.cells if run_ids[done.cell] == incumbent.run_id), None)
        return self._compare(challenger, incumbent, name, incumbents_cell)

    def remarks(self) -> Iterator[str]:
        """Yield lines on the cells that cannot be champion, on the leads between kinds, and on this much data."""
        for done in self.cells:
            if not Ranking.of_cell(done).is_sound:
                share = done.evaluation.guarded_val["malformed"]
                yield f"{done.cell} cannot be champion: {share:.0f}% of its captions are malformed"
        finalists = [done for done in best_of_each_kind(self.cells) if Ranking.of_cell(done).is_sound]
        for safer, other in combinations(finalists, 2):
            if self.best in (safer, other):
                yield _describe_contest(other, safer)
        if not self.ranking.is_sound or self.ranking.kind != "writer":
            yield outlook(read_json(self.data.funnel)["items"]["train"])

    def _compare(self, challenger: Version, incumbent: Version, name: str, incumbents_cell: FinishedCell | None) -> str:
        """Promote the challenger if it beats the incumbent. Within a kind it wins a tie, as it has the newer data."""
        try:
            if not self._is_sound(incumbent):
                self.registry.promote(challenger)
                reason = f"the captions of version {incumbent.version} are mostly malformed"
                return f"{name} is the new champion, as {reason}"
            if self._cannot_be_checked(incumbent):
                self.registry.promote(challenger)
                return f"{name} is the new champion, as version {incumbent.version} has no detector of details"
            new, old = self._rankings(challenger, incumbent, incumbents_cell)
        except AccessDenied:
            raise
        except PoetError as error:
            return f"{self._keep(incumbent)}, as {name} cannot be compared with it: {error}"
        scores = f"validation CIDEr {new.score:.2f} against {old.score:.2f} for version {incumbent.version}"
        if new.kind != old.kind:
            scores += f", {new.describe_lead(old)}"
        if new.beats(old):
            self.registry.promote(challenger)
            return f"{name} is the new champion: {scores}"
        return f"{name} is registered but not champion: {scores}; {self._keep(incumbent)}"

    def _select_without_challenger(self, incumbent: Version | None) -> str:
        if incumbent is None:
            return "there is no champion; add `nearest` to matrix.models in params.yaml, or train for longer"
        try:
            is_sound = self._is_sound(incumbent)
        except AccessDenied:
            raise
        except PoetError as error:
            return f"{self._keep(incumbent)}, and cannot be checked: {error}"
        if is_sound:
            return self._keep(incumbent)
        self.registry.demote()
        return f"there is no champion, as the captions of version {incumbent.version} are mostly malformed too"

    def _is_sound(self, version: Version) -> bool:
        if not self._is_stale(version):
            return True  # today's code registers only sound models
        # It does not matter which rows the model has seen.
        return self._score(self._load(version), self.held_out.split("val")).is_sound

    def _cannot_be_checked(self, version: Version) -> bool:
        """Return whether a version lacks a detector, and the challenger has one that cannot be lent to it."""
        if not self._is_stale(version) or not self.data.detector.exists():
            return False
        folder = self._folder(version)
        return not (folder / DETECTOR_FOLDER).exists() and not self.held_out.has_features_for(folder)

    def _lent_detector(self, folder: Path) -> Path | None:
        """Return the data set's detector for a model without one, so that the two compete under the same guard."""
        if (folder / DETECTOR_FOLDER).exists() or not self.data.detector.exists():
            return None
        return self.data.detector if self.held_out.has_features_for(folder) else None

    def _is_stale(self, version: Version) -> bool:
        return version.tags.get("package") != self.package

    def _register_best(self, run_id: str) -> Version:
        """Return the best cell's version, registering it unless its run has one with today's code."""
        for version in self.registry.versions():
            if version.run_id == run_id and not self._is_stale(version):
                return version
        evaluation = self.best.evaluation
        tags = {
            "cell": str(self.best.cell),
            "synthetic": str(DatasetInfo.load(self.data.about).synthetic).lower(),
            "kind": self.ranking.kind,
            "validation_rows": evaluation.validation_rows,
            "val_metric": evaluation.selection_metric,
            "val_score": repr(self.ranking.score),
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

    def _keep(self, incumbent: Version) -> str:
        """Keep the champion. A stale one is registered again, so that MLflow serves its weights with today's guard."""
        if not self._is_stale(incumbent):
            return f"version {incumbent.version} remains champion"
        tags = {name: incumbent.tags.get(name, "") for name in ("cell", "synthetic")}
        folder = self._folder(incumbent)
        renewed = self._register(folder, LoadOptions(detector=self._lent_detector(folder)), incumbent.run_id, tags)
        self.registry.promote(renewed)
        return f"version {incumbent.version} remains champion, and with today's code is version {renewed.version}"

    def _rankings(self, challenger: Version, incumbent: Version, incumbents_cell: FinishedCell | None) -> list[Ranking]:
        """Return both rankings. Stored scores serve if the code and the rows are the same."""
        has_same_rows = incumbent.tags.get("validation_rows") == challenger.tags["validation_rows"]
        if has_same_rows and not self._is_stale(incumbent):
            # Only different kinds are compared row by row, and a version's tags are too small for that.
            if incumbent.tags.get("kind") == self.ranking.kind:
                return [self.ranking, Ranking(True, float(incumbent.tags["val_score"]), self.ranking.kind)]
            if incumbents_cell:
                return [self.ranking, Ranking.of_cell(incumbents_cell)]
        best = load_captioner(self.workspace.outputs(self.best.cell).model, self._options_of_best())
        return self._rescore([best, self._load(incumbent)])

    def _folder(self, version: Version) -> Path:
        folder = self.scratch / version.version
        if not folder.exists():
            folder = download(version.uri, folder)
        return inspect_model(folder).folder

    def _load(self, version: Version) -> Captioner:
        """Load a version without its shop's word lists, since the challenger is scored without them."""
        folder = self._folder(version)
        is_trusted = is_local(self.workspace) or self.workspace.trusts_source(inspect_model(folder).source)
        return load_captioner(
            folder, LoadOptions(guard=Guard(), detector=self._lent_detector(folder), trust_code=is_trusted)
        )

    def _rescore(self, captioners: list[Captioner]) -> list[Ranking]:
        """Score the captioners on today's validation rows, less those that any of them was trained on."""
        seen = {mark for captioner in captioners for mark in trained_on(captioner.folder)}
        rows = unseen_rows(self.held_out.split("val"), seen, self.held_out.train)
        if not rows:
            raise PoetError("it was trained on all of today's validation rows")
        rows = self.held_out.deciding(rows)
        return [self._score(captioner, rows) for captioner in captioners]

    def _score(self, captioner: Captioner, rows: list[Item]) -> Ranking:
        validation = self.held_out.score(captioner, rows)
        kind = TrainingRecord.load(captioner.folder / TRAINING_FILE).kind
        return Ranking.of(validation.scores, validation.rows, kind)


def _describe_contest(done: FinishedCell, safer: FinishedCell) -> str:
    """Return a line on whether a cell leads that of a safer kind by enough."""
    ranking = Ranking.of_cell(done)
    safe = Ranking.of_cell(safer)
    verdict = "is preferred to" if ranking.beats(safe) else "does not clearly beat"
    scores = f"validation {done.evaluation.selection_metric} {ranking.score:.1f} against {safe.score:.1f}"
    lead = ranking.describe_lead(safe)
    return f"`{done.cell.model}` {verdict} the {safe.kind} `{safer.cell.model}`: {scores}, {lead}"
