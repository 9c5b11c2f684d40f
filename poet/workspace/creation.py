"""`poet init`: a new workspace with git, DVC, the pipeline, its settings and the raw data."""

import re
import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import ValidationError
from ruamel.yaml import YAML

from poet.catalog.curation import catalog_language, keep_language
from poet.catalog.items import SPLITS, DroppedRow, Item
from poet.catalog.local_media import with_local_media
from poet.catalog.rows import gather_items
from poet.catalog.source import SYNTHETIC_MARKER_FILE, CatalogSource, read_catalog
from poet.catalog.traffic import TrafficFilter, has_traffic
from poet.catalog.traffic_exports import TRAFFIC_FOLDER, sum_exports
from poet.datasets.bfvd import find_release_files, read_release
from poet.errors import PoetError
from poet.evaluation import published
from poet.models.registry import WITHOUT_DOWNLOAD
from poet.settings import Dataset, Filter, Language, Settings, describe_errors
from poet.utils.storage import Location
from poet.workspace.choices import DISTINCT_FRAMES, LOOK_UPS, Column, choose_models
from poet.workspace.columns import datasets_to_write
from poet.workspace.git import run_dvc, run_git
from poet.workspace.importing import import_catalog, import_files, traffic_exports
from poet.workspace.layout import START_FOLDER, Workspace
from poet.workspace.split_plan import SplitPlan
from poet.workspace.start_model import CODE_FILE, StartModel

TEMPLATES = files("poet.workspace") / "templates"  # none is named dvc.yaml, or DVC would take it for a pipeline
# The sample's template makes these small; a real catalogue gets the schema's defaults.
SIZED_FOR_THE_SAMPLE = ("split", "vision", "model", "train")
WORKSPACE_ID_DIGITS = 15


def read_template(name: str) -> str:
    """Return the text of a file in the templates folder."""
    return (TEMPLATES / name).read_text("utf-8")


def _sample_params() -> Any:
    return YAML().load(read_template("params.yaml"))


