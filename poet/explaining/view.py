"""A trace as HTML that needs no script and no other file."""

import base64
import io
from importlib.resources import files

import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image, ImageColor

from poet.explaining.phrasebook import phrasebook
from poet.explaining.trace import Trace, Weights
from poet.settings import Language
from poet.vision.video import Picture

PART_COLOURS = ("#e6194b", "#3cb44b", "#e6b800", "#4363d8", "#f58231", "#911eb4", "#00b8d4", "#f032e6")
SHOWN_HEIGHT = 160


def render_view(trace: Trace, language: Language, whole_page: bool) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string((files("poet.explaining") / "view.html").read_text("utf-8"))
    return template.render(
        trace=trace,
        say=phrasebook(language),
        language=language,
        whole_page=whole_page,
        colours=PART_COLOURS,
        frames=[_data_uri(picture) for picture in trace.pictures],
        parts=[
            _data_uri(_tinted(picture, maps)) for picture, maps in zip(trace.pictures, trace.part_maps, strict=False)
        ],
    )


def _tinted(picture: Picture, maps: Weights) -> Picture:
    """Each place takes the colour of the part that weighs it most."""
    size = picture.shape[1], picture.shape[0]
    strength = np.array([Image.fromarray(part / part.max()).resize(size, Image.Resampling.BILINEAR) for part in maps])
    colours = np.array([ImageColor.getrgb(PART_COLOURS[part % len(PART_COLOURS)]) for part in range(len(maps))])
    opacity = 0.75 * strength.max(0)[..., None]
    return (picture.mean(-1, keepdims=True) * (1 - opacity) + colours[strength.argmax(0)] * opacity).astype(np.uint8)


def _data_uri(picture: Picture) -> str:
    image = Image.fromarray(picture)
    image.thumbnail((4 * SHOWN_HEIGHT, 2 * SHOWN_HEIGHT))
    image.save(content := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
