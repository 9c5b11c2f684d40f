"""Commands that make or change a workspace."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from poet.cli.options import Columns, CtrUnit, DatasetName, chosen_dataset, dataset_from, pairs
from poet.errors import PoetError
from poet.workspace.layout import Workspace

commands = typer.Typer()


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    preset: Annotated[Literal["sample", "paper"], typer.Option(help="Settings to start from.")] = "sample",
    catalog: Annotated[Path | None, typer.Option(help="Your catalogue. It is copied, with its media.")] = None,
    name: Annotated[str | None, typer.Option(help="A name for the catalogue's data set.")] = None,
    features: Annotated[
        list[str] | None, typer.Option(metavar="NAME=DIR", help="A data set released as features; repeatable.")
    ] = None,
    models: Annotated[str | None, typer.Option(help="Models to train, joined by commas, or `all`.")] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Seeds for each model.")] = 1,
    column: Columns = None,
    ctr_unit: CtrUnit = "auto",
) -> None:
    """Make a workspace in which `dvc repro` works."""
    from poet.workspace.creation import Plan

    plan = Plan()
    if catalog:
        plan.add_catalog(catalog, dataset_from(column, ctr_unit), name)
    for dataset, source in pairs(features, "--features").items():
        plan.add_release(dataset, Path(source).expanduser(), dataset_from(column))
    if preset == "paper":
        plan.follow_paper()
    plan.choose_cells(models or ("all" if preset == "paper" else None), seeds)
    workspace = plan.create(folder)
    go_there = "" if workspace.root == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    print(*plan.notes, f"The workspace is ready. Next: {go_there}dvc repro", sep="\n")


@commands.command()
def update(catalog: Path, dataset: DatasetName = None) -> None:
    """Copy a newer export of the catalogue, and its media, into the workspace."""
    from poet.catalog.table import read_table
    from poet.workspace.importing import import_catalog

    workspace = Workspace.here()
    name = chosen_dataset(workspace, dataset)
    source, raw = workspace.settings.datasets[name], workspace.data(name).raw
    if name in workspace.settings.rendered or source.release:
        raise PoetError(f"{name} is no imported catalogue; start from your catalogue with `poet init DIR --catalog`")
    if catalog.suffix.lower() != Path(source.catalog).suffix.lower():
        raise PoetError(f"datasets.{name}.catalog is {source.catalog}; export in that format, or change the setting")
    import_catalog(catalog, read_table(catalog, source.columns), raw / source.catalog)
    print(f"Copied into {raw.relative_to(workspace.root)}. Next: dvc repro")


@commands.command()
def refit_parts(dataset: DatasetName = None) -> None:
    """Learn parts from today's training media at the next `dvc repro`, which extracts everything again."""
    from poet.stages.part_media import write_list

    workspace = Workspace.here()
    write_list(workspace, chosen_dataset(workspace, dataset))
    print("The list of media is renewed. Next: dvc repro")


@commands.command()
def publish() -> None:
    """Log the workspace's results to MLflow again, for example after runs were deleted there."""
    from poet.stages import publish as stage

    stage.run(Workspace.here(), force=True)
