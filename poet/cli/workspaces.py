"""Commands that make or change a workspace."""

import re
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from poet.cli.options import (
    AllowHosts,
    Clips,
    Columns,
    CtrUnit,
    DatasetName,
    Encoding,
    LanguageChoice,
    NoFilter,
    TrustCode,
    dataset_from_options,
    parse_assignments,
    resolve_dataset_name,
)
from poet.errors import PoetError
from poet.settings import Filter
from poet.utils.storage import absolute, as_location
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.workspace.start_model import StartModel

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    preset: Annotated[Literal["sample", "paper"], typer.Option(help="Settings to start from.")] = "sample",
    catalog: Annotated[str | None, typer.Option(help="Your catalogue. It is copied, with its media.")] = None,
    media: Clips = None,
    allow_host: AllowHosts = None,
    traffic: Annotated[
        str | None, typer.Option(help="A file or a quoted glob of exports with id, pv and clicks.")
    ] = None,
    traffic_days: Annotated[int, typer.Option(help="The window over which exports are summed.")] = 30,
    min_pv: Annotated[int, typer.Option(min=0, help="A row stays if its page views are above this,")] = Filter().min_pv,
    min_ctr: Annotated[float, typer.Option(min=0, max=0.999, help="and its rate above this.")] = Filter().min_ctr,
    no_filter: NoFilter = False,
    name: Annotated[str | None, typer.Option(help="A name for the catalogue's data set.")] = None,
    write: Annotated[
        str | None, typer.Option(metavar="COLUMNS", help="The columns to learn to write, such as description,title.")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", metavar="MODEL", help="Start from this model's folder or MLflow URI.")
    ] = None,
    trust_code: TrustCode = False,
    features: Annotated[
        list[str] | None, typer.Option(metavar="NAME=DIR", help="A data set released as features; repeatable.")
    ] = None,
    models: Annotated[str | None, typer.Option(help="Models to train, joined by commas, or `all`.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Seeds for each model.")] = 1,
    column: Columns = None,
    ctr_unit: CtrUnit = "auto",
    encoding: Encoding = None,
    language: LanguageChoice = "auto",
) -> None:
    """Make a workspace in which `dvc repro` works."""
    from poet.catalog.source import open_source
    from poet.workspace.creation import WorkspacePlan

    if (media or traffic) and not catalog:
        raise PoetError("--media and --traffic go with --catalog")
    if (write or start_from) and not catalog:
        raise PoetError("--write and --from go with --catalog")
    if start_from and features:
        raise PoetError("a model from --from cannot read the released features of --features")
    if catalog and Path(catalog).is_dir():
        raise PoetError("--catalog takes a sheet with descriptions; name the folder of clips with --media")

    plan = WorkspacePlan(follows_paper=preset == "paper")
    plan.update({"filter": {"enabled": not no_filter, "min_pv": min_pv, "min_ctr": min_ctr}})
    with ExitStack() as stack:
        if start_from:
            plan.start = stack.enter_context(_open_start_model(start_from, trust_code))
        if catalog:
            exports = {"source": absolute(traffic), "days": traffic_days} if traffic else None
            entry = dataset_from_options(
                column,
                ctr_unit,
                media,
                source=absolute(catalog),
                traffic=exports,
                encoding=encoding,
                language=language,
                allow_hosts=allow_host or [],
            )
            source = stack.enter_context(open_source(as_location(catalog), entry))
            columns = [header.strip() for header in re.split("[,，]", write)] if write else []
            plan.add_catalog(source, entry, name, columns)
        for dataset, release_folder in parse_assignments(features, "--features").items():
            entry = dataset_from_options(column, encoding=encoding, language=language)
            plan.add_release(dataset, Path(release_folder).expanduser(), entry)
        if preset == "paper":
            plan.follow_paper()
            models = models or "all"
        plan.choose_cells(models, seeds)
        workspace = plan.create(folder)

    go_there = "" if workspace.root == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    print(*plan.notes, f"The workspace is ready. Next: {go_there}dvc repro", sep="\n")


