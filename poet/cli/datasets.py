"""Commands that make inputs for a workspace: a landmark detector, and catalogues of public data sets."""

import os
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from poet.errors import PoetError
from poet.settings import Parts, Vision
from poet.utils.files import write_json_lines
from poet.workspace.layout import Workspace

commands = typer.Typer()


@commands.command()
def train_landmarks(
    deepfashion: Annotated[Path, typer.Argument(help="DeepFashion's folder.")],
    out: Annotated[Path | None, typer.Option(help="Default: parts.detector in params.yaml.")] = None,
    photos: Annotated[int, typer.Option(min=1, help="The most to use; 1,000 take about 1 GB of memory.")] = 10_000,
    epochs: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Train the detector behind `parts.method: landmarks`, for the workspace's backbone and frame size."""
    workspace = Workspace.find()
    vision = workspace.settings.vision if workspace else Vision()
    parts = workspace.settings.parts if workspace else Parts()
    root = workspace.root if workspace else Path()
    out = out or root / parts.detector
    _require_empty(out)

    from poet.training.landmarks import train_detector  # after the check, because torch is slow to import

    detector = train_detector(deepfashion, out, vision, photos, epochs)
    print(f"Normalised error on {detector.photos['val']:,} validation photos")
    print(f"{'':<14}", *(f"{view:>12}" for view in detector.errors))
    for landmark in detector.errors["box"]:
        print(f"{landmark:<14}", *(f"{errors[landmark]:12.4f}" for errors in detector.errors.values()))
    print(f"The detector is in {out}.")


@commands.command()
def render_adgen(
    train: Annotated[Path, typer.Argument(help="JSON Lines of `content` and `summary`.")],
    dev: Annotated[Path, typer.Argument(help="The same; it becomes the test split.")],
    out: Annotated[Path, typer.Option(help="A folder for the catalogue and videos.")] = Path("adgen-rendered"),
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Draw a video for each row of an ADGEN-format data set: real Chinese text, synthetic pictures."""
    from poet.datasets import adgen

    _require_empty(out)
    rows = adgen.render_adgen(train, dev, out, seed)
    print(f"Rendered {rows:,} videos. Next: poet init DIR --catalog {out / 'catalog.csv'}")


@commands.command()
def read_annotations(
    files: Annotated[list[Path], typer.Argument(help="MSR-VTT's JSON or zip, Charades Captions, or Charades' CSV.")],
    videos: Annotated[Path, typer.Option(help="The folder of ID.mp4 files.")],
    out: Annotated[Path, typer.Option(help="The .jsonl catalogue to write.")] = Path("catalog.jsonl"),
) -> None:
    """Make a catalogue of a public captioning data set, with its official splits and every reference."""
    from poet.datasets import annotations

    if out.suffix != ".jsonl" or out.exists():
        raise PoetError(f"--out takes a new .jsonl file, not {out}")
    rows = [row for file in files for row in annotations.read_annotations(file)]
    video_folder = Path(os.path.relpath(videos.resolve(), out.resolve().parent))  # as seen from the catalogue
    write_json_lines(out, (row | {"media": (video_folder / f"{row['id']}.mp4").as_posix()} for row in rows))

    split_sizes = Counter(row["split"] for row in rows)
    splits = ", ".join(f"{split} {size:,}" for split, size in split_sizes.items())
    references = sum(len(row["description"]) for row in rows)
    print(f"Wrote {len(rows):,} videos ({splits}) with {references:,} references.")
    print(f"Next: poet init DIR --catalog {out}")


def _require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise PoetError(f"{folder} is not empty; name a new folder with --out")
