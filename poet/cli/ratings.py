"""`poet ratings`: people's judgements of the captions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from poet.cli.options import DatasetName, resolve_dataset_name
from poet.errors import PoetError
from poet.evaluation.records import Cell
from poet.workspace.layout import Workspace, finished_cells

commands = typer.Typer(name="ratings", help="Have people rate captions blind.", no_args_is_help=True)


@commands.command()
def export(
    out: Annotated[Path, typer.Option(help="The .xlsx file to write.")],
    dataset: DatasetName = None,
    model: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: every model with a result.")] = None,
    items: Annotated[int, typer.Option(min=1, help="Test items to draw.")] = 100,
) -> None:
    """Write a shuffled sheet without model names. Give each rater a copy."""
    from poet.catalog.items import load_items
    from poet.evaluation.ratings import export_sheet

    if out.suffix.lower() != ".xlsx" or out.exists():
        raise PoetError(f"--out takes a new .xlsx file, not {out}")
    workspace = Workspace.here()
    name = resolve_dataset_name(workspace, dataset)
    cells = _first_seeds(workspace, name, model or [])
    caption_files = {cell.model: workspace.outputs(cell).captions for cell in cells}
    all_items = load_items(workspace.data(name).items)
    rows = export_sheet(workspace.ratings, name, all_items, caption_files, sample_size=items, out=out)
    print(f"Wrote {rows:,} rows to {out}. The media paths are within data/raw/{name}.")


@commands.command("import")
def import_(sheets: Annotated[list[Path], typer.Argument(help="One filled sheet for each rater.")]) -> None:
    """Log the means and the raters' agreement to MLflow. The next `dvc repro` adds them to the report."""
    from poet.evaluation.ratings import CRITERIA, import_sheets
    from poet.tracking.runs import log_ratings

    workspace = Workspace.here()
    ratings = import_sheets(workspace.ratings, sheets)
    log_ratings(workspace, ratings)

    print(f"{'model':<21}", *(f"{criterion:>10}" for criterion in CRITERIA))
    table: dict[str, Mapping[str, float | None]] = {**ratings.means, "Krippendorff's alpha": ratings.agreement}
    for title, values in table.items():
        print(f"{title:<21}", *(_format_rating(values.get(criterion)) for criterion in CRITERIA))


def _first_seeds(workspace: Workspace, dataset: str, models: Sequence[str]) -> list[Cell]:
    """Return the first finished cell of each of these models, or of every model if none is named."""
    cells: dict[str, Cell] = {}
    for done in finished_cells(workspace):
        is_wanted = not models or done.cell.model in models
        if done.cell.dataset == dataset and is_wanted:
            cells.setdefault(done.cell.model, done.cell)

    missing = sorted(set(models) - cells.keys())
    if missing or not cells:
        raise PoetError(f"{dataset} has no result for {', '.join(missing) or 'any model'}; run `dvc repro`")
    return list(cells.values())


def _format_rating(value: float | None) -> str:
    return f"{'-':>10}" if value is None else f"{value:10.2f}"
