import pickle
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import SafetensorError

from poet.datasets.sample import render_shop
from poet.errors import MediaError, PoetError
from poet.features.released import read_released
from poet.features.store import FeatureCache, FeatureLayout, FeatureStore, write_store
from poet.inference.loading import load_captioner
from poet.settings import Parts, Vision
from poet.training.checkpoint import CheckpointStore
from poet.utils.files import digest, file_digest, read_json, write_json
from poet.utils.storage import Folder
from poet.vision.backbone import Backbone
from poet.vision.extractor import Extractor, discover_parts, fit_extractor, part_maps
from poet.vision.spec import EXTRACTOR_VERSION, SPEC_FILE, bundle_backbone

CPU = torch.device("cpu")


def test_a_new_item_changes_one_shard(tmp_path):
    rows = {str(i): np.full((1 + i % 3, 4), i % 1000, np.float16) for i in range(3000)}
    for name, ids in (("before", list(rows)[:-1]), ("after", list(rows))):
        write_store(tmp_path / name, FeatureLayout(2, 1, 2), ids, rows.get)
    store = FeatureStore(tmp_path / "after")
    assert all(np.array_equal(store[name], block) for name, block in rows.items())
    assert isinstance(store["5"], np.memmap)
    shards = [path.name for path in (tmp_path / "after").glob("*.npy")]
    changed = [
        name for name in shards if file_digest(tmp_path / "before" / name) != file_digest(tmp_path / "after" / name)
    ]
    assert len(shards) > 2 and len(changed) == 1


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
    assert maps[0, 5:8, 7:11].sum() > 0.8 and maps[1, 8:11, 7:11].sum() > 0.8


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


def test_a_backbone_that_has_changed_is_refused(tiny_backbone, tmp_path):
    backbone = shutil.copytree(tiny_backbone, tmp_path / "backbone")
    Image.new("RGB", (56, 56)).save(tmp_path / "a.png")
    fit_extractor([[tmp_path / "a.png"]], Vision(backbone=str(backbone)), Parts(method="none"), tmp_path / "e", CPU)
    (backbone / "preprocessor_config.json").write_text('{"image_mean": [0, 0, 0], "image_std": [1, 1, 1]}')
    with pytest.raises(PoetError, match="has changed"):
        Extractor(tmp_path / "e", CPU)


def untrained_backbone(kind, tiny_backbone, folder):
    from transformers import AutoConfig, AutoModel

    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit = small | {"image_size": 64, "patch_size": 32}
    towers = {"vision_config": vit, "text_config": small}
    options = {"vit": vit, "resnet": {"hidden_sizes": [16] * 4, "depths": [1] * 4}}.get(kind, towers)
    AutoModel.from_config(AutoConfig.for_model(kind, **options)).save_pretrained(folder)
    shutil.copy(tiny_backbone / "preprocessor_config.json", folder)
    return folder


@pytest.mark.parametrize("kind", ["vit", "clip", "siglip", "resnet"])
def test_other_backbones_give_a_grid_of_patches(kind, tiny_backbone, tmp_path):
    whole, patches = Backbone(untrained_backbone(kind, tiny_backbone, tmp_path), CPU)(
        [np.zeros((128, 96, 3), np.uint8)] * 2
    )
    assert whole.shape == (2, 16) and patches.shape == (2, 4, 3, 16)


def test_a_naflex_backbone_sees_what_its_own_processor_would_show_it(tiny_backbone, tmp_path):
    from transformers import AutoModel, Siglip2ImageProcessorPil

    folder = untrained_backbone("siglip2", tiny_backbone, tmp_path)
    pictures = list(np.random.default_rng(0).integers(0, 256, (2, 128, 96, 3), np.uint8))
    whole, patches = Backbone(folder, CPU)(pictures)
    processor = Siglip2ImageProcessorPil(patch_size=32, max_num_patches=12, image_std=[0.2] * 3)
    with torch.no_grad():
        expected = AutoModel.from_pretrained(folder).vision_model(**processor(pictures, return_tensors="pt"))
    torch.testing.assert_close(whole, expected.pooler_output, atol=0.1, rtol=0)
    torch.testing.assert_close(patches, expected.last_hidden_state.unflatten(1, (4, 3)), atol=0.1, rtol=0)


