"""Draws garments, and renders them as short MP4s in which they sway, turn and drift."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

CANVAS_SIZE = 200  # a garment is drawn on a square of this side
VIDEO_SIZE = 128
FRAME_COUNT = 12
FRAME_RATE = 6
# One thread, so that the same seed gives the same bytes whatever the core count.
ENCODER_OPTIONS = {"preset": "veryfast", "crf": "20", "threads": "1"}

DRESS = "连衣裙"
TOP = "上衣"
SKIRT = "半身裙"
TROUSERS = "裤"

OUTLINE_COLOUR = (50, 50, 55)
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

# Stretches of an outline's right half, in hundredths of the canvas: x from the middle, and y from the top.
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
TOP_HEM = [(18, 74), (0, 74)]

BUTTON_PLACES = {"胸前": (-8, 41), "腰间": (7, 58), "裙摆": (-3, 86)}  # in the outlines' units
BUTTON_RADIUS = 4
CURTAIN_SHARE = 0.4  # of a frame's height


@dataclass(frozen=True)
class Garment:
    """What to draw, by the names in the tables above."""

    colour: str
    pattern: str
    neckline: str
    sleeves: str
    hem: str
    kind: str = DRESS
    buttons: tuple[str, ...] = ()  # a colour for each of BUTTON_PLACES


def render_video(garments: Sequence[Garment], path: Path, rng: np.random.Generator, curtain: bool = False) -> None:
    """Write an MP4 that shows the garments one after another, each for as long.

    A curtain is a band that passes once over the picture, and so hides each place in some of the frames.
    """
    pictures = [draw_garment(garment, rng).convert("RGBa") for garment in garments]
    background = _background(rng)
    phases = rng.uniform(0, 2 * math.pi, 4)
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path.absolute()), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, ENCODER_OPTIONS)
        stream.width = stream.height = VIDEO_SIZE
        for index in range(FRAME_COUNT):
            picture = pictures[index * len(pictures) // FRAME_COUNT]
            sway, turn, drift, zoom = np.sin(phases + 2 * math.pi * index / FRAME_COUNT)
            posed = _pose(
                picture, angle=0.1 * sway, squeeze=0.92 + 0.08 * turn, shift=0.05 * drift, zoom=0.92 + 0.06 * zoom
            )
            frame = background.copy()
            frame.paste(posed, mask=posed)
            if curtain:
                _draw_curtain(frame, background, position=phases[0] / math.tau + index / FRAME_COUNT)
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def draw_garment(garment: Garment, rng: np.random.Generator) -> Image.Image:
    """Return the garment on a transparent canvas. Its width, shade and pattern vary a little with `rng`."""
    right_half = _right_outline(garment)
    left_half = [(-x, y) for x, y in reversed(right_half)]
    stretch = rng.uniform(0.92, 1.08)
    polygon = [((50 + x * stretch) * CANVAS_SIZE / 100, y * CANVAS_SIZE / 100) for x, y in right_half + left_half]
    silhouette = Image.new("L", (CANVAS_SIZE, CANVAS_SIZE))
    ImageDraw.Draw(silhouette).polygon(polygon, 255)
    edge = ImageChops.subtract(silhouette, silhouette.filter(ImageFilter.MinFilter(3)))

    picture = _cloth(garment, rng)
    picture.paste(OUTLINE_COLOUR, mask=edge)
    picture.putalpha(silhouette)
    for (x, y), colour in zip(BUTTON_PLACES.values(), garment.buttons, strict=False):
        centre = ((50 + x) * CANVAS_SIZE / 100, y * CANVAS_SIZE / 100)
        ImageDraw.Draw(picture).circle(centre, BUTTON_RADIUS * CANVAS_SIZE / 100, COLOURS[colour], OUTLINE_COLOUR)
    return picture


def _right_outline(garment: Garment) -> list[tuple[int, int]]:
    if garment.kind == TROUSERS:
        return [(0, 8), *LEGS[garment.hem]]
    if garment.kind == SKIRT:
        # A dress's lower half, widened and stretched to fill the canvas.
        side = [(x + 2, 2 * y - 100 if y > 70 else y - 10) for x, y in HEMS[garment.hem][:-1]]
        return [(0, 26), (13, 26), *side, (0, 92)]
    hem = TOP_HEM if garment.kind == TOP else HEMS[garment.hem]
    return [*NECKLINES[garment.neckline], *SLEEVES[garment.sleeves], *hem]


def _cloth(garment: Garment, rng: np.random.Generator) -> Image.Image:
    """Fill the canvas with the garment's colour, and repeat its pattern in a darker or lighter shade."""
    colour = np.array(COLOURS[garment.colour]) + rng.integers(-10, 11, 3)
    is_light = colour.mean() > 150
    pattern_colour = colour * 0.45 if is_light else colour * 0.35 + 165

    tile_size = rng.uniform(20, 26)
    y, x = (np.mgrid[:CANVAS_SIZE, :CANVAS_SIZE] / tile_size + rng.random()) % 1 - 0.5  # from each tile's centre
    petal_radius = 0.24 + 0.14 * np.cos(5 * np.arctan2(y, x))
    masks = {
        "纯色": np.zeros_like(x, bool),
        "条纹": abs(y) < 0.16,
        "波点": np.hypot(x, y) < 0.22,
        "格子": (abs(x) < 0.09) | (abs(y) < 0.09),
        "印花": np.hypot(x, y) < petal_radius,
    }
    pixels = np.where(masks[garment.pattern][..., None], pattern_colour, colour)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _background(rng: np.random.Generator) -> Image.Image:
    grey = rng.integers(175, 205)
    tint = rng.integers(-8, 9, 3)
    return Image.new("RGB", (VIDEO_SIZE, VIDEO_SIZE), tuple((grey + tint).tolist()))


def _draw_curtain(frame: Image.Image, background: Image.Image, position: float) -> None:
    """Cover a band of the frame. It starts at a share of the height, and wraps round from the bottom to the top."""
    band = background.crop((0, 0, VIDEO_SIZE, round(CURTAIN_SHARE * VIDEO_SIZE)))
    top = round(position % 1 * VIDEO_SIZE)
    frame.paste(band, (0, top))
    frame.paste(band, (0, top - VIDEO_SIZE))


def _pose(picture: Image.Image, angle: float, squeeze: float, shift: float, zoom: float) -> Image.Image:
    """Rotate, narrow, shift and scale a canvas into a video's frame."""
    cos = math.cos(angle)
    sin = math.sin(angle)
    to_canvas = np.array([[cos / squeeze, sin / squeeze], [-sin, cos]]) * CANVAS_SIZE / VIDEO_SIZE / zoom
    offset = CANVAS_SIZE / 2 - to_canvas @ (VIDEO_SIZE * np.array([0.5 + shift, 0.5]))
    matrix = np.column_stack([to_canvas, offset]).ravel().tolist()
    posed = picture.transform((VIDEO_SIZE, VIDEO_SIZE), Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
    return posed.convert("RGBA")
