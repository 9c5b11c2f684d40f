import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from poet.settings import Parts, Vision
from poet.utils.files import read_json
from poet.vision.extractor import Extractor, fit_extractor
from tests.deepfashion import DRESS, landmark_fields, write_official
from tests.support import poet, set_params

CLOCKWISE = (0, 1, 3, 5, 7, 6, 4, 2)  # the landmarks along a dress's outline


def draw_dresses(folder, splits):
    """Write an annotated photo for each entry of `splits`: a red dress of a random size, at a random place."""
    rng = np.random.default_rng(0)
    boxes = []
    landmarks = []
    (folder / "img").mkdir()
    for number in range(len(splits)):
        corner = rng.integers(0, 56, 2)
        side = rng.integers(48, 57)
        points = (corner + side * DRESS).round().astype(int)
        picture = Image.new("RGB", (112, 112), "white")
        ImageDraw.Draw(picture).polygon([tuple(points[index]) for index in CLOCKWISE], "red")
        picture.save(folder / "img" / f"{number}.jpg")
        boxes.append([*corner, *(corner + side)])
        landmarks.append([3, *landmark_fields(points)])
    write_official(folder, boxes, landmarks, splits)


@pytest.mark.slow
def test_a_trained_detector_finds_landmarks_without_a_box_and_pools_parts(bare, tiny_backbone, monkeypatch):
    draw_dresses(bare, ["train"] * 100 + ["val"] * 20)
    vision = Vision(backbone=str(tiny_backbone), size=112)
    set_params(bare, vision=vision.model_dump())
    monkeypatch.chdir(bare)
    poet("train-landmarks", bare, "--epochs", 12)

    errors = read_json(bare / "data/landmarks/detector.json")["errors"]
    assert errors["box"]["mean"] < 0.05
    assert errors["whole photo"]["mean"] < 0.15  # the mean place would miss by 0.4

    fit_extractor([[bare / "img/0.jpg"]], vision, Parts(method="landmarks"), bare / "extractor", torch.device("cpu"))
    extractor = Extractor(bare / "extractor", torch.device("cpu"))
    (rows,) = extractor.encode([extractor.read([bare / "img/119.jpg"])])
    parts = rows.reshape(9, 32)[1:]
    assert parts.astype(float).std(0).mean() > 0.1  # they are not all the frame's mean