def test_siglip_pools_with_its_head_unless_its_extractor_is_of_format_1(tiny_backbone, tmp_path):
    backbone, folder = untrained_backbone("siglip", tiny_backbone, tmp_path / "backbone"), tmp_path / "e"
    Image.effect_noise((64, 64), 80).save(photo := tmp_path / "a.png")
    fit_extractor([[photo]], Vision(backbone=str(backbone), size=64), Parts(method="none"), folder, CPU)

    def vector():
        extractor = Extractor(folder, CPU)
        return extractor.encode([extractor.read([photo])])[0]

    pooled = vector()
    bundle_backbone(folder, folder)
    assert (vector() == pooled).all() and b"text_model" not in (folder / "backbone/model.safetensors").read_bytes()

    stored = {key: value for key, value in read_json(folder / SPEC_FILE).items() if key not in ("format", "pools")}
    write_json(folder / SPEC_FILE, {"format": 1, **stored})
    old = Extractor(folder, CPU)
    mean = old.backbone(old.read([photo]))[1].mean((1, 2)).numpy()
    assert np.allclose(vector(), mean, atol=0.01) and not np.allclose(pooled, mean, atol=0.1)
    assert old.spec.identity == digest(EXTRACTOR_VERSION, stored | {"backbone": "", "revision": ""})


@pytest.mark.parametrize(
    ("frames", "message"),
    [(np.ones((3, 5)), "is expected"), (np.ones((2, 4)), "the shapes"), (np.full((3, 4), 1e9), "half precision")],
)
def test_released_features_are_checked(frames, message, tmp_path):
    np.save(tmp_path / "frames.npy", frames)
    np.save(tmp_path / "parts.npy", np.ones((3, 2, 6)))
    with pytest.raises(MediaError, match=message):
        read_released([tmp_path / "frames.npy", tmp_path / "parts.npy"], FeatureLayout(4, 2, 6))


def test_features_do_not_change_without_a_new_extractor_version(tmp_path):
    """The cache is keyed by EXTRACTOR_VERSION. If this fails, raise that and then renew these figures."""
    render_shop(tmp_path, 1, 0)
    video = [tmp_path / "videos/00000.mp4"]
    fit_extractor([video], Vision(backbone="facebook/dinov2-small", frames=3, size=112), Parts(), tmp_path, CPU)
    extractor = Extractor(tmp_path, CPU)
    noise = torch.arange(8 * 386.0).view(8, 386).square().sin()  # fixed centres: clustering counts by its result
    extractor.part_maps = partial(extractor.part_maps, centres=0.2 * noise)
    (rows,) = extractor.encode([extractor.read(video)])
    figures = np.sin(np.arange(6 * rows.size).reshape(6, -1) ** 2.0) @ rows.ravel() / 100
    assert (EXTRACTOR_VERSION, figures.tolist()) == (2, pytest.approx([1.49, 0.78, -0.96, 0.76, -1.22, 2.30], abs=0.15))


def test_nothing_stored_is_ever_unpickled(shop_model, tiny_backbone, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    write_store(tmp_path, FeatureLayout(2, 1, 2), ["a"], lambda _: np.ones((1, 4), np.float16))
    model, backbone = (shutil.copytree(source, tmp_path / source.name) for source in (shop_model, tiny_backbone))
    (tmp_path / "ab").mkdir()
    for name in ("shard-00000.npy", "ab/ab.npy", "frames.npy"):
        np.save(tmp_path / name, np.array([Trap()]), allow_pickle=True)
    (backbone / "model.safetensors").unlink()
    for path in (tmp_path / "checkpoint.pt", model / "weights.safetensors", backbone / "pytorch_model.bin"):
        torch.save(Trap(), path)
    for load in (
        lambda: FeatureStore(tmp_path),
        lambda: FeatureCache(Folder(tmp_path))["ab"],
        lambda: read_released([tmp_path / "frames.npy"] * 2),
        lambda: CheckpointStore(Folder(tmp_path)).latest(),
        lambda: load_captioner(model),
        lambda: Backbone(backbone, CPU),
    ):
        with pytest.raises((ValueError, PoetError, pickle.UnpicklingError, SafetensorError)):
            load()
    assert not (tmp_path / "unpickled").exists()
