"""Embeds phrases with the backbone's text tower, in the space of its frame vectors. SigLIP 2's reads 100 languages."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poet.utils.files import read_json
from poet.utils.hub import hub_snapshot
from poet.vision.spec import ExtractorSpec, locate_backbone

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
BATCH_SIZE = 64


def embed_phrases(extractor: Path, phrases: Sequence[str]) -> NDArray[np.float32] | None:
    """Return a vector for each phrase, or None if the extractor's backbone is no SigLIP with its tokenizer."""
    spec = ExtractorSpec.load(extractor)
    if not spec.pools or not phrases:  # only the pooling head's output lies in the text's space
        return None
    backbone = locate_backbone(extractor)
    if "text_config" not in read_json(backbone / "config.json"):
        return None
    if spec.revision:
        hub_snapshot(spec.backbone, spec.revision, TOKENIZER_FILES, TOKENIZER_FILES)
    if not all((backbone / name).is_file() for name in TOKENIZER_FILES):
        return None
    return _run_text_tower(backbone, phrases)


def _run_text_tower(backbone: Path, phrases: Sequence[str]) -> NDArray[np.float32]:
    import torch
    from transformers import AutoTokenizer, SiglipTextModel, logging

    from poet.utils.devices import autocast, select_device

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    device = select_device()
    tokenizer = AutoTokenizer.from_pretrained(backbone, trust_remote_code=False)
    tower = SiglipTextModel.from_pretrained(backbone, use_safetensors=True).to(device).eval()

    # It was trained on lower case, padded to its full length and without a mask.
    length = tower.config.max_position_embeddings
    texts = [phrase.lower() for phrase in phrases]
    ids = tokenizer(texts, padding="max_length", max_length=length, truncation=True, return_tensors="pt").input_ids
    with torch.no_grad(), autocast(device):
        vectors = [tower(batch.to(device)).pooler_output.float().cpu() for batch in ids.split(BATCH_SIZE)]
    return torch.cat(vectors).numpy()
