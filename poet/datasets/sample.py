"""The synthetic samples, rendered from a seed.

The shop sells dresses whose looks are in the video, and whose fabric and style are in the aspects.
Each video of the lookbook shows several garments in turn, and its description follows their order.
The dresses of "buttons" differ in small details, which move and are at times hidden.
"""

import csv
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from poet.catalog.source import SYNTHETIC_MARKER_FILE
from poet.datasets.rendering import (
    BUTTON_PLACES,
    COLOURS,
    DRESS,
    HEMS,
    NECKLINES,
    PATTERNS,
    SKIRT,
    SLEEVES,
    TOP,
    TROUSERS,
    Garment,
    render_video,
)
from poet.utils.progress import progress

Row = dict[str, object]

LOOKS = {
    "colour": list(COLOURS)[:8],
    "pattern": list(PATTERNS[:4]),
    "neckline": list(NECKLINES),
    "sleeves": list(SLEEVES),
    "hem": list(HEMS),
}
FABRICS = {"纯棉": "柔软透气", "雪纺": "轻盈飘逸", "真丝": "光滑亲肤", "亚麻": "清爽自然", "针织": "弹力舒适"}
STYLES = {"通勤": "上班穿干练得体", "甜美": "约会穿温柔可爱", "休闲": "周末出游轻松自在", "复古": "拍照很有韵味"}
PRAISE = {
    "圆领": "简洁大方",
    "V领": "修饰脸型",
    "方领": "露出锁骨",
    "高领": "优雅保暖",
    "无袖": "清凉利落",
    "短袖": "活动自如",
    "长袖": "遮住手臂",
    "直筒": "线条流畅",
    "伞摆": "灵动显瘦",
    "鱼尾": "勾勒曲线",
}
OPENINGS = ("这款{colour}{pattern}连衣裙", "一条{colour}{pattern}连衣裙", "{colour}{pattern}连衣裙上新")
SIZES = ("S", "M", "L", "XL")
MEDIAN_PAGE_VIEWS = 300_000
MEDIAN_CLICK_RATE = 0.08

KIND_NAMES = {DRESS: "连衣裙", TOP: "上衣", SKIRT: "半身裙", TROUSERS: "长裤"}
TRANSITIONS = ("先展示", "接着换上", "然后是")
LAST_TRANSITION = "最后登场的是"


def render_shop(folder: Path, videos: int, seed: int) -> None:
    """Write the sample shop's catalogue and videos into `folder`."""
    _render_catalog(folder, videos, seed, _shop_product)


def render_lookbook(folder: Path, videos: int, seed: int) -> None:
    """Write the lookbook's catalogue and videos into `folder`."""
    _render_catalog(folder, videos, seed, _lookbook_show)


def render_buttons(folder: Path, videos: int, seed: int) -> None:
    """Write the catalogue and videos of dresses with buttons into `folder`."""
    _render_catalog(folder, videos, seed, _buttoned_dress)


def write_catalog(folder: Path, rows: Sequence[Row]) -> None:
    """Write catalog.csv, and the file that marks the folder's videos as synthetic."""
    with (folder / "catalog.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    (folder / SYNTHETIC_MARKER_FILE).write_text("These videos were rendered by Poet. They show no real product.\n")


def pick(rng: np.random.Generator, options: Collection[str]) -> str:
    """Return one of the options at random."""
    return list(options)[rng.integers(len(options))]


def _render_catalog(
    folder: Path, videos: int, seed: int, render_row: Callable[[Path, np.random.Generator], Row]
) -> None:
    rows = []
    for index in progress("rendering", "video", videos, range(videos)):
        rng = np.random.default_rng([seed, index])  # one for each row, so that a larger sample holds the smaller
        item_id = f"{index:05}"
        media = f"videos/{item_id}.mp4"
        rows.append({"id": item_id, "media": media, **render_row(folder / media, rng)})
    write_catalog(folder, rows)


def _random_garment(kind: str, rng: np.random.Generator) -> Garment:
    looks = {look: pick(rng, options) for look, options in LOOKS.items()}
    return Garment(**looks, kind=kind, buttons=())


def _shop_product(video: Path, rng: np.random.Generator) -> Row:
    dress = _random_garment(DRESS, rng)
    fabric = pick(rng, FABRICS)
    style = pick(rng, STYLES)
    render_video([dress], video, rng)
    return {
        "aspects": _aspects(dress, fabric, style, rng),
        "description": _description(dress, fabric, style, rng),
        "pv": round(rng.lognormal(np.log(MEDIAN_PAGE_VIEWS), sigma=0.8)),
        "ctr": f"{rng.lognormal(np.log(MEDIAN_CLICK_RATE), sigma=0.35):.2%}",
    }


def _aspects(dress: Garment, fabric: str, style: str, rng: np.random.Generator) -> str:
    """List the aspects as a seller does: every colour on sale, and nothing of the cut."""
    other_colours = rng.permutation([colour for colour in LOOKS["colour"] if colour != dress.colour])[:2]
    colours = rng.permutation([dress.colour, *other_colours])
    aspects = ["类型:连衣裙", f"材质:{fabric}", f"风格:{style}"]
    aspects += [f"颜色:{colour}" for colour in colours]
    aspects.append(f"尺码:{pick(rng, SIZES)}")
    return "|".join(aspects)


def _description(dress: Garment, fabric: str, style: str, rng: np.random.Generator) -> str:
    opening = pick(rng, OPENINGS).format(colour=dress.colour, pattern=dress.pattern)
    cut = f"{dress.neckline}{PRAISE[dress.neckline]}，{dress.sleeves}{PRAISE[dress.sleeves]}"
    hem = f"{dress.hem}剪裁{PRAISE[dress.hem]}"
    return f"{opening}，{cut}，{hem}。{fabric}面料{FABRICS[fabric]}，{STYLES[style]}。"


def _lookbook_show(video: Path, rng: np.random.Generator) -> Row:
    kinds = rng.permutation(list(KIND_NAMES))
    count = rng.integers(2, len(kinds) + 1)
    garments = [_random_garment(str(kind), rng) for kind in kinds[:count]]
    render_video(garments, video, rng)
    transitions = [*TRANSITIONS[: count - 1], LAST_TRANSITION]
    clauses = [
        f"{transition}{garment.colour}{garment.pattern}{KIND_NAMES[garment.kind]}"
        for transition, garment in zip(transitions, garments, strict=True)
    ]
    return _row_without_aspects(clauses)


def _buttoned_dress(video: Path, rng: np.random.Generator) -> Row:
    dress = _random_garment(DRESS, rng)
    other_colours = [colour for colour in LOOKS["colour"] if colour != dress.colour]
    buttons = {place: pick(rng, other_colours) for place in BUTTON_PLACES}
    render_video([replace(dress, buttons=tuple(buttons.values()))], video, rng, curtain=True)
    clauses = [f"{place}有{colour}纽扣" for place, colour in buttons.items()]
    return _row_without_aspects([f"这款{dress.colour}连衣裙", *clauses])


def _row_without_aspects(clauses: Sequence[str]) -> Row:
    """Return a row of which only the video tells anything. Its traffic passes the default filter."""
    return {"description": "，".join(clauses) + "。", "pv": 10**6, "ctr": "10%"}
