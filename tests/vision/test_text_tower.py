import numpy as np
import pytest
import torch
from PIL import Image

from poet.settings import Parts, Vision
from poet.vision.extractor import fit_extractor
from poet.vision.text_tower import embed_phrases
from tests.backbones import untrained_backbone


def save_tokenizer(folder):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "<unk>": 1, "hood": 2, "刺绣": 3}, unk_token="<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="<pad>").save_pretrained(folder)


def extractor_of(backbone, folder):
    Image.new("RGB", (64, 64)).save(folder / "photo.png")
    vision = Vision(backbone=str(backbone), size=64)
    fit_extractor([[folder / "photo.png"]], vision, Parts(method="none"), folder / "extractor", torch.device("cpu"))
    return folder / "extractor"


@pytest.mark.parametrize("kind", ["siglip", "siglip2"])
def test_phrases_are_embedded_as_siglip_embeds_them(kind, tiny_backbone, tmp_path):
    from transformers import AutoModel

    backbone = untrained_backbone(kind, tiny_backbone, tmp_path / "backbone")
    extractor = extractor_of(backbone, tmp_path)
    assert embed_phrases(extractor, ["Hood"]) is None  # it has no tokenizer yet

    save_tokenizer(backbone)
    ids = torch.tensor([[2] + [0] * 63, [3] + [0] * 63])
    expected = AutoModel.from_pretrained(backbone).text_model(ids).pooler_output.detach().numpy()
    embedded = embed_phrases(extractor, ["Hood", "刺绣"])
    assert embedded == pytest.approx(expected, abs=0.03)
    assert not np.allclose(embedded[0], embedded[1], atol=1e-3)


def test_a_backbone_without_a_text_tower_embeds_nothing(tiny_backbone, tmp_path):
    assert embed_phrases(extractor_of(tiny_backbone, tmp_path), ["hood"]) is None
