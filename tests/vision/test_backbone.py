import numpy as np
import pytest
import torch

from poet.vision.backbone import Backbone
from tests.backbones import untrained_backbone

CPU = torch.device("cpu")


@pytest.mark.parametrize("kind", ["vit", "clip", "siglip", "resnet"])
def test_other_backbones_give_a_grid_of_patches(kind, tiny_backbone, tmp_path):
    backbone = Backbone(untrained_backbone(kind, tiny_backbone, tmp_path), CPU)
    vectors, patches = backbone([np.zeros((128, 96, 3), np.uint8)] * 2)
    assert vectors.shape == (2, 16)
    assert patches.shape == (2, 4, 3, 16)


def test_a_naflex_backbone_sees_what_its_own_processor_would_show_it(tiny_backbone, tmp_path):
    from transformers import AutoModel, Siglip2ImageProcessorPil

    folder = untrained_backbone("siglip2", tiny_backbone, tmp_path)
    pictures = list(np.random.default_rng(0).integers(0, 256, (2, 128, 96, 3), np.uint8))
    vectors, patches = Backbone(folder, CPU)(pictures)
    processor = Siglip2ImageProcessorPil(patch_size=32, max_num_patches=12, image_std=[0.2] * 3)
    with torch.no_grad():
        expected = AutoModel.from_pretrained(folder).vision_model(**processor(pictures, return_tensors="pt"))
    torch.testing.assert_close(vectors, expected.pooler_output, atol=0.1, rtol=0)
    torch.testing.assert_close(patches, expected.last_hidden_state.unflatten(1, (4, 3)), atol=0.1, rtol=0)
