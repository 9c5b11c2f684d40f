"""`poet caption`."""

from pathlib import Path
from typing import Annotated

import typer

from poet.cli.options import Columns, dataset_from
from poet.errors import PoetError

commands = typer.Typer()


@commands.command()
def caption(
    inputs: Annotated[list[Path], typer.Argument(metavar="MEDIA|CATALOG", help="One product's media, or a catalogue.")],
    aspects: Annotated[str | None, typer.Option(help="As in a catalogue: key:value|key:value.")] = None,
    model: Annotated[str | None, typer.Option(help="A folder or an MLflow URI. Default: the champion.")] = None,
    out: Annotated[Path | None, typer.Option(help="For a catalogue: the .jsonl file to write.")] = None,
    column: Columns = None,
) -> None:
    """Write a description for one product, or for each row of a catalogue."""
    from poet.catalog.table import CATALOG_SUFFIXES, read_table

    if missing := [path for path in inputs if not path.is_file()]:
        raise PoetError(f"{missing[0]}: no such file")
    if inputs[0].suffix.lower() not in CATALOG_SUFFIXES:
        if out:
            raise PoetError("--out is for a catalogue; one product's caption is printed")
        from poet.api import Captioner

        print(Captioner.load(model).caption(inputs, aspects))
        return
    if len(inputs) > 1 or aspects or not out or out.suffix.lower() != ".jsonl":
        raise PoetError("caption a catalogue with: poet caption CATALOG --out FILE.jsonl")
    if out.exists():
        raise PoetError(f"{out} exists already; name a new file")
    table = read_table(inputs[0], dataset_from(column).columns)
    from poet.api import Captioner
    from poet.batch import caption_catalog

    failed = caption_catalog(Captioner.load(model), table, inputs[0].parent, out)
    print(f"Wrote {len(table.rows) - failed:,} captions to {out}" + f"; {failed:,} rows have an `error`" * bool(failed))
    raise typer.Exit(int(0 < failed == len(table.rows)))
