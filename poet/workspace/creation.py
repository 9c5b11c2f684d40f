"""A new workspace: git, DVC, the pipeline, its settings and the raw data."""

import io
import re
import uuid
from collections import Counter
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from poet.catalog.curation import catalog_language, in_language, split_up
from poet.catalog.digests import fill_digests
from poet.catalog.items import SPLITS, Item
from poet.catalog.rows import gather_items
from poet.catalog.source import SYNTHETIC_MARK, CatalogSource
from poet.catalog.traffic import TRAFFIC_FOLDER, TrafficFilter, has_traffic, sum_exports
from poet.datasets.bfvd import read_release, survey
from poet.errors import PoetError
from poet.evaluation import published
from poet.models.registry import MODELS
from poet.settings import Dataset, Filter, Settings, Split, describe_errors
from poet.workspace.git import run_dvc, run_git
from poet.workspace.importing import import_catalog, import_files, traffic_exports
from poet.workspace.layout import Workspace

TEMPLATES = files("poet.workspace") / "templates"  # none is named dvc.yaml, or DVC would take it for a pipeline
# The sample's template makes these small; a real catalogue gets the schema's defaults.
SIZED_FOR_THE_SAMPLE = ("split", "vision", "model", "train")
ITEMS_TO_PLAN_SPLITS = 4000
# Validation and test shares, with the validation items for which each will do. Only the last takes from training.
SPLIT_CHOICES = ((0.05, 0.3, 100), (0.1, 0.25, 100), (0.15, 0.2, 2), (0.2, 0.15, 2), (0.3, 0.2, 2))


def _template() -> Any:
    return YAML().load((TEMPLATES / "params.yaml").read_text("utf-8"))


