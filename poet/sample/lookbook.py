"""A lookbook: each video shows several garments in turn, and its description follows their order."""

from pathlib import Path

import numpy as np
from tqdm import tqdm

from poet.sample.drawing import Garment
from poet.sample.filming import film
from poet.sample.shop import LOOKS, pick, write_catalog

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
