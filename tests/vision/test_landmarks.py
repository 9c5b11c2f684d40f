import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from poet.datasets.deepfashion import read_deepfashion
from poet.errors import PoetError
from poet.settings import Parts, Vision
from poet.utils.files import read_json
from poet.vision.extractor import Extractor, fit_extractor
from tests.support import poet, set_params

# As shares of the box: collars, sleeves, waists and hems, left then right.
DRESS = np.array([(0.4, 0.1), (0.6, 0.1), (0.1, 0.3), (0.9, 0.3), (0.3, 0.5), (0.7, 0.5), (0.1, 0.9), (0.9, 0.9)])


def write_official(folder, rows, splits):
    """Rows of a box and the fields that follow an image's name."""
    files = {"Anno/list_bbox.txt": [], "Anno/list_landmarks.txt": [], "Eval/list_eval_partition.txt": []}
    for i, ((box, fields), split) in enumerate(zip(rows, splits, strict=True)):
        for lines, values in zip(files.values(), (box, fields, [split]), strict=True):
            lines.append(" ".join(map(str, (f"img/{i}.jpg", *values))))
    for name, lines in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("\n".join([str(len(lines)), "image_name and other columns", *lines]))


@pytest.mark.parametrize("variation", [[], [3]])
def test_official_files_with_and_without_a_variation_column(variation, tmp_path):
    top = [1, *variation, *(n for i in range(6) for n in (i == 1 and 1, 10 + i, 20))]
    skirt = [2, *variation, *(n for i in range(4) for n in (0, 10 + i, 20))]
    write_official(tmp_path, [([0, 0, 50, 50], map(int, row)) for row in (top, skirt, skirt)], ["train", "val", "test"])
    (top,), (skirt,) = read_deepfashion(tmp_path).values()
    np.testing.assert_equal(top.points[:, 0], [10, np.nan, 12, 13, np.nan, np.nan, 14, 15])
    np.testing.assert_equal(skirt.points[:, 0], [np.nan] * 4 + [10, 11, 12, 13])


def test_split_lists_tell_the_garment_from_its_points(tmp_path):
    garments = {"dress": range(8), "dress without hem": range(6), "top": [0, 1, 2, 3, 6, 7], "skirt": range(4, 8)}
    rows = [np.pad(100 * DRESS[list(slots)].ravel(), (0, 16 - 2 * len(slots))) for slots in garments.values()]
    for split in ("train", "val"):
        (tmp_path / f"{split}.txt").write_text("a.jpg\n" * 4)
        (tmp_path / f"{split}_bbox.txt").write_text("000 000 100 100\n" * 4)
        np.savetxt(tmp_path / f"{split}_landmarks.txt", rows, "%03d")
    for photo, slots in zip(read_deepfashion(tmp_path)["val"], garments.values(), strict=True):
        assert np.flatnonzero(np.isfinite(photo.points[:, 0])).tolist() == list(slots)


def test_a_folder_without_annotations_says_what_it_needs(tmp_path):
    with pytest.raises(PoetError, match="list_landmarks"):
        read_deepfashion(tmp_path)


@pytest.mark.slow
def test_a_trained_detector_finds_landmarks_without_a_box_and_pools_parts(bare, tiny_backbone, monkeypatch):
    rng, rows = np.random.default_rng(0), []
    (bare / "img").mkdir()
    for i in range(120):
        corner, side = rng.integers(0, 56, 2), rng.integers(48, 57)
        points, picture = (corner + side * DRESS).round().astype(int), Image.new("RGB", (112, 112), "white")
        ImageDraw.Draw(picture).polygon([tuple(points[i]) for i in (0, 1, 3, 5, 7, 6, 4, 2)], "red")
        picture.save(bare / "img" / f"{i}.jpg")
        rows.append(([*corner, *(corner + side)], [3, *(n for point in points for n in (0, *point))]))
    write_official(bare, rows, ["train"] * 100 + ["val"] * 20)
    vision = Vision(backbone=str(tiny_backbone), size=112)
    set_params(bare, vision=vision.model_dump())
    monkeypatch.chdir(bare)
    poet("train-landmarks", bare, "--epochs", 12)

    errors = read_json(bare / "data/landmarks/detector.json")["errors"]
    assert errors["box"]["mean"] < 0.05 and errors["whole photo"]["mean"] < 0.15  # the mean place would miss by 0.4
    fit_extractor([[bare / "img/0.jpg"]], vision, Parts(method="landmarks"), bare / "extractor", torch.device("cpu"))
    extractor = Extractor(bare / "extractor", torch.device("cpu"))
    parts = extractor.encode([extractor.read([bare / "img/119.jpg"])])[0].reshape(9, 32)[1:]
    assert parts.astype(float).std(0).mean() > 0.1  # they are not all the frame's mean
