"""`poet tag`."""

import json
import logging
from typing import Annotated

import typer

from poet.cli.captioning import Aspects, Model, TrustCode, require_any_file

commands = typer.Typer()
log = logging.getLogger("poet")


@commands.command()
def tag(
    media: Annotated[list[str], typer.Argument(help="One product's video, or photos.")],
    aspects: Aspects = None,
    model: Model = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    trust_code: TrustCode = False,
) -> None:
    """List the aspects and details that the media shows, and warn where the seller's aspects contradict it."""
    from poet.tracking.resolve import open_captioner

    require_any_file(media)
    tagging = open_captioner(model, trust_code=trust_code).tag(media, aspects)
    if as_json:
        print(json.dumps(tagging.to_json(), ensure_ascii=False))
        return

    for text, probability in tagging.tags:
        print(f"{probability:4.0%}  {text}", flush=True)
    if not tagging.is_familiar:
        log.warning("There is no product like this in training, so any tags are guesses, and no aspect was checked.")
    elif not tagging.tags:
        log.warning("The detector is sure of nothing in this media.")
    for aspect, shown in tagging.conflicts:
        log.warning("The aspects say %s, but the media shows %s.", aspect, shown.text)
    if tagging.unchecked:
        log.warning("Aspects that the detector cannot judge: %s", " | ".join(map(str, tagging.unchecked)))
