"""Captions as text, for any number of items."""

from collections.abc import Sequence

from poet.features.store import Rows
from poet.hardware import autocast
from poet.models.batching import make_batch
from poet.models.interface import CaptionModel
from poet.models.search import beam_search
from poet.settings import Search
from poet.text.codec import Codec, EncodedAspects

BATCH_SIZE = 64
GREEDY = Search(beams=1)


def write_captions(
    model: CaptionModel,
    codec: Codec,
    features: Sequence[Rows],
    aspects: Sequence[EncodedAspects],
    search: Search,
    precision: str = "auto",
) -> list[str]:
    model.eval()
    words: list[list[int]] = []
    with autocast(model.device, precision):
        for start in range(0, len(features), BATCH_SIZE):
            span = slice(start, start + BATCH_SIZE)
            batch = make_batch(features[span], aspects[span], model)
            words += beam_search(model, batch, codec.max_words, search.beams, search.length_penalty).tolist()
    return [codec.decode(ids, item.new_words) for ids, item in zip(words, aspects, strict=True)]
