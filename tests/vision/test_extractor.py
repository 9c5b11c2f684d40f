import shutil
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from poet.datasets.sample import render_shop
from poet.errors import PoetError
from poet.settings import Parts, Vision
from poet.utils.files import digest, read_json, write_json
from poet.vision.extractor import Extractor, discover_parts, fit_extractor, part_maps
from poet.vision.spec import EXTRACTOR_VERSION, SPEC_FILE, bundle_backbone
from tests.backbones import untrained_backbone

CPU = torch.device("cpu")


def test_discovered_parts_follow_the_product_and_ignore_its_colour():
    background, top, bottom = torch.eye(16)[:3]

    def product(row, column):
        colour = torch.cat([torch.zeros(3), 0.5 * torch.randn(13)])
        patches = 2 * background.repeat(12, 12, 1)
        patches[row : row + 3, column : column + 4] = top + colour
        patches[row + 3 : row + 6, column : column + 4] = bottom + colour
        return patches

    centres = discover_parts([torch.stack([product(1 + i % 4, 1 + i % 6) for i in range(40)])], 2)
    maps = part_maps(product(5, 7)[None], centres, 0.1)[0].view(2, 12, 12)
    assert maps[0, 5:8, 7:11].sum() > 0.8
    assert maps[1, 8:11, 7:11].sum() > 0.8


@pytest.mark.parametrize(("method", "parts"), [("discovered", 8), ("none", 0)])
def test_an_extractor_gives_a_row_for_each_frame(method, parts, tiny_backbone, tmp_path):
    render_shop(tmp_path, 4, 0)
    Image.new("RGB", (90, 40), "red").save(tmp_path / "photo.png")
    media = [[path] for path in (*sorted(tmp_path.glob("videos/*")), tmp_path / "photo.png")]
    vision = Vision(backbone=str(tiny_backbone), frames=5, size=56)
    for folder in ("first", "second"):
        fit_extractor(media, vision, Parts(method=method), tmp_path / folder, CPU)
    extractor = Extractor(tmp_path / "first", CPU)
    assert extractor.spec.identity == Extractor(tmp_path / "second", CPU).spec.identity

    together = extractor.encode([extractor.read(paths) for paths in media])
    assert [rows.shape for rows in together] == [(5, 32 * (1 + parts))] * 4 + [(1, 32 * (1 + parts))]
    np.testing.assert_allclose(together[2], extractor.encode([extractor.read(media[2])])[0], atol=0.05)


def test_an_extractor_reads_the_frames_that_it_was_made_with_and_has_its_own_cache(tiny_backbone, tmp_path):
    render_shop(tmp_path, 1, 0)
    video = [tmp_path / "videos/00000.mp4"]
    for distinct in (None, 2):
        vision = Vision(backbone=str(tiny_backbone), frames=6, distinct_frames=distinct, size=56)
        fit_extractor([video], vision, Parts(method="none"), tmp_path / str(distinct), CPU)
    every, few = (Extractor(tmp_path / name, CPU) for name in ("None", "2"))
    assert (len(every.read(video)), len(few.read(video))) == (6, 2)
    assert every.spec.identity != few.spec.identity


def test_a_backbone_that_has_changed_is_refused(tiny_backbone, tmp_path):
    backbone = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    Image.new("RGB", (56, 56)).save(tmp_path / "a.png")
    fit_extractor([[tmp_path / "a.png"]], Vision(backbone=str(backbone)), Parts(method="none"), tmp_path / "e", CPU)
    (backbone / "preprocessor_config.json").write_text('{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    with pytest.raises(PoetError, match="has changed"):
        Extractor(tmp_path / "e", CPU)


def test_siglip_pools_with_its_head_unless_its_extractor_is_of_format_1(tiny_backbone, tmp_path):
    backbone = untrained_backbone("siglip", tiny_backbone, tmp_path / "backbone")
    folder = tmp_path / "extractor"
    photo = tmp_path / "a.png"
    Image.effect_noise((64, 64), 80).save(photo)
    fit_extractor([[photo]], Vision(backbone=str(backbone), size=64), Parts(method="none"), folder, CPU)

    def vector():
        extractor = Extractor(folder, CPU)
        return extractor.encode([extractor.read([photo])])[0]

    pooled = vector()
    bundle_backbone(folder, folder)
    assert (vector() == pooled).all()
    assert b"text_model" not in (folder / "backbone/model.safetensors").read_bytes()

    added = ("format", "pools", "distinct_frames")
    stored = {key: value for key, value in read_json(folder / SPEC_FILE).items() if key not in added}
    write_json(folder / SPEC_FILE, {"format": 1, **stored})
    old = Extractor(folder, CPU)
    _, patches = old.backbone(old.read([photo]))
    mean = patches.mean((1, 2)).numpy()
    assert np.allclose(vector(), mean, atol=0.01)
    assert not np.allclose(pooled, mean, atol=0.1)
    assert old.spec.identity == digest(EXTRACTOR_VERSION, stored | {"backbone": "", "revision": ""})


def test_features_do_not_change_without_a_new_extractor_version(tmp_path):
    """The cache is keyed by EXTRACTOR_VERSION. If this fails, raise that and then renew these figures."""
    render_shop(tmp_path, 1, 0)
    video = [tmp_path / "videos/00000.mp4"]
    fit_extractor([video], Vision(backbone="facebook/dinov2-small", frames=3, size=112), Parts(), tmp_path, CPU)
    extractor = Extractor(tmp_path, CPU)
    noise = torch.arange(8 * 386.0).view(8, 386).square().sin()  # fixed centres: clustering counts by its result
    extractor.part_maps = partial(extractor.part_maps, centres=0.2 * noise)
    (rows,) = extractor.encode([extractor.read(video)])
    projection = np.sin(np.arange(6 * rows.size).reshape(6, -1) ** 2.0)
    figures = projection @ rows.ravel() / 100
    assert EXTRACTOR_VERSION == 2
    assert figures.tolist() == pytest.approx([1.49, 0.78, -0.96, 0.76, -1.22, 2.30], abs=0.15)
