"""Commands that make or change a workspace."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from poet.cli.options import Columns, CtrUnit, dataset_from
from poet.errors import PoetError
from poet.workspace.layout import Workspace

commands = typer.Typer()
DatasetName = Annotated[str | None, typer.Option("--dataset", help="Default: the first in params.yaml.")]


def _chosen(workspace: Workspace, dataset: str | None) -> str:
    if dataset is not None and dataset not in workspace.settings.datasets:
        raise PoetError(f"params.yaml has no data set {dataset!r}")
    return dataset or workspace.settings.matrix.datasets[0]


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path(),
    preset: Annotated[Literal["sample"], typer.Option(help="Settings to start from.")] = "sample",
    catalog: Annotated[Path | None, typer.Option(help="Your catalogue. It is copied, with its media.")] = None,
    name: Annotated[str | None, typer.Option(help="A name for the catalogue's data set.")] = None,
    column: Columns = None,
    ctr_unit: CtrUnit = "auto",
) -> None:
    """Make a workspace in which `dvc repro` works."""
    from poet.workspace.creation import Plan

    plan = Plan()
    if catalog:
        plan.add_catalog(catalog, dataset_from(column, ctr_unit), name)
    workspace = plan.create(folder)
    go_there = "" if workspace.root == Path.cwd() else f"cd {shlex.quote(str(folder))} && "
    print(*plan.notes, f"The workspace is ready. Next: {go_there}dvc repro", sep="\n")


@commands.command()
def update(catalog: Path, dataset: DatasetName = None) -> None:
    """Copy a newer export of the catalogue, and its media, into the workspace."""
    from poet.catalog.table import read_table
    from poet.workspace.importing import import_catalog

    workspace = Workspace.here()
    name = _chosen(workspace, dataset)
    source, raw = workspace.settings.datasets[name], workspace.data(name).raw
    if name in workspace.settings.rendered:
        raise PoetError(f"{name} is rendered, not imported; start from your catalogue with `poet init DIR --catalog`")
    if catalog.suffix.lower() != Path(source.catalog).suffix.lower():
        raise PoetError(f"datasets.{name}.catalog is {source.catalog}; export in that format, or change the setting")
    import_catalog(catalog, read_table(catalog, source.columns), raw / source.catalog)
    print(f"Copied into {raw.relative_to(workspace.root)}. Next: dvc repro")


@commands.command()
def refit_parts(dataset: DatasetName = None) -> None:
    """Learn parts from today's training media at the next `dvc repro`, which extracts everything again."""
    from poet.stages.part_media import write_list

    workspace = Workspace.here()
    write_list(workspace, _chosen(workspace, dataset))
    print("The list of media is renewed. Next: dvc repro")


@commands.command()
def publish() -> None:
    """Log the workspace's results to MLflow again, for example after runs were deleted there."""
    from poet.stages import publish as stage

    stage.run(Workspace.here(), force=True)
