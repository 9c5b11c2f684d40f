"""Commands that only read: a catalogue, a video, captions, results."""

import json
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from poet.cli.options import Clips, Columns, CtrUnit, Encoding, Json, LanguageChoice, NoFilter, dataset_from
from poet.errors import PoetError
from poet.models.registry import MODELS
from poet.settings import Filter, Split
from poet.utils.files import decode_filename, read_json_lines
from poet.utils.storage import as_location
from poet.workspace.layout import Workspace

commands = typer.Typer()
ROWS_SHOWN = 20


@commands.command()
def check(
    catalog: str,
    as_json: Json = False,
    skip_media: Annotated[bool, typer.Option("--skip-media", help="Do not open the media files.")] = False,
    no_filter: NoFilter = False,
    media: Clips = None,
    column: Columns = None,
    ctr_unit: CtrUnit = "auto",
    encoding: Encoding = None,
    language: LanguageChoice = "auto",
) -> None:
    """Show which rows of a catalogue would be kept, and why the others would not."""
    from poet.catalog import curation
    from poet.catalog.source import open_source
    from poet.catalog.traffic import TrafficFilter, has_traffic

    workspace = Workspace.find()
    thresholds = workspace.settings.filter if workspace else Filter()
    shares = workspace.settings.split if workspace else Split(group_descriptions=True)
    dataset = dataset_from(column, ctr_unit, media, encoding=encoding, language=language)
    with open_source(as_location(catalog), dataset) as source:
        if not (is_counted := has_traffic(source.table)):
            typer.echo("note: the catalogue has no pv or ctr column, so no row is filtered by traffic", err=True)
        traffic = TrafficFilter.for_table(source.table, thresholds, ctr_unit) if is_counted and not no_filter else None
        found = curation.check(source, dataset, traffic, shares, open_media=not skip_media)
        if note := source.unmatched_note():
            typer.echo(f"note: {note}", err=True)
    if as_json:
        kept = [
            {"id": item.id, "aspects": list(map(str, item.aspects)), "descriptions": item.descriptions}
            for item in found.items
        ]
        dropped = [{key: value for key, value in row.record().items() if key != "kind"} for row in found.dropped]
        clips = {"unmatched_clips": list(map(decode_filename, source.find_media.unmatched()))} if media else {}
        print(json.dumps({"kept": kept, "dropped": dropped} | clips, ensure_ascii=False))
        return
    print(found.summary())
    faults_first = sorted(found.dropped, key=lambda row: row.kind in ("pv", "ctr"))
    for row in faults_first[:ROWS_SHOWN]:
        print(f"  row {row.row}, id {row.id!r}: {row.reason}")
    if len(faults_first) > ROWS_SHOWN:
        print(f"  and {len(faults_first) - ROWS_SHOWN:,} more; --json lists all")
    if any(item.descriptions for item in found.items):
        print(found.outlook())


@commands.command()
def frames(
    media: Annotated[list[str], typer.Argument(help="A video, or photos.")],
    out: Annotated[Path, typer.Option(help="A folder for the PNGs.")],
    count: Annotated[int, typer.Option(min=1, max=256)] = 30,
) -> None:
    """Save the sampled frames, upright and at full size, as numbered PNGs."""
    from PIL import Image

    from poet.vision.frames import sample_frames

    if any(out.glob("[0-9][0-9][0-9].png")):
        raise PoetError(f"{out} holds numbered PNGs already; name another folder")
    pictures = sample_frames(list(map(as_location, media)), count)
    for file in pictures.unread:
        typer.echo(f"note: {file}", err=True)
    out.mkdir(parents=True, exist_ok=True)
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(out / f"{number:03}.png", compress_level=1)
    print(f"Wrote {len(pictures)} of at most {count} frames to {out}")


@commands.command()
def score(
    predictions: Path,
    references: Path,
    language: Annotated[Literal["zh", "en", "none"], typer.Option(help="`none` splits on spaces.")],
    as_json: Json = False,
) -> None:
    """Score captions against references. Both are JSON Lines of `id` and `caption`."""
    from poet.evaluation import metrics
    from poet.evaluation.pairing import paired_captions

    captions, truths = paired_captions(predictions, references)
    scores = metrics.score(metrics.tokenized(captions, truths, language))
    if 1 < len(captions) < metrics.MIN_ITEMS_FOR_CIDER:
        typer.echo(f"note: CIDEr says little on {len(captions)} items", err=True)
    if as_json:
        print(json.dumps({name: scores.values.get(name) for name in metrics.METRICS}))
        for name, reason in scores.not_computed.items():
            typer.echo(f"note: {name} is not computed: {reason}", err=True)
    else:
        print(*scores.lines(), sep="\n")


@commands.command()
def models() -> None:
    """List the models that params.yaml can name."""
    for name, entry in MODELS.items():
        print(f"{name:<21}{entry.summary}")


@commands.command()
def results(examples: Annotated[int, typer.Option(min=0, help="Captions to show for each data set.")] = 3) -> None:
    """Print the workspace's test scores and some captions."""
    from poet.evaluation.records import DatasetInfo, by_dataset
    from poet.workspace.layout import finished_cells

    workspace = Workspace.here()
    if not (finished := finished_cells(workspace)):
        raise PoetError("there are no results yet; run `dvc repro`")
    columns = ("BLEU-1", "BLEU-4", "METEOR", "ROUGE_L", "CIDEr")
    for dataset, cells in by_dataset(finished).items():
        synthetic = DatasetInfo.load(workspace.data(dataset).about).synthetic
        print(f"\nTest scores on {dataset}" + " (synthetic data: they say nothing about real products)" * synthetic)
        print(f"{'model':<21}seed", *(f"{name:>8}" for name in columns))
        for done in cells:
            values = (f"{done.evaluation.test[n]:8.1f}" if n in done.evaluation.test else f"{'-':>8}" for n in columns)
            print(f"{done.cell.model:<21}{done.cell.seed:>4}", *values)
        for name, reason in cells[0].evaluation.not_computed.items():
            print(f"{name} is not computed: {reason}")
        best = max(cells, key=lambda done: done.ranking).cell
        print(f"Best on validation rows: {best.model}. The scores and captions here are without the guard.")
        for row in islice(read_json_lines(workspace.outputs(best).captions), examples):
            print(f"\n{row['id']}  {' | '.join(row['aspects'])}")
            print(f"  {best.model + ':':<11}{row['caption']}\n  reference: {row['references'][0]}")
