"""`poet caption`, `poet explain` and `poet serve`."""

import json
import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from poet.cli.options import AllowHosts, Clips, Columns, Encoding, Port, TrustCode, allowed_hosts, dataset_from_options
from poet.errors import PoetError
from poet.utils.files import write_text
from poet.utils.processes import unwind_on_terminate
from poet.utils.storage import is_remote

if TYPE_CHECKING:
    from poet.details.caption import Caption
    from poet.guard.constraints import Wishes
    from poet.inference.captioner import Captioner

FRAMES_SHOWN_FOR_A_GOAL = 3

commands = typer.Typer()
log = logging.getLogger("poet")

Aspects = Annotated[str | None, typer.Option(help="As in a catalogue: key:value|key:value.")]
Model = Annotated[str | None, typer.Option(help="A folder, MLflow URI, hub name or openai:NAME. Default: champion.")]
Guard = Annotated[bool, typer.Option(help="Keep out claims that the aspects lack, and unlawful wording.")]


@commands.command()
def caption(
    inputs: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MEDIA|CATALOG]", help="One product's media, a catalogue, or a folder of clips."),
    ] = None,
    aspects: Aspects = None,
    model: Model = None,
    out: Annotated[Path | None, typer.Option(help="For many: a new .xlsx, .csv, .jsonl or .parquet file.")] = None,
    for_import: Annotated[
        bool, typer.Option("--for-import", help="For a platform's export: make --out the file that it imports.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="With --for-import: also the products that have a description.")
    ] = False,
    accepted: Annotated[
        Path | None,
        typer.Option(metavar="SHEET", help="With --for-import: take the captions from this reviewed sheet."),
    ] = None,
    media: Clips = None,
    allow_host: AllowHosts = None,
    candidates: Annotated[int, typer.Option(help="Different captions for each product, up to 10.")] = 1,
    ban: Annotated[list[str] | None, typer.Option(metavar="WORDS", help="Never write these; repeatable.")] = None,
    require: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="Keywords for every caption to hold; repeatable.")
    ] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="Allow these despite the Advertising Law's list.")
    ] = None,
    max_length: Annotated[int | None, typer.Option(help="The most characters in a caption.")] = None,
    style: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A note on tone and form, for a model that takes instructions.")
    ] = None,
    guard: Guard = True,
    column: Columns = None,
    encoding: Encoding = None,
    as_json: Annotated[bool, typer.Option("--json", help="For one product: print JSON, with the doubts.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """Write a description for one product, or for each row of a catalogue."""
    from poet.catalog.readers import READERS
    from poet.cli.catalog_captions import CatalogCommand, column_champions
    from poet.guard.constraints import Wishes
    from poet.inference.instructions import read_style
    from poet.tracking.resolve import open_captioner

    if (overwrite or accepted) and not for_import:
        raise PoetError("--overwrite and --accepted go with --for-import")
    inputs = inputs or []
    if inputs:
        require_any_file(inputs)
    elif not aspects:
        raise PoetError("name a product's media, its --aspects, or a catalogue")
    style_note = read_style(style, dataset_from_options(None, encoding=encoding).encoding) if style else ""
    wishes = Wishes(
        candidates=candidates,
        banned=tuple(ban or ()),
        max_length=max_length,
        guard=guard,
        allowed=tuple(allow or ()),
        style=style_note,
        required=tuple(require or ()),
    )
    sheets = [name for name in inputs if Path(name).suffix.lower() in READERS]
    folders = [name for name in inputs if Path(name).is_dir()]
    if not sheets and not folders:
        if out or media or for_import:
            raise PoetError("--out, --media and --for-import are for a catalogue; one product's caption is printed")
        if champions := column_champions(model):
            captioners = {column: open_captioner(name, trust_code=trust_code) for column, name in champions.items()}
            _caption_columns(captioners, inputs, aspects, wishes, as_json)
        else:
            _caption_product(open_captioner(model, trust_code=trust_code), inputs, aspects, wishes, as_json)
        return

    if as_json:
        raise PoetError("--json is for one product; for a catalogue, write --out FILE.jsonl")
    if len(inputs) == 2 and len(sheets) == len(folders) == 1 and not media:  # the folder holds the sheet's clips
        inputs = sheets
        media = Path(folders[0])
    if len(inputs) > 1 or aspects or not out:
        raise PoetError("caption many products with: poet caption CATALOG|FOLDER [--media DIR] --out FILE")
    dataset = dataset_from_options(column, clips=media, encoding=encoding, allow_hosts=allowed_hosts(allow_host))
    command = CatalogCommand(inputs[0], dataset, model, trust_code, wishes)
    if for_import:
        command.write_import(out, overwrite, accepted)
    else:
        command.write_captions(out)


def _caption_product(
    captioner: "Captioner", media: list[str], aspects: str | None, wishes: "Wishes", as_json: bool
) -> None:
    from poet.inference.reply import Captions

    request = captioner.make_request(media, aspects, wishes)
    result = captioner.generate_one(request)
    if as_json:
        reply = Captions.of(request, result, captioner.unused_aspects(request.aspects), captioner.note)
        print(reply.model_dump_json())
        return
    has_lines = any("\n" in text for text in result.captions)
    print(*result.captions, sep="\n\n" if has_lines else "\n", flush=True)
    _log_doubts(result.checked)


def _caption_columns(
    captioners: dict[str, "Captioner"], media: list[str], aspects: str | None, wishes: "Wishes", as_json: bool
) -> None:
    """Print one product's captions behind each column's name. In JSON, the further columns are under `columns`."""
    from poet.inference.columns import reads_alike, with_features
    from poet.inference.reply import Captions

    first = next(iter(captioners.values()))
    (shared,) = with_features(first, [first.make_request(media, aspects, wishes)])
    replies = {}
    for column, captioner in captioners.items():
        request = shared if reads_alike(first, captioner) else captioner.make_request(media, aspects, wishes)
        try:
            result = captioner.generate_one(request)
        except PoetError as error:
            raise PoetError(f"{column}: {error}") from None
        reply = Captions.of(request, result, captioner.unused_aspects(request.aspects), captioner.note)
        replies[column] = reply.model_dump(mode="json")
        if not as_json:
            print(*(f"{column}: {text}" for text in result.captions), sep="\n", flush=True)
            _log_doubts(result.checked, column)
    if as_json:
        first_reply = replies.pop(next(iter(replies)))
        print(json.dumps(first_reply | {"columns": replies}, ensure_ascii=False))


def _log_doubts(captions: Sequence["Caption"], column: str = "caption") -> None:
    """A line for each caption goes to standard error, so that standard output can be piped."""
    from poet.inference.doubts import list_doubts

    for number, caption in enumerate(captions, 1):
        name = f"{column.capitalize()} {number}" if len(captions) > 1 else f"The {column}"
        verdict = f"needs review ({' | '.join(list_doubts(caption))})" if caption.needs_review else "no doubts"
        log.warning("%s has confidence %s and %s.", name, f"{caption.confidence:.0%}", verdict)


@commands.command()
def explain(
    media: Annotated[list[str] | None, typer.Argument(help="One product's video or photos, if it has any.")] = None,
    aspects: Aspects = None,
    model: Model = None,
    out: Annotated[Path, typer.Option(help="A new .html file.")] = Path("explanation.html"),
    guard: Guard = True,
    language: Annotated[Literal["zh", "en"] | None, typer.Option(help="Of the labels. Default: the caption's.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Show what a caption rests on: parts, aspects, goals, and each word's attention."""
    from poet.guard.constraints import Wishes
    from poet.inference.view import ExplanationView
    from poet.text.segmentation import language_of
    from poet.tracking.resolve import open_captioner
    from poet.web.explanation_file import render_explanation

    if media:
        require_any_file(media)
    elif not aspects:
        raise PoetError("name a product's media, or its --aspects")
    if out.exists() or out.suffix.lower() not in (".html", ".htm"):
        raise PoetError(f"--out takes a new .html file, and {out} {'exists already' if out.exists() else 'is none'}")

    captioner = open_captioner(model, trust_code=trust_code)
    request = captioner.make_request(media, aspects, Wishes(guard=guard))
    result = captioner.generate_one(request)
    best = result.checked[0]
    explanation = captioner.explain(request, result)
    view = ExplanationView.of(request, result, explanation)
    write_text(out, render_explanation(view, best, captioner.note, language or language_of(best.text)))

    print(best.text, flush=True)
    _log_doubts([best])
    for goal in explanation.goals:
        if goal.frames is not None:
            strongest = goal.frames.argsort()[::-1][:FRAMES_SHOWN_FOR_A_GOAL]
            frames = ", ".join(f"{index + 1} ({goal.frames[index]:.0%})" for index in strongest)
            print(f"  {goal.text}  <- frames {frames}")
    print(f"The view is in {out}.")


@commands.command()
def serve(
    model: Model = None,
    host: Annotated[str, typer.Option(help="Beyond loopback, POET_TOKEN must be set.")] = "127.0.0.1",
    port: Port = 8000,
    max_upload: Annotated[float, typer.Option(min=0.001, help="Megabytes in one request.")] = 1000,
    max_queue: Annotated[int, typer.Option(min=1, help="Requests at once; more are refused.")] = 64,
    trust_code: TrustCode = False,
) -> None:
    """Serve captions over HTTP, with a page for people."""
    if not find_spec("aiohttp_cors"):
        raise PoetError("serving is an extra; in a clone of Poet, run: pip install '.[serve]'")

    from poet.tracking.resolve import pin_version, resolve_model
    from poet.web.api import make_app
    from poet.web.following import follow
    from poet.web.service import Limits
    from poet.workspace.services import require_free

    limits = Limits.for_host(host, max_upload, max_queue)
    require_free(port, "--port", host)
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    unwind_on_terminate()
    os.environ["RAY_ADDRESS"] = "local"  # a team's cluster has a Serve of its own, which this must not replace
    version = pin_version(model)
    with resolve_model(version, trust_code) as (folder, options), suppress(KeyboardInterrupt):
        from poet.cluster.serving import serving  # which reads RAY_ADDRESS as it is imported

        with serving(version, folder, options, partial(make_app, limits=limits), host, port, max_queue) as server:
            print(f"Model {version}")
            print(f"Page  {address}")
            print(f"API   POST {address}/captions, described at /openapi.json")
            print("Stop with Ctrl-C.", flush=True)
            follow(model, server, trust_code)


def require_any_file(inputs: list[str]) -> None:
    """Fail before a model is loaded. A file that is missing among others is only left out."""
    if not any(is_remote(name) or Path(name).expanduser().exists() for name in inputs):
        raise PoetError(f"{inputs[0]}: no such file")