@dataclass
class WorkspacePlan:
    """A workspace before anything is written, so that bad input leaves nothing behind."""

    params: Any = field(default_factory=_template)
    imports: dict[str, Callable[[Path], None]] = field(default_factory=dict)  # each fills a raw folder
    notes: list[str] = field(default_factory=list)

    def update(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        for section, values in changes.items():
            for key, value in values.items():
                self.params[section][key] = value

    def add_dataset(self, name: str, entry: dict[str, Any], fill: Callable[[Path], None]) -> None:
        if name in self.imports:
            raise PoetError(f"two data sets are named {name}")
        if not self.imports:
            defaults = {section: Settings.model_fields[section].default for section in SIZED_FOR_THE_SAMPLE}
            self.update({section: values.model_dump() for section, values in defaults.items()})
            self.params["split"]["group_descriptions"] = True
            for sample_only in (self.params["matrix"]["datasets"], self.params["datasets"], self.params["rendered"]):
                sample_only.clear()
            self.params["rendered"] = {}
            self.params["matrix"]["models"].remove("poet")  # the sample shows the paper's model too; a shop needs one
        self.params["matrix"]["datasets"].append(name)
        self.params["datasets"][name] = entry
        self.imports[name] = fill

    def add_catalog(self, source: CatalogSource, dataset: Dataset, name: str | None) -> None:
        catalog, table, totals = source.file, source.table, None
        exports = traffic_exports(dataset.traffic.source) if dataset.traffic and dataset.traffic.source else {}
        if dataset.traffic:
            with TemporaryDirectory() as scratch:
                import_files(exports, Path(scratch))
                totals = sum_exports(Path(scratch), dataset, dataset.traffic)
        elif not has_traffic(table):
            self.params["filter"]["enabled"] = False
            self.notes.append("The catalogue has no pv or ctr column, so filter.enabled is false in params.yaml.")
        traffic = TrafficFilter.for_table(table, Filter(**self.params["filter"]), dataset.ctr_unit, totals)
        items, dropped = gather_items(table, traffic, True, source.find_media)
        self.notes += filter(None, [source.unmatched_note()])
        if not items:
            example = f"; row {dropped[0].row}: {dropped[0].reason}" if dropped else ""
            advice = "; see --min-pv, --min-ctr and --no-filter" * any(row.kind in ("pv", "ctr") for row in dropped)
            advice += "; to learn from corrected captions, add --column description=caption" * (
                "caption" in table.header
            )
            raise PoetError(f"no row of {catalog.name} would be kept{example}{advice}")
        language = catalog_language(items) if dataset.language == "auto" else dataset.language
        entry = {"catalog": catalog.name, "language": language} | dataset.model_dump(exclude_defaults=True)

        def fill(raw: Path) -> None:
            import_catalog(source, raw / catalog.name)
            import_files(exports, raw / TRAFFIC_FOLDER)

        self.add_dataset(name or _name_for(Path(dataset.source or catalog)), entry, fill)
        items, foreign = in_language(items, language)
        if foreign:
            self.notes.append(f"Rows in another language than {language} are left out: {len(foreign):,}.")
        self._choose_splits(items, source.find_media.local_folder)
        if (source.find_media.local_folder / SYNTHETIC_MARK).exists():
            self.update({"vision": _template()["vision"]})
            self.notes.append("The videos are rendered, so they are read at the sample's small frame settings.")

    def add_release(self, name: str, folder: Path, dataset: Dataset) -> None:
        index, release = survey(folder)
        entry = {"catalog": index, "release": release.model_dump()} | dataset.model_dump(exclude_defaults=True)
        items, _ = gather_items(
            read_release(folder, Dataset.model_validate(entry), release), None, need_description=True
        )
        names = [index, SYNTHETIC_MARK, *(path for item in items for path in item.media)]
        self.add_dataset(name, entry, lambda raw: import_files({name: folder / name for name in names}, raw))
        counts, paper = Counter(item.split for item in items), published.SPLITS.get(name.upper(), {})
        beside = {split: f" (the paper has {count:,})" for split, count in paper.items()}
        self.notes.append(f"{name}: " + ", ".join(f"{s} {counts[s]:,}{beside.get(s, '')}" for s in SPLITS))

    def follow_paper(self) -> None:
        if not self.imports:
            raise PoetError("say where the data is: --features BFVD=DIR --features FFVD=DIR, or --catalog FILE")
        self.update(YAML(typ="safe").load((TEMPLATES / "paper.yaml").read_text("utf-8")))

    def choose_cells(self, models: str | None, seeds: int) -> None:
        matrix = self.params["matrix"]
        matrix["seeds"][:] = range(seeds)
        if models:
            matrix["models"][:] = MODELS if models == "all" else [name.strip() for name in models.split(",")]
        if models or seeds > 1:
            self.params["train"]["workers"] = 1  # whole cells side by side beat sharing one between workers

    def _choose_splits(self, items: list[Item], folder: Path) -> None:
        """A champion that is chosen on a few dozen rows is chosen by chance, so a small catalogue validates on more."""
        chosen = Split(group_descriptions=True)
        if len(items) <= ITEMS_TO_PLAN_SPLITS and not all(item.split for item in items):
            fill_digests(items, folder, [])  # rows that share a picture share a split
            chosen = _splits_for_few(items)
        self.update({"split": chosen.model_dump()})
        if chosen.val != Split().val:
            shares = f"split.val is {chosen.val} and split.test {chosen.test}"
            self.notes.append(f"The catalogue is small, so {shares} in params.yaml.")
        if not chosen.group_descriptions:
            self.notes.append("Too few descriptions differ to keep equal ones in one split, so scores will flatter.")
        curated = split_up(items, [], chosen)
        self.notes.append(curated.outlook())
        if empty := [split for split, count in curated.funnel()["items"].items() if not count]:
            self.notes.append(f"The {empty[0]} split is empty, so `dvc repro` will stop until you add rows.")

    def create(self, root: Path) -> Workspace:
        workspace = Workspace(root.resolve())
        self._identify(workspace)
        try:
            Settings.model_validate(self.params)
        except ValidationError as error:
            raise PoetError(describe_errors(error)) from None
        raw_folders = [workspace.data(name).raw for name in self.imports]
        for taken in (root / "params.yaml", root / "dvc.yaml", root / ".dvc", *raw_folders):
            if taken.exists():
                raise PoetError(f"{taken} exists already; name a new folder: poet init DIR")
        for fill, raw in zip(self.imports.values(), raw_folders, strict=True):
            raw.mkdir(parents=True)
            fill(raw)
        self._write_files(workspace)
        return workspace

    def _identify(self, workspace: Workspace) -> None:
        """Gives it an id, and paths that hold wherever it is moved."""
        self.params.insert(
            len(self.params), "workspace_id", f"w{uuid.uuid4().hex[:15]}", "clones share it, and a champion"
        )
        for entry in self.params["datasets"].values():
            for section, key in ((entry, "source"), (entry, "clips"), (entry.get("traffic", {}), "source")):
                if key in section:
                    section[key] = workspace.portable(section[key])

    def _write_files(self, workspace: Workspace) -> None:
        root, is_new_repository = workspace.root, not (workspace.root / ".git").exists()
        root.mkdir(parents=True, exist_ok=True)
        if is_new_repository:
            run_git(root, "init", "--quiet")
        run_dvc(root, "init")
        params = io.StringIO()
        YAML().dump(self.params, params)
        (root / "params.yaml").write_text(params.getvalue(), "utf-8")
        (root / "dvc.yaml").write_bytes((TEMPLATES / "pipeline.yaml").read_bytes())
        (root / ".dvc" / "config").write_bytes((TEMPLATES / "dvc_config.txt").read_bytes())
        with (root / ".gitignore").open("a") as ignored:
            ignored.write("\n" * bool(ignored.tell()) + (TEMPLATES / "gitignore.txt").read_text())
        ours = [".dvc", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml"]
        if self.imports:
            run_dvc(root, "add", *(f"data/raw/{name}" for name in self.imports))
            ours += [str(path) for pattern in ("*.dvc", ".gitignore") for path in root.glob(f"data/raw/{pattern}")]
        run_git(root, "add", *ours)
        if is_new_repository:
            run_git(root, "commit", "--quiet", "--message", "Create a Poet workspace")


def _splits_for_few(items: list[Item]) -> Split:
    """The first choice that fills every split, if possible with equal descriptions kept together."""
    for groups, (val, test, enough) in product((True, False), SPLIT_CHOICES):
        split = Split(val=val, test=test, group_descriptions=groups)
        counts = split_up(deepcopy(items), [], split).funnel()["items"]
        if counts["val"] >= enough and all(counts.values()):
            return split
    return Split(group_descriptions=True)


def _name_for(catalog: Path) -> str:
    stem = catalog.resolve().parent.name if catalog.stem.lower() in ("catalog", "catalogue") else catalog.stem
    return re.sub(r"[^A-Za-z0-9]+", "-", stem).strip("-") or "shop"
