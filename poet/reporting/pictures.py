"""Curves and thumbnails as data URIs, so that the report is one file."""

import io
import math
from collections.abc import Sequence

from PIL import Image

from poet.errors import MediaError
from poet.markup import data_uri, jpeg_uri
from poet.storage import Location
from poet.vision.frames import sample_frames
from poet.workspace.records import FinishedCell

CURVES = {"train/loss": "Training loss", "val/loss": "Validation loss", "val/CIDEr": "Validation CIDEr (greedy)"}
THUMBNAILS, THUMBNAIL_SIZE = 4, 128


def curves(cells: Sequence[FinishedCell]) -> str | None:
    """A line for each trained cell, coloured by model."""
    if not (cells := [done for done in cells if done.training.history]):
        return None
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    names = [name for name in CURVES if name in cells[0].training.history[-1] or name == "train/loss"]
    models, figure = list(dict.fromkeys(done.cell.model for done in cells)), Figure((12, 3.4), layout="constrained")
    lines = {}
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for done in cells:
            values, index = (
                [epoch.get(name, math.nan) for epoch in done.training.history],
                models.index(done.cell.model),
            )
            style = {"color": f"C{index % 10}", "linestyle": "-" if index < 10 else "--", "linewidth": 1.2}
            (lines[done.cell.model],) = axes.plot(range(1, len(values) + 1), values, **style)
        axes.set(title=CURVES[name], xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False, fontsize="small")
    with matplotlib.rc_context({"svg.hashsalt": "poet", "svg.fonttype": "none"}):  # the same bytes every time
        figure.savefig(content := io.BytesIO(), format="svg", metadata={"Date": None})
    return data_uri("svg+xml", content)


def thumbnails(paths: Sequence[Location]) -> list[str]:
    try:
        pictures = sample_frames(paths, THUMBNAILS, THUMBNAIL_SIZE)
    except MediaError:  # released features have no pictures, and raw data may not have been pulled
        return []
    return [jpeg_uri(Image.fromarray(picture)) for picture in pictures]
