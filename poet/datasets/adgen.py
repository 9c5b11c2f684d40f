"""Real Chinese text with drawn videos: a clip for each row of an ADGEN-format file, from its visible aspects."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from poet.catalog.readers import read_records
from poet.catalog.splits import hashed_split
from poet.datasets.rendering import COLOURS, Garment, film
from poet.datasets.sample import pick, write_catalog
from poet.errors import PoetError
from poet.settings import Split
from poet.text.aspects import Aspect, parse_aspects

WITHHELD = 0.5  # the chance that a drawn aspect is left out, so that only the video tells it
DECOYS = 2
# For each look: the keys that state it, and what is drawn for a value that holds a given word.
VISIBLE: dict[str, tuple[tuple[str, ...], Mapping[str, str]]] = {
    "colour": (("颜色",), {"粉": "粉色", "卡其": "棕色", "橙": "橘色"} | {name[0]: name for name in COLOURS}),
    "pattern": (("图案",), {"条纹": "条纹", "波点": "波点", "格子": "格子", "印花": "印花", "碎花": "印花"}),
    "neckline": (
        ("领型",),
        {"圆领": "圆领", "v领": "V领", "方领": "方领", "一字领": "方领", "高领": "高领", "立领": "高领"},
    ),
    "sleeves": (("袖长",), {"无袖": "无袖", "短袖": "短袖", "五分袖": "短袖", "长袖": "长袖", "七分袖": "长袖"}),
    "hem": (
        ("裙型", "裤型", "裤口"),
        {"a字": "伞摆", "大裙摆": "伞摆", "阔腿": "伞摆", "鱼尾": "鱼尾", "微喇": "鱼尾"},
    ),
}
UNSTATED = {"colour": "灰色", "pattern": "纯色", "neckline": "圆领", "sleeves": "短袖", "hem": "直筒"}


def dress_up(aspects: Sequence[Aspect], rng: np.random.Generator) -> tuple[Garment, list[Aspect]]:
    """The garment to draw, and the aspects as a seller would list them."""
    looks, listed = dict[str, str](), []
    for aspect in aspects:
        shown = [
            (look, drawn)
            for look, (keys, words) in VISIBLE.items()
            for word, drawn in words.items()
            if look not in looks and aspect.key.endswith(keys) and word in aspect.value.lower()
        ]
        looks.update(shown[:1])
        if not shown or rng.random() >= WITHHELD:
            listed.append(aspect)
    values = {aspect.value for aspect in aspects}
    kind = next((kind for kind in ("裤", "上衣", "半身裙") if kind in values), "连衣裙")
    garment = Garment(**UNSTATED | looks, kind=kind)
    others = [colour for colour in COLOURS if colour != garment.colour and colour not in values]
    listed += {Aspect("颜色", pick(rng, others)): None for _ in range(DECOYS if others else 0)}
    return garment, [listed[i] for i in rng.permutation(len(listed))]


def render_adgen(train: Path, dev: Path, folder: Path, seed: int) -> int:
    """The dev file is the test split; validation rows are 5% of the training file. Gives the row count."""
    rows = [
        (name, number, record)
        for name, path in (("train", train), ("dev", dev))
        for number, record in enumerate(read_records(path), 1)
        if record
    ]
    for name, number, record in rows:
        if not all(isinstance(record.get(key), str) for key in ("content", "summary")):
            raise PoetError(f"line {number} of the {name} file needs the texts `content` and `summary`")
    if not rows:
        raise PoetError("the files hold no rows")

    def product(name: str, number: int, record: dict[str, str]) -> dict[str, object]:
        rng, item_id = np.random.default_rng([seed, name == "dev", number]), f"{name}-{number:06}"
        garment, aspects = dress_up(parse_aspects(record["content"]), rng)
        film([garment], folder / "videos" / f"{item_id}.mp4", rng)
        return {
            "id": item_id,
            "media": f"videos/{item_id}.mp4",
            "aspects": "|".join(map(str, aspects)),
            "description": record["summary"],
            "split": "test" if name == "dev" else hashed_split(item_id, Split(test=0)),
        }

    write_catalog(folder, (product(*row) for row in tqdm(rows, "rendering", unit="video", disable=None)))
    return len(rows)
