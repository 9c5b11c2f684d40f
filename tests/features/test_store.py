import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import SafetensorError

from poet.errors import PoetError
from poet.features.released import read_released
from poet.features.store import FeatureCache, FeatureLayout, FeatureStore, write_store
from poet.inference.loading import load_captioner
from poet.training.checkpoint import CheckpointStore
from poet.utils.files import file_digest
from poet.utils.storage import Folder
from poet.vision.backbone import Backbone


def test_a_new_item_changes_one_shard(tmp_path):
    rows = {str(i): np.full((1 + i % 3, 4), i % 1000, np.float16) for i in range(3000)}
    before = tmp_path / "before"
    after = tmp_path / "after"
    write_store(before, FeatureLayout(2, 1, 2), list(rows)[:-1], rows.get)
    write_store(after, FeatureLayout(2, 1, 2), list(rows), rows.get)

    store = FeatureStore(after)
    assert all(np.array_equal(store[name], block) for name, block in rows.items())
    assert isinstance(store["5"], np.memmap)
    shards = [path.name for path in after.glob("*.npy")]
    changed = [name for name in shards if file_digest(before / name) != file_digest(after / name)]
    assert len(shards) > 2
    assert len(changed) == 1


def test_nothing_stored_is_ever_unpickled(shop_model, tiny_backbone, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    write_store(tmp_path, FeatureLayout(2, 1, 2), ["a"], lambda _: np.ones((1, 4), np.float16))
    model = shutil.copytree(shop_model, tmp_path / "model")
    backbone = shutil.copytree(tiny_backbone, tmp_path / "backbone")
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
        lambda: Backbone(backbone, torch.device("cpu")),
    ):
        with pytest.raises((ValueError, PoetError, pickle.UnpicklingError, SafetensorError)):
            load()
    assert not (tmp_path / "unpickled").exists()
