"""Embeds phrases with the backbone's text tower, in the space of its frame vectors."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from poet.errors import PoetError
from poet.utils.files import read_json
from poet.utils.hub import hub_snapshot
from poet.vision.spec import ExtractorSpec, locate_backbone

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
TOWER_CLASSES = {"siglip": "SiglipTextModel", "siglip2": "Siglip2TextModel"}  # by the type of the whole model
BATCH_SIZE = 64

log = logging.getLogger("poet")


def embed_phrases(extractor: Path, phrases: Sequence[str]) -> NDArray[np.float32] | None:
    """Return a vector for each phrase, or None if the extractor's backbone is no SigLIP with its tokenizer."""
    spec = ExtractorSpec.load(extractor)
    if not spec.pools or not phrases:  # only the pooling head's output lies in the text's space
        return None
    backbone = locate_backbone(extractor)
    tower_class = TOWER_CLASSES.get(read_json(backbone / "config.json")["model_type"])
    if tower_class is None:
        return None
    if spec.revision:
        try:
            hub_snapshot(spec.backbone, spec.revision, TOKENIZER_FILES, TOKENIZER_FILES)
        except PoetError as error:  # a machine without a network may hold only the files that the features need
            log.warning("Rare details are learned without the text tower, which lacks its tokenizer: %s", error)
    if not all((backbone / name).is_file() for name in TOKENIZER_FILES):
        return None
    return _run_text_tower(tower_class, backbone, phrases)


def _run_text_tower(tower_class: str, backbone: Path, phrases: Sequence[str]) -> NDArray[np.float32]:
    import torch
    import transformers

    from poet.utils.devices import has_bf16, select_device

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    device = select_device()
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(backbone)
    tower = getattr(transformers, tower_class).from_pretrained(backbone, use_safetensors=True).to(device).eval()

    # It was trained on lower case, padded to its full length and without a mask.
    length = tower.config.max_position_embeddings
    texts = [phrase.lower() for phrase in phrases]
    ids = tokenizer(
        texts, padding="max_length", max_length=length, padding_side="right", truncation=True, return_tensors="pt"
    ).input_ids
    with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, has_bf16(device)):  # never float16
        vectors = [tower(batch.to(device)).pooler_output.float().cpu() for batch in ids.split(BATCH_SIZE)]
    return torch.cat(vectors).numpy()
