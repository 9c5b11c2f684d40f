"""Commands that use a trained model."""

import os
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from poet.cli.options import Clips, Columns, Encoding, Port, dataset_from
from poet.errors import PoetError
from poet.utils.storage import as_location, is_remote

commands = typer.Typer()

Aspects = Annotated[str | None, typer.Option(help="As in a catalogue: key:value|key:value.")]
Model = Annotated[str | None, typer.Option(help="A folder, an MLflow URI or a hub name. Default: the champion.")]
Guard = Annotated[bool, typer.Option(help="Keep out claims that the aspects lack, and unlawful wording.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the Python class that a model may hold.")]


def _require_files(inputs: list[str]) -> None:
    """Before a model is loaded. One that is missing among others is only left out."""
    if not any(is_remote(name) or Path(name).expanduser().exists() for name in inputs):
        raise PoetError(f"{inputs[0]}: no such file")


@commands.command()
def caption(
    inputs: Annotated[
        list[str],
        typer.Argument(metavar="MEDIA|CATALOG", help="One product's media, a catalogue, or a folder of clips."),
    ],
    aspects: Aspects = None,
    model: Model = None,
    out: Annotated[Path | None, typer.Option(help="For many: a new .xlsx, .csv, .jsonl or .parquet file.")] = None,
    media: Clips = None,
    candidates: Annotated[int, typer.Option(help="Different captions for each product, up to 10.")] = 1,
    ban: Annotated[list[str] | None, typer.Option(metavar="WORDS", help="Never write these; repeatable.")] = None,
    allow: Annotated[
        list[str] | None, typer.Option(metavar="WORDS", help="Allow these despite the Advertising Law's list.")
    ] = None,
    max_length: Annotated[int | None, typer.Option(help="The most characters in a caption.")] = None,
    guard: Guard = True,
    column: Columns = None,
    encoding: Encoding = None,
    trust_code: TrustCode = False,
) -> None:
    """Write a description for one product, or for each row of a catalogue."""
    from poet.catalog.readers import READERS
    from poet.guard.constraints import Wishes

    _require_files(inputs)
    wishes = Wishes(candidates, tuple(ban or ()), max_length, guard, tuple(allow or ()))
    sheets, folders = (
        [name for name in inputs if Path(name).suffix.lower() in READERS],
        [n for n in inputs if Path(n).is_dir()],
    )
    if not sheets and not folders:
        if out or media:
            raise PoetError("--out and --media are for a catalogue; one product's caption is printed")
        from poet.tracking.resolve import open_captioner

        print(*open_captioner(model, trust_code=trust_code).candidates(inputs, aspects, wishes), sep="\n")
        return
    if len(sheets) == len(folders) == 1 and len(inputs) == 2 and not media:
        inputs, media = sheets, Path(folders[0])
    if len(inputs) > 1 or aspects or not out:
        raise PoetError("caption many products with: poet caption CATALOG|FOLDER [--media DIR] --out FILE")
    from poet.catalog.source import open_source
    from poet.cluster.captioning import run_where_fastest
    from poet.inference.catalog_files import require_new
    from poet.inference.catalog_job import caption_catalog
    from poet.tracking.resolve import resolve_model
    from poet.utils.processes import unwind_on_terminate

    unwind_on_terminate()
    require_new(out)
    with (
        open_source(as_location(inputs[0]), dataset_from(column, clips=media, encoding=encoding)) as source,
        resolve_model(model, trust_code=trust_code) as (folder, options),
    ):
        rows, failed = caption_catalog(source, folder, options, wishes, out, run_where_fastest)
    print(f"Wrote {rows - failed:,} captions to {out}" + f"; {failed:,} rows have an `error`" * bool(failed))
    raise typer.Exit(int(failed == rows))


@commands.command()
def explain(
    media: Annotated[list[str], typer.Argument(help="One product's video, or photos.")],
    aspects: Aspects = None,
    model: Model = None,
    out: Annotated[Path, typer.Option(help="A new .html file.")] = Path("explanation.html"),
    guard: Guard = True,
    language: Annotated[Literal["zh", "en"] | None, typer.Option(help="Of the labels. Default: the model's.")] = None,
    trust_code: TrustCode = False,
) -> None:
    """Show what a caption rests on: parts, aspects, goals, and each word's attention."""
    _require_files(media)
    if out.exists() or out.suffix.lower() not in (".html", ".htm"):
        raise PoetError(f"--out takes a new .html file, and {out} {'exists already' if out.exists() else 'is none'}")
    from poet.guard.constraints import Wishes
    from poet.inference.view import render_view
    from poet.text.segmentation import language_of
    from poet.tracking.resolve import open_captioner
    from poet.utils.files import write_text

    captioner = open_captioner(model, trust_code=trust_code)
    request = captioner.make_request(media, aspects, Wishes(guard=guard))
    found = captioner.explain(request, captioner.generate_one(request))
    write_text(out, render_view(found, language or language_of(found.caption), whole_page=True))
    print(found.caption)
    for goal in found.goals:
        if goal.frames is not None:
            frames = ", ".join(f"{i + 1} ({goal.frames[i]:.0%})" for i in goal.frames.argsort()[::-1][:3])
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
    from importlib.util import find_spec

    if not all(map(find_spec, ("nicegui", "aiohttp_cors"))):
        raise PoetError("serving is an extra; in a clone of Poet, run: pip install '.[serve]'")
    from poet.tracking.resolve import resolve_model
    from poet.utils.processes import unwind_on_terminate
    from poet.web.service import Limits, is_loopback
    from poet.workspace.services import require_free

    if len(token := os.environ.get("POET_TOKEN", "")) < 16 and (token or not is_loopback(host)):
        raise PoetError(f"to listen on {host}, set POET_TOKEN to a secret of at least 16 characters")
    require_free(port, "--port", host)
    unwind_on_terminate()
    os.environ["RAY_ADDRESS"] = "local"  # a team's cluster has a Serve of its own, which this must not replace
    with resolve_model(model, trust_code=trust_code) as (folder, options), suppress(KeyboardInterrupt):
        from poet.cluster.serving import serving

        limits = Limits(int(max_upload * 10**6), max_queue, token)
        with serving(folder, options, partial(_make_site, limits=limits), host, port, max_queue):
            address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
            print(
                f"Page  {address}\nAPI   POST {address}/captions, described at /openapi.json\nStop with Ctrl-C.",
                flush=True,
            )
            while True:
                time.sleep(1)


def _make_site(model: Any, limits: Any) -> Any:
    from poet.web.page import make_site  # only the replica needs the page's libraries

    return make_site(model, limits)
