"""`poet ratings`: people's judgements of the captions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer

from poet.cli.options import DatasetName, chosen_dataset
from poet.errors import PoetError
from poet.evaluation.records import FinishedCell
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
    from poet.evaluation.ratings import export_sheet

    if out.suffix.lower() != ".xlsx" or out.exists():
        raise PoetError(f"--out takes a new .xlsx file, not {out}")
    workspace = Workspace.here()
    name, first_seeds = chosen_dataset(workspace, dataset), dict[str, FinishedCell]()
    for done in finished_cells(workspace):
        if done.cell.dataset == name and (not model or done.cell.model in model):
            first_seeds.setdefault(done.cell.model, done)
    if (lacking := set(model or ()) - first_seeds.keys()) or not first_seeds:
        raise PoetError(f"{name} has no result for {', '.join(sorted(lacking)) or 'any model'}; run `dvc repro`")
    rows = export_sheet(workspace, list(first_seeds.values()), items, out)
    print(f"Wrote {rows:,} rows to {out}. The media paths are within data/raw/{name}.")


@commands.command("import")
def import_(sheets: Annotated[list[Path], typer.Argument(help="One filled sheet for each rater.")]) -> None:
    """Log the means and the raters' agreement to MLflow. The next `dvc repro` adds them to the report."""
    from poet.evaluation.ratings import CRITERIA, import_sheets
    from poet.tracking.runs import log_ratings

    workspace = Workspace.here()
    ratings = import_sheets(workspace, sheets)
    log_ratings(workspace, ratings)
    print(f"{'model':<21}", *(f"{name:>10}" for name in CRITERIA))
    table: dict[str, Mapping[str, float | None]] = {**ratings.means, "Krippendorff's alpha": ratings.agreement}
    for title, values in table.items():
        print(f"{title:<21}", *(f"{'-':>10}" if values.get(n) is None else f"{values[n]:10.2f}" for n in CRITERIA))
