"""A short MP4 of drawn garments that sway, turn and drift."""

import math
from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image

from poet.catalog.media import SYNTHETIC_MARK
from poet.sample.drawing import SIDE, Garment, draw

SIZE, FRAMES, RATE = 128, 12, 6


def mark_synthetic(folder: Path) -> None:
    (folder / SYNTHETIC_MARK).write_text("These videos were rendered by Poet. They show no real product.\n")


def film(garments: Sequence[Garment], path: Path, rng: np.random.Generator) -> None:
    """One after another, each for as long."""
    pictures = [draw(garment, rng).convert("RGBa") for garment in garments]
    wall = Image.new("RGB", (SIZE, SIZE), tuple(int(c) for c in rng.integers(175, 205) + rng.integers(-8, 9, 3)))
    phases = rng.uniform(0, 2 * math.pi, 4)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w") as container:
        # One thread, so that the same seed gives the same bytes whatever the core count.
        stream = container.add_stream("libx264", RATE, {"preset": "veryfast", "crf": "20", "threads": "1"})
        stream.width = stream.height = SIZE
        for index in range(FRAMES):
            sway, turn, drift, zoom = np.sin(phases + 2 * math.pi * index / FRAMES)
            picture = pictures[index * len(pictures) // FRAMES]
            moved = _placed(picture, 0.1 * sway, 0.92 + 0.08 * turn, 0.05 * drift, 0.92 + 0.06 * zoom)
            frame = wall.copy()
            frame.paste(moved, mask=moved)
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def _placed(picture: Image.Image, angle: float, squeeze: float, shift: float, zoom: float) -> Image.Image:
    cos, sin = math.cos(angle), math.sin(angle)
    to_source = np.array([[cos / squeeze, sin / squeeze], [-sin, cos]]) * SIDE / SIZE / zoom
    offset = SIDE / 2 - to_source @ (SIZE * np.array([0.5 + shift, 0.5]))
    matrix = np.column_stack([to_source, offset]).ravel().tolist()
    return picture.transform((SIZE, SIZE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR).convert("RGBA")
