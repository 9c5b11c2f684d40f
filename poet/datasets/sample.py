"""The synthetic sample shop and lookbook, rendered from a seed."""

import csv
from collections.abc import Collection, Iterable
from pathlib import Path

import numpy as np
from tqdm import tqdm

from poet.datasets.rendering import COLOURS, HEMS, NECKLINES, PATTERNS, SLEEVES, Garment, film, mark_synthetic

# The sample shop: dresses whose looks are in the video, and whose fabric and style are in the aspects.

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


# A lookbook: each video shows several garments in turn, and its description follows their order.

KINDS = {"连衣裙": "连衣裙", "上衣": "上衣", "半身裙": "半身裙", "裤": "长裤"}
LEADS = ("先展示", "接着换上", "然后是", "最后登场的是")


def render_lookbook(folder: Path, videos: int, seed: int) -> None:
    def show(index: int) -> dict[str, object]:
        rng, media = np.random.default_rng([seed, index]), f"videos/{index:05}.mp4"
        garments = [
            Garment(**{name: pick(rng, options) for name, options in LOOKS.items()}, kind=str(kind))
            for kind in rng.permutation(list(KINDS))[: rng.integers(2, len(KINDS) + 1)]
        ]
        film(garments, folder / media, rng)
        leads = [*LEADS[: len(garments) - 1], LEADS[-1]]
        events = [f"{lead}{g.colour}{g.pattern}{KINDS[g.kind]}" for lead, g in zip(leads, garments, strict=True)]
        # No aspects: only the video says what comes when. The traffic passes the default filter.
        return {"id": f"{index:05}", "media": media, "description": "，".join(events) + "。", "pv": 10**6, "ctr": "10%"}

    write_catalog(folder, map(show, tqdm(range(videos), "rendering", unit="video", disable=None)))
