"""Real Chinese text with rendered videos: a clip for each row of an ADGEN-format file, from its visible aspects."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poet.catalog.readers import read_records
from poet.catalog.splits import hashed_split
from poet.datasets.rendering import COLOURS, DRESS, SKIRT, TOP, TROUSERS, Garment, render_video
from poet.datasets.sample import pick, write_catalog
from poet.errors import PoetError
from poet.settings import Split
from poet.text.aspects import Aspect, parse_aspects
from poet.utils.progress import progress

WITHHOLD_PROBABILITY = 0.5  # that a drawn aspect is left off the list, so that only the video tells it
DECOY_COLOURS = 2  # listed though not drawn, as a seller lists every colour on sale

# For each of a garment's looks: the aspect keys that state it, and what is drawn for a value that holds a given word.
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
DEFAULT_LOOKS = {"colour": "灰色", "pattern": "纯色", "neckline": "圆领", "sleeves": "短袖", "hem": "直筒"}


class _Row(NamedTuple):
    file: str  # "train" or "dev"
    line: int
    aspects: str
    description: str


def render_adgen(train: Path, dev: Path, folder: Path, seed: int) -> int:
    """Write a catalogue and its videos into `folder`, and return the number of rows. Raises PoetError for a bad file.

    The dev file becomes the test split, and 5% of the training file becomes the validation split.
    """
    rows = _read_rows("train", train) + _read_rows("dev", dev)
    if not rows:
        raise PoetError("the files hold no rows")
    write_catalog(
        folder, [_render_product(row, folder, seed) for row in progress("rendering", "video", len(rows), rows)]
    )
    return len(rows)


def garment_from_aspects(aspects: Sequence[Aspect], rng: np.random.Generator) -> tuple[Garment, list[Aspect]]:
    """Return the garment to draw, and the aspects as a seller would list them: some withheld, with decoys, shuffled."""
    looks: dict[str, str] = {}
    listed = []
    for aspect in aspects:
        stated = _stated_look(aspect, known=looks)
        looks |= stated
        if not stated or rng.random() >= WITHHOLD_PROBABILITY:
            listed.append(aspect)

    values = {aspect.value for aspect in aspects}
    kind = next((kind for kind in (TROUSERS, TOP, SKIRT) if kind in values), DRESS)
    garment = Garment(**(DEFAULT_LOOKS | looks), kind=kind, buttons=())

    other_colours = [colour for colour in COLOURS if colour != garment.colour and colour not in values]
    if other_colours:
        decoys = [pick(rng, other_colours) for _ in range(DECOY_COLOURS)]
        listed += [Aspect("颜色", colour) for colour in dict.fromkeys(decoys)]
    return garment, [listed[index] for index in rng.permutation(len(listed))]


def _stated_look(aspect: Aspect, known: Collection[str]) -> dict[str, str]:
    """Return the first look that the aspect states and that is not yet known, with what to draw; or nothing."""
    for look, (keys, drawn_for) in VISIBLE.items():
        if look in known or not aspect.key.endswith(keys):
            continue
        for word, drawn in drawn_for.items():
            if word in aspect.value.lower():
                return {look: drawn}
    return {}


def _read_rows(file: str, path: Path) -> list[_Row]:
    rows = []
    for line, record in enumerate(read_records(path), 1):
        if not record:
            continue
        if not all(isinstance(record.get(key), str) for key in ("content", "summary")):
            raise PoetError(f"line {line} of the {file} file needs the texts `content` and `summary`")
        rows.append(_Row(file, line, aspects=record["content"], description=record["summary"]))
    return rows


def _render_product(row: _Row, folder: Path, seed: int) -> dict[str, object]:
    is_dev = row.file == "dev"
    rng = np.random.default_rng([seed, is_dev, row.line])
    item_id = f"{row.file}-{row.line:06}"
    media = f"videos/{item_id}.mp4"
    garment, aspects = garment_from_aspects(parse_aspects(row.aspects), rng)
    render_video([garment], folder / media, rng)
    return {
        "id": item_id,
        "media": media,
        "aspects": "|".join(map(str, aspects)),
        "description": row.description,
        "split": "test" if is_dev else hashed_split(item_id, Split(test=0)),
    }