@dataclass
class WorkspacePlan:
    """A workspace before anything is written, so that bad input leaves nothing behind. It starts as the sample's."""

    follows_paper: bool = False  # whether a catalogue gets the paper's splits
    start: StartModel | None = None  # the model that training starts from
    params: Any = field(default_factory=_sample_params)  # params.yaml, with its comments
    importers: dict[str, Callable[[Path], None]] = field(default_factory=dict)  # each makes a data set's raw folder
    notes: list[str] = field(default_factory=list)  # for the user to read
    columns: list[Column] = field(default_factory=list)  # of a real shop's catalogue, by which models are chosen

    def update(self, changes: Mapping[str, Mapping[str, Any]]) -> None:
        """Set values in params.yaml, by section and key."""
        for section, values in changes.items():
            for key, value in values.items():
                self.params[section][key] = value

    def add_catalog(
        self, source: CatalogSource, dataset: Dataset, name: str | None, columns: Sequence[str] = ()
    ) -> None:
        """Add a shop's catalogue as a data set, or as one for each of the `columns` to write.

        Raises PoetError if a data set would keep no row.
        """
        written = datasets_to_write(source, dataset, columns) if columns else [dataset]
        name = name or _dataset_name(Path(dataset.source or source.file))
        pattern = dataset.traffic and dataset.traffic.source
        exports = traffic_exports(pattern) if pattern else {}
        traffic = self._traffic_filter(source, dataset, exports)
        source = with_local_media(source, dataset.allow_hosts)
        _require_export_pictures(source)
        items: dict[str, list[Item]] = {}  # by the column's header
        languages: dict[str, Language] = {}
        for own in written:
            items[own.written_column], languages[own.written_column] = self._kept_items(source, own, traffic)
        if note := source.unmatched_note():
            self.notes.append(note)
        media_folder = source.find_media.local_folder
        splits = SplitPlan(items, media_folder, self.start, self.follows_paper)
        self.notes += splits.notes()

        def import_into(raw: Path) -> None:
            import_catalog(source, raw / source.file.name)
            import_files(exports, raw / TRAFFIC_FOLDER)
            splits.save_pins(raw)

        first, *further = languages
        entry = {"catalog": source.file.name, "language": languages[first]}
        self._add_dataset(name, entry | written[0].model_dump(exclude_defaults=True), import_into)
        for header in further:
            self._add_column(name, header, languages[header])
        self.update({"split": splits.shares.model_dump()})

        if not (media_folder / SYNTHETIC_MARKER_FILE).exists():
            self.columns = [Column(own, languages[header]) for header, own in splits.items_by_column().items()]
        elif not self.start:
            self.update({"vision": _sample_params()["vision"]})
            self.notes.append("The videos are rendered, so they are read at the sample's small frame settings.")

    def add_release(self, name: str, folder: Path, dataset: Dataset) -> None:
        """Add a data set that was released as features, as BFVD and FFVD were."""
        index, release = find_release_files(folder)
        entry = {"catalog": index, "release": release.model_dump()} | dataset.model_dump(exclude_defaults=True)
        table = read_release(folder, Dataset.model_validate(entry), release)
        items, _ = gather_items(table, None, need_description=True)

        media = [path for item in items for path in item.media]
        sources = {path: folder / path for path in (index, SYNTHETIC_MARKER_FILE, *media)}
        self._add_dataset(name, entry, lambda raw: import_files(sources, raw))
        self.notes.append(_describe_splits(name, items))

    def follow_paper(self) -> None:
        """Take the paper's settings. Raises PoetError if no data set was added."""
        if not self.importers:
            raise PoetError("say where the data is: --features BFVD=DIR --features FFVD=DIR, or --catalog FILE")
        self.update(YAML(typ="safe").load(read_template("paper.yaml")))

    def choose_cells(self, models: str | None, seeds: int) -> None:
        """Set the matrix. `models` is names joined by commas, "all", or None for those that suit the data."""
        matrix = self.params["matrix"]
        matrix["seeds"][:] = range(seeds)  # in place, so that the lists keep their style and comments
        if models:
            matrix["models"][:] = WITHOUT_DOWNLOAD if models == "all" else [name.strip() for name in models.split(",")]
        elif self.start:
            matrix["models"][:] = LOOK_UPS  # and the start model, when the workspace is created
        elif self.columns:
            choice = choose_models(self.columns)
            matrix["models"][:] = choice.models
            self.update({"models": choice.entries})
            self.notes += choice.notes
        if models or seeds > 1:
            self.params["train"]["workers"] = 1  # whole cells side by side beat sharing one between workers

    def create(self, root: Path) -> Workspace:
        """Write the workspace and return it. Raises PoetError if a setting is wrong or the folder holds one already."""
        workspace = Workspace(root.resolve())
        if self.start:
            self._take_over(self.start)
        self._assign_id()
        self._make_paths_portable(workspace)
        try:
            Settings.model_validate(self.params)
        except ValidationError as error:
            raise PoetError(describe_errors(error)) from None

        raw_folders = {name: workspace.data(name).raw for name in self.importers}
        names = ["params.yaml", "dvc.yaml", ".dvc", *([START_FOLDER, CODE_FILE] if self.start else [])]
        for taken in (*(root / name for name in names), *raw_folders.values()):
            if taken.exists():
                raise PoetError(f"{taken} exists already; name a new folder: poet init DIR")
        if self.start:
            self.start.copy_to(workspace.root / START_FOLDER, workspace.root)
        for name, raw in raw_folders.items():
            raw.parent.mkdir(parents=True, exist_ok=True)
            self.importers[name](raw)
        self._create_repository(workspace.root)
        return workspace

    def _add_dataset(self, name: str, entry: dict[str, Any], importer: Callable[[Path], None]) -> None:
        if name in self.importers:
            raise PoetError(f"two data sets are named {name}")
        if not self.importers:
            self._drop_sample()
        self.params["matrix"]["datasets"].append(name)
        self.params["datasets"][name] = entry
        self.importers[name] = importer

    def _add_column(self, first: str, header: str, language: Language) -> None:
        """Add a further column as a data set. Its raw folder is a link to the first one's."""
        name = f"{first}-{_slug(header).lower()}"
        if not header.isascii() or name in self.importers:
            name = f"{first}-{len(self.importers) + 1}"
        entry = {"catalog_of": first, "columns": {"description": header}, "language": language}
        self._add_dataset(name, entry, lambda raw: raw.symlink_to(first, target_is_directory=True))

    def _drop_sample(self) -> None:
        for section in SIZED_FOR_THE_SAMPLE:
            self.update({section: Settings.model_fields[section].default.model_dump()})
        self.params["split"]["group_descriptions"] = True
        self.params["vision"]["distinct_frames"] = DISTINCT_FRAMES
        self.params["matrix"]["datasets"].clear()
        self.params["datasets"].clear()
        self.params["rendered"] = {}
        self.params["matrix"]["models"].remove("poet")  # the sample shows the paper's model too; a shop needs one

    def _traffic_filter(
        self, source: CatalogSource, dataset: Dataset, exports: Mapping[str, Location]
    ) -> TrafficFilter | None:
        """Return the filter that the curate stage will apply. A catalogue without traffic switches it off."""
        totals = None
        if dataset.traffic:
            with TemporaryDirectory() as scratch:
                import_files(exports, Path(scratch))
                totals = sum_exports(Path(scratch), dataset, dataset.traffic, source.table)
        elif not has_traffic(source.table):
            self.params["filter"]["enabled"] = False
            self.notes.append("The catalogue has no pv or ctr column, so filter.enabled is false in params.yaml.")
        return TrafficFilter.for_table(source.table, Filter(**self.params["filter"]), dataset.ctr_unit, totals)

    def _kept_items(
        self, source: CatalogSource, dataset: Dataset, traffic: TrafficFilter | None
    ) -> tuple[list[Item], Language]:
        """Return the items that a data set would learn from, and their language."""
        table = read_catalog(source.file, dataset) if "description" in dataset.columns else source.table
        items, dropped = gather_items(table, traffic, True, source.find_media)
        if not items:
            raise PoetError(_why_nothing_is_kept(source, dataset, dropped))

        language = catalog_language(items) if dataset.language == "auto" else dataset.language
        if self.start:
            self.start.require_language(language)
        items, foreign = keep_language(items, language)
        if foreign:
            column = dataset.written_column
            self.notes.append(
                f"Rows whose {column} is in another language than {language} are left out: {len(foreign):,}."
            )
        return items, language

    def _take_over(self, start: StartModel) -> None:
        """Put the start model in the matrix, with the settings that its weights depend on."""
        self.update(start.feature_settings() | {"model": start.model_settings()})
        self.params["models"][start.spec.name] = start.entry()
        if start.spec.name not in self.params["matrix"]["models"]:
            self.params["matrix"]["models"].insert(0, start.spec.name)
        self.params.insert(len(self.params), "start_from", START_FOLDER, comment=f"a copy of {start}")
        self.notes.append(f"Training starts from {start}, whose settings for features and width are in params.yaml.")
        if start.config.synthetic:
            self.notes.append(f"{start} was trained on synthetic data, so it knows nothing about real products.")

    def _assign_id(self) -> None:
        identifier = f"w{uuid.uuid4().hex[:WORKSPACE_ID_DIGITS]}"
        self.params.insert(len(self.params), "workspace_id", identifier, comment="clones share it, and a champion")

    def _make_paths_portable(self, workspace: Workspace) -> None:
        for entry in self.params["datasets"].values():
            for section, key in ((entry, "source"), (entry, "clips"), (entry.get("traffic", {}), "source")):
                if key in section:
                    section[key] = workspace.portable(section[key])

    def _create_repository(self, root: Path) -> None:
        """Set up git and DVC, and stage the workspace's files. Only a new repository gets a commit."""
        is_new_repository = not (root / ".git").exists()
        root.mkdir(parents=True, exist_ok=True)
        if is_new_repository:
            run_git(root, "init", "--quiet")
        run_dvc(root, "init")
        self._write_files(root)

        staged = [".dvc", ".dvcignore", ".gitignore", "dvc.yaml", "params.yaml"]
        folders = [f"data/raw/{name}" for name in self.importers]
        links = [folder for folder in folders if (root / folder).is_symlink()]
        tracked = [folder for folder in folders if folder not in links]
        if self.start:
            tracked.append(START_FOLDER)
            staged += [CODE_FILE] if (root / CODE_FILE).exists() else []
        if tracked:
            run_dvc(root, "add", *tracked)
            staged += [*links, *(f"{folder}.dvc" for folder in tracked)]
            staged += map(str, [*root.glob("data/.gitignore"), *root.glob("data/raw/.gitignore")])
        run_git(root, "add", *staged)
        if is_new_repository:
            run_git(root, "commit", "--quiet", "--message", "Create a Poet workspace")

    def _write_files(self, root: Path) -> None:
        YAML().dump(self.params, root / "params.yaml")
        (root / "dvc.yaml").write_bytes((TEMPLATES / "pipeline.yaml").read_bytes())
        (root / ".dvc" / "config").write_bytes((TEMPLATES / "dvc_config.txt").read_bytes())
        with (root / ".gitignore").open("a") as ignored:
            if ignored.tell():
                ignored.write("\n")
            ignored.write(read_template("gitignore.txt"))