@contextmanager
def _open_start_model(name: str, trust_code: bool) -> Iterator["StartModel"]:
    """Yield the model that --from names. A download from MLflow lasts as long as the block."""
    from poet.inference.loading import is_hub_name, load_captioner
    from poet.tracking.resolve import resolve_model
    from poet.workspace.start_model import StartModel

    if is_hub_name(name):
        raise PoetError(
            f"--from takes the folder or the MLflow URI of a model that Poet trained, and {name} is neither"
        )
    with resolve_model(name, trust_code) as (folder, options):
        start = StartModel(folder)
        load_captioner(folder, options)  # which refuses code that is not trusted, before a workspace comes to hold it
        yield start


@commands.command()
def update(
    catalog: Annotated[str | None, typer.Argument(help="Default: datasets.NAME.source in params.yaml.")] = None,
    merge: Annotated[bool, typer.Option("--merge", help="Correct and add rows by id, and keep all others.")] = False,
    allow_loss: Annotated[bool, typer.Option("--allow-loss", help="Accept an export with far fewer rows.")] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Put back what the last update replaced.")] = False,
    allow_host: AllowHosts = None,
    dataset: DatasetName = None,
    column: Columns = None,
    encoding: Encoding = None,
) -> None:
    """Take in a newer export of the catalogue, with its media and traffic, or a sheet of corrections."""
    from poet.tracking.reviews import take_reviews
    from poet.workspace.columns import catalog_update
    from poet.workspace.importing import undo_update
    from poet.workspace.updating import NO_CHANGE

    workspace = Workspace.here()
    name = resolve_dataset_name(workspace, dataset)
    first = workspace.settings.datasets_sharing(name)[0]
    if merge and name != first:
        header = workspace.settings.datasets[name].written_column
        raise PoetError(f"{name} is corrected by a sheet's column {header!r}; merge that with --dataset {first}")
    entry = workspace.settings.datasets[first]
    options = dataset_from_options(column, encoding=encoding, allow_hosts=allow_host or [])
    if undo and (catalog or merge):
        raise PoetError("--undo takes no catalogue")
    if (merge and not catalog) or (column and not merge):
        raise PoetError("merge a sheet of corrections with: poet update SHEET --merge [--column NAME=YOURS]")

    if undo:
        undone_files = undo_update(workspace, first).relative_to(workspace.root)
        notes = [f"The last update is undone. Its files are in {undone_files}."]
    elif merge and catalog:
        notes = catalog_update(workspace, first, encoding, options.allow_hosts).merge(catalog, options.columns)
    elif catalog or entry.source or entry.traffic:
        notes = catalog_update(workspace, first, encoding, options.allow_hosts).take_export(catalog, allow_loss)
        if reviews := take_reviews(Workspace.here(), first):  # with the settings that the export may have changed
            notes = [note for note in notes if note != NO_CHANGE] + reviews
    else:
        notes = take_reviews(workspace, first) or catalog_update(workspace, first).take_export()
    print(*notes, "Next: dvc repro", sep="\n")


@commands.command()
def upgrade(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")] = False,
) -> None:
    """Bring an older workspace's files and registered models up to this release, keeping your own settings."""
    from poet.tracking.migration import migrate_versions
    from poet.workspace.upgrade import plan_upgrade

    workspace = Workspace.here()
    changes = plan_upgrade(workspace)
    for change in changes:
        print(change.diff(), end="\n\n")
        if not dry_run:
            change.apply()

    migrated = 0
    for version in migrate_versions(workspace, dry_run):
        print(f"{version} {'would be' if dry_run else 'is'} migrated, so that MLflow loads it beside this release.")
        migrated += 1

    if not (changes or migrated):
        print("The workspace is up to date.")
    elif dry_run:
        print("Nothing was changed. Next: poet upgrade")
    else:
        print("The workspace is upgraded. Next: dvc repro")


@commands.command()
def refit_parts(dataset: DatasetName = None) -> None:
    """Learn parts from today's training media at the next `dvc repro`, which extracts everything again."""
    from poet.stages.part_media import write_part_media

    workspace = Workspace.here()
    write_part_media(workspace, resolve_dataset_name(workspace, dataset))
    print("The list of media is renewed. Next: dvc repro")


@commands.command()
def publish() -> None:
    """Log the workspace's results to MLflow again, for example after runs were deleted there."""
    from poet.stages import publish as stage

    stage.run(Workspace.here(), force=True)
