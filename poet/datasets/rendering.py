"""Draws garments, and films them as short MP4s."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from poet.catalog.source import SYNTHETIC_MARK

# A garment as a picture with a transparent background.

SIDE = 200  # of the square canvas; the shapes below are in hundredths of it, right half only
COLOURS = {
    "红色": (205, 35, 45),
    "蓝色": (40, 85, 200),
    "绿色": (40, 145, 75),
    "黄色": (245, 205, 45),
    "黑色": (30, 30, 34),
    "白色": (250, 250, 248),
    "粉色": (245, 155, 190),
    "紫色": (125, 60, 165),
    "灰色": (125, 127, 132),
    "棕色": (120, 75, 40),
    "橘色": (240, 130, 30),
}
PATTERNS = ("纯色", "条纹", "波点", "格子", "印花")
NECKLINES = {
    "圆领": [(0, 27), (5, 26), (9, 23), (11, 19), (11, 13)],
    "V领": [(0, 39), (11, 13)],
    "方领": [(0, 31), (12, 31), (12, 13)],
    "高领": [(0, 2), (8, 2), (8, 13)],
}
SLEEVES = {
    "无袖": [(17, 14), (16, 32)],
    "短袖": [(19, 14), (34, 27), (27, 37), (17, 32)],
    "长袖": [(19, 14), (31, 26), (44, 60), (35, 63), (24, 38), (17, 33)],
}
HEMS = {
    "直筒": [(15, 48), (17, 62), (17, 96), (0, 96)],
    "伞摆": [(13, 48), (22, 68), (37, 92), (20, 96), (0, 97)],
    "鱼尾": [(14, 48), (18, 60), (10, 80), (28, 97), (17, 94), (9, 98), (0, 94)],
}
LEGS = {
    "直筒": [(15, 8), (19, 28), (18, 96), (4, 96), (0, 36)],
    "伞摆": [(15, 8), (19, 28), (32, 96), (3, 96), (0, 36)],
    "鱼尾": [(15, 8), (19, 28), (15, 66), (27, 96), (2, 96), (6, 66), (0, 36)],
}


@dataclass(frozen=True)
class Garment:
    colour: str
    pattern: str
    neckline: str
    sleeves: str
    hem: str
    kind: str = "连衣裙"  # or 上衣, 半身裙, 裤


def _outline(garment: Garment) -> list[tuple[int, int]]:
    if garment.kind == "裤":
        return [(0, 8), *LEGS[garment.hem]]
    if garment.kind == "半身裙":
        return [
            (0, 26),
            (13, 26),
            *((x + 2, 2 * y - 100 if y > 70 else y - 10) for x, y in HEMS[garment.hem][:-1]),
            (0, 92),
        ]
    lower = [(18, 74), (0, 74)] if garment.kind == "上衣" else HEMS[garment.hem]
    return [*NECKLINES[garment.neckline], *SLEEVES[garment.sleeves], *lower]


def _cloth(garment: Garment, rng: np.random.Generator) -> Image.Image:
    colour = np.array(COLOURS[garment.colour]) + rng.integers(-10, 11, 3)
    contrast = colour * 0.45 if colour.mean() > 150 else colour * 0.35 + 165
    period = rng.uniform(20, 26)
    y, x = (np.mgrid[:SIDE, :SIDE] / period + rng.random()) % 1 - 0.5
    petals = 0.24 + 0.14 * np.cos(5 * np.arctan2(y, x))
    marks = {
        "纯色": np.zeros_like(x, bool),
        "条纹": abs(y) < 0.16,
        "波点": np.hypot(x, y) < 0.22,
        "格子": (abs(x) < 0.09) | (abs(y) < 0.09),
        "印花": np.hypot(x, y) < petals,
    }[garment.pattern]
    return Image.fromarray(np.where(marks[..., None], contrast, colour).clip(0, 255).astype(np.uint8))


def draw(garment: Garment, rng: np.random.Generator) -> Image.Image:
    half, build = _outline(garment), rng.uniform(0.92, 1.08)
    points = half + [(-x, y) for x, y in reversed(half)]
    shape = Image.new("L", (SIDE, SIDE))
    ImageDraw.Draw(shape).polygon([((50 + x * build) * SIDE / 100, y * SIDE / 100) for x, y in points], 255)
    picture = _cloth(garment, rng)
    picture.paste((50, 50, 55), mask=ImageChops.subtract(shape, shape.filter(ImageFilter.MinFilter(3))))
    picture.putalpha(shape)
    return picture


# A short MP4 of drawn garments that sway, turn and drift.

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
