"""A trace as HTML that needs no script and no other file."""

import numpy as np
from PIL import Image, ImageColor

from poet.explaining.phrasebook import phrasebook
from poet.explaining.trace import Trace, Weights
from poet.markup import jpeg_uri, render
from poet.settings import Language
from poet.vision.video import Picture

PART_COLOURS = ("#e6194b", "#3cb44b", "#e6b800", "#4363d8", "#f58231", "#911eb4", "#00b8d4", "#f032e6")
SHOWN_HEIGHT = 160


def render_view(trace: Trace, language: Language, whole_page: bool) -> str:
    return render(
        "poet.explaining",
        "view.html",
        trace=trace,
        say=phrasebook(language),
        language=language,
        whole_page=whole_page,
        colours=PART_COLOURS,
        frames=[_shown(picture) for picture in trace.pictures],
        parts=[_shown(_tinted(picture, maps)) for picture, maps in zip(trace.pictures, trace.part_maps, strict=False)],
    )


def _tinted(picture: Picture, maps: Weights) -> Picture:
    """Each place takes the colour of the part that weighs it most."""
    size = picture.shape[1], picture.shape[0]
    strength = np.array([Image.fromarray(part / part.max()).resize(size, Image.Resampling.BILINEAR) for part in maps])
    colours = np.array([ImageColor.getrgb(PART_COLOURS[part % len(PART_COLOURS)]) for part in range(len(maps))])
    opacity = 0.75 * strength.max(0)[..., None]
    return (picture.mean(-1, keepdims=True) * (1 - opacity) + colours[strength.argmax(0)] * opacity).astype(np.uint8)


def _shown(picture: Picture) -> str:
    image = Image.fromarray(picture)
    image.thumbnail((4 * SHOWN_HEIGHT, 2 * SHOWN_HEIGHT))
    return jpeg_uri(image)
