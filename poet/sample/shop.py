"""The sample shop: dresses whose looks are in the video, and whose fabric and style are in the aspects."""

import csv
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from poet.sample.drawing import COLOURS, HEMS, NECKLINES, PATTERNS, SLEEVES, Garment
from poet.sample.filming import film, mark_synthetic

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
OPENINGS = ("这款{0}{1}连衣裙", "一条{0}{1}连衣裙", "{0}{1}连衣裙上新")


def pick(rng: np.random.Generator, options: Collection[str]) -> str:
    return list(options)[rng.integers(len(options))]


def _description(dress: Garment, fabric: str, style: str, rng: np.random.Generator) -> str:
    opening = pick(rng, OPENINGS).format(dress.colour, dress.pattern)
    cut = f"{dress.neckline}{PRAISE[dress.neckline]}，{dress.sleeves}{PRAISE[dress.sleeves]}"
    hem = f"{dress.hem}剪裁{PRAISE[dress.hem]}"
    return f"{opening}，{cut}，{hem}。{fabric}面料{FABRICS[fabric]}，{STYLES[style]}。"


def _aspects(dress: Garment, fabric: str, style: str, rng: np.random.Generator) -> str:
    """As a seller lists them: every colour on sale, and none of the cut."""
    other_colours = rng.permutation([colour for colour in LOOKS["colour"] if colour != dress.colour])[:2]
    colours = rng.permutation([dress.colour, *other_colours])
    aspects = ["类型:连衣裙", f"材质:{fabric}", f"风格:{style}", *(f"颜色:{colour}" for colour in colours)]
    return "|".join([*aspects, f"尺码:{pick(rng, ('S', 'M', 'L', 'XL'))}"])


def write_catalog(folder: Path, rows: Iterable[dict[str, object]]) -> None:
    rows = list(rows)
    with (folder / "catalog.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    mark_synthetic(folder)


def render_shop(folder: Path, videos: int, seed: int) -> None:
    def product(index: int) -> dict[str, object]:
        rng = np.random.default_rng([seed, index])  # per product, so that a larger shop keeps the smaller
        dress = Garment(**{name: pick(rng, options) for name, options in LOOKS.items()})
        fabric, style, media = pick(rng, FABRICS), pick(rng, STYLES), f"videos/{index:05}.mp4"
        film([dress], folder / media, rng)
        return {
            "id": f"{index:05}",
            "media": media,
            "aspects": _aspects(dress, fabric, style, rng),
            "description": _description(dress, fabric, style, rng),
            "pv": round(rng.lognormal(np.log(300_000), 0.8)),
            "ctr": f"{rng.lognormal(np.log(0.08), 0.35):.2%}",
        }

    write_catalog(folder, map(product, tqdm(range(videos), "rendering", unit="video", disable=None)))