def _require_export_pictures(source: CatalogSource) -> None:
    """Some platforms export only the names of their pictures. Without the files, extraction would fail much later."""
    advice = source.table.export.platform.media_steps if source.table.export else ""
    files = list(map(source.find_media.locate, source.references())) if advice else []
    if files and not any(isinstance(file, str) or file.exists() for file in files):
        raise PoetError(f"none of the export's pictures is here; {advice}, or go without them with --column media=")


def _why_nothing_is_kept(source: CatalogSource, dataset: Dataset, dropped: list[DroppedRow]) -> str:
    message = f"no row of {source.file.name} would be kept"
    if "description" in dataset.columns:
        message += f" to learn {dataset.written_column!r} from"
    if dropped:
        message += f"; row {dropped[0].row}: {dropped[0].reason}"
    if any(row.kind in ("pv", "ctr") for row in dropped):
        message += "; see --min-pv, --min-ctr and --no-filter"
    if "caption" in source.table.header:
        message += "; to learn from corrected captions, add --column description=caption"
    return message


def _describe_splits(name: str, items: list[Item]) -> str:
    """Return a line with the size of each split, beside the paper's if it has this data set."""
    counts = Counter(item.split for item in items)
    in_paper = published.SPLITS.get(name.upper(), {})
    sizes = []
    for split in SPLITS:
        comparison = f" (the paper has {in_paper[split]:,})" if split in in_paper else ""
        sizes.append(f"{split} {counts[split]:,}{comparison}")
    return f"{name}: {', '.join(sizes)}"


def _dataset_name(catalog: Path) -> str:
    """Return a name from the catalogue's file, or from its folder if the file's name says nothing."""
    stem = catalog.resolve().parent.name if catalog.stem.lower() in ("catalog", "catalogue") else catalog.stem
    return _slug(stem) or "shop"


def _slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-")
