"""Commands that only read: a catalogue, a video, captions."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from poet.catalog.items import NO_DESCRIPTION
from poet.cli.options import (
    AllowHosts,
    Clips,
    Columns,
    CtrUnit,
    Encoding,
    Json,
    LanguageChoice,
    NoFilter,
    allowed_hosts,
    dataset_from_options,
)
from poet.errors import PoetError
from poet.models.registry import MODELS
from poet.settings import Filter
from poet.utils.files import decode_filename
from poet.utils.storage import as_location
from poet.workspace.layout import Workspace

if TYPE_CHECKING:
    from poet.catalog.curation import CurationResult

DROPPED_ROWS_SHOWN = 20

commands = typer.Typer()


@commands.command()
def check(
    catalog: str,
    as_json: Json = False,
    skip_media: Annotated[bool, typer.Option("--skip-media", help="Do not download or open media.")] = False,
    no_filter: NoFilter = False,
    media: Clips = None,
    allow_host: AllowHosts = None,
    column: Columns = None,
    ctr_unit: CtrUnit = "auto",
    encoding: Encoding = None,
    language: LanguageChoice = "auto",
) -> None:
    """Show how a catalogue is read, which rows would be kept, and why the others would not."""
    from poet.catalog import curation
    from poet.catalog.local_media import with_local_media
    from poet.catalog.shares import shop_split
    from poet.catalog.source import open_source
    from poet.catalog.traffic import TrafficFilter, has_traffic
    from poet.catalog.understanding import Understanding

    workspace = Workspace.find()
    thresholds = workspace.settings.filter if workspace else Filter()
    shares = (lambda _: workspace.settings.split) if workspace else shop_split
    dataset = dataset_from_options(column, ctr_unit, media, encoding=encoding, language=language)
    with open_source(as_location(catalog), dataset) as source:
        traffic = None
        if not has_traffic(source.table):
            _print_note("the catalogue has no pv or ctr column, so no row is filtered by traffic")
        elif not no_filter:
            traffic = TrafficFilter.for_table(source.table, thresholds, ctr_unit)
        if not skip_media:
            source = with_local_media(source, allowed_hosts(allow_host))
        curated = curation.check(source, dataset, traffic, shares, open_media=not skip_media)
        named_media = source.media_by_id()
        if note := source.unmatched_note():
            _print_note(note)
    for note in curated.notes():
        _print_note(note)

    understanding = Understanding.of(source.table)
    if as_json:
        output = _curation_as_json(curated, named_media) | {"read_as": asdict(understanding)}
        if media:
            output["unmatched_clips"] = [decode_filename(name) for name in source.find_media.unmatched()]
        print(json.dumps(output, ensure_ascii=False))
    else:
        _print_curation(curated)
        print("", *understanding.lines(curated, named_media), sep="\n")
        if any(item.descriptions for item in curated.items):
            print(curated.outlook())


def _curation_as_json(curated: "CurationResult", named_media: dict[str, list[str]]) -> dict[str, Any]:
    kept = []
    for item in sorted([*curated.items, *curated.undescribed], key=lambda item: item.rows[0]):
        entry = {
            "id": item.id,
            "media": named_media[item.id],
            "aspects": list(map(str, item.aspects)),
            "descriptions": item.descriptions,
        }
        kept.append({**entry, "model_written": True} if item.is_model_written else entry)
    dropped = []
    for row in curated.dropped:
        dropped.append({key: value for key, value in row.record().items() if key != "kind"})
    return {"kept": kept, "dropped": dropped}


def _print_curation(curated: "CurationResult") -> None:
    print(curated.summary())
    # Low traffic is no fault, and neither is a description that is yet to be written.
    faults_first = sorted(curated.dropped, key=lambda row: row.kind in ("pv", "ctr") or row.reason == NO_DESCRIPTION)
    for row in faults_first[:DROPPED_ROWS_SHOWN]:
        print(f"  row {row.row}, id {row.id!r}: {row.reason}")
    not_shown = len(faults_first) - DROPPED_ROWS_SHOWN
    if not_shown > 0:
        print(f"  and {not_shown:,} more; --json lists all")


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
        _print_note(str(file))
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
    from poet.evaluation.pairing import read_caption_pairs

    captions, reference_texts = read_caption_pairs(predictions, references)
    scores = metrics.score(metrics.tokenize_corpus(captions, reference_texts, language))
    if 1 < len(captions) < metrics.MIN_ITEMS_FOR_CIDER:
        _print_note(f"CIDEr says little on {len(captions)} items")
    if as_json:
        values = scores.values
        print(json.dumps({name: values.get(name) for name in metrics.METRICS}))
        for name, reason in scores.not_computed.items():
            _print_note(f"{name} is not computed: {reason}")
    else:
        print(*scores.format_lines(), sep="\n")


@commands.command()
def models() -> None:
    """List the models that params.yaml can name."""
    for name, entry in MODELS.items():
        print(f"{name:<21}{entry.summary}")


def _print_note(text: str) -> None:
    typer.echo(f"note: {text}", err=True)
