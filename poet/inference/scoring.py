"""Captions for a data set's items, and the validation scores that choose a champion."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from statistics import fmean
from typing import NamedTuple

from poet.catalog.items import Item
from poet.details.caption import Caption, Reason
from poet.evaluation.content import novel_rows
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, cider_by_item, score, tokenize_corpus
from poet.features.store import FeatureStore
from poet.guard.constraints import Wishes, is_malformed
from poet.inference.captioner import ONE_CAPTION, Captioner, CaptionRequest, Clip
from poet.settings import Language
from poet.utils.batches import batched
from poet.utils.progress import progress
from poet.utils.storage import Location

BATCH_SIZE = 64
ITEMS_TO_TELL_MALFORMED = 20
EXTRA_ITEMS = 10
MAX_BACKGROUND_ITEMS = 2_000
UNGUARDED = Wishes(guard=False)
NO_CAPTION = Caption.doubted_whole("", Reason.UNCHECKED, "en")  # so that it never counts as accepted

ClipReader = Callable[[Item], Clip]


class Validation(NamedTuple):
    """How a model does on the validation items."""

    scores: dict[str, float]  # of the guarded captions
    rows: list[float]  # the CIDEr of each
    unguarded: list[str]  # the captions without the guard
    guarded: list[str]


def clip_reader(
    captioner: Captioner, store: FeatureStore | None, locate: Callable[[Iterable[str]], Sequence[Location]]
) -> ClipReader:
    """Return a reader of an item's stored features, or of its files if there is no store or the model needs them."""

    def read_clip(item: Item) -> Clip:
        if store is not None and not captioner.reads_pictures:
            return store[item.id]
        return captioner.read_media(locate(item.media)) if item.media else []

    return read_clip


def caption_items(
    captioner: Captioner, items: Sequence[Item], read_clip: ClipReader, wishes: Wishes = UNGUARDED
) -> list[str]:
    """Return each item's best caption, or "" where none is left. The default is what the paper's tables score."""
    return [captions[0].text for captions in describe_items(captioner, items, read_clip, wishes)]


def describe_items(
    captioner: Captioner, items: Sequence[Item], read_clip: ClipReader, wishes: Wishes = ONE_CAPTION
) -> list[Sequence[Caption]]:
    """Return each item's candidates with their doubts, the best first, or `NO_CAPTION` alone where none is left."""
    candidates = []
    for batch in _batches(items):
        results = captioner.caption_batch([CaptionRequest(read_clip(item), item.aspects, wishes) for item in batch])
        candidates += [result.checked or [NO_CAPTION] for result in results]
    return candidates


def deciding_rows(val: list[Item], train: Sequence[Item], language: Language) -> list[Item]:
    """Return the validation items that choose the champion.

    If enough are left, these are the items without a near-duplicate in training. CIDEr is ten times its usual size
    on a near-duplicate, so a few of them would decide for the look-up.
    """
    if len(val) < MIN_ITEMS_FOR_CIDER:
        return val
    training_texts = [text for item in train for text in item.descriptions]
    is_novel = novel_rows([item.descriptions for item in val], training_texts, language)
    novel = list(compress(val, is_novel))
    return novel if len(novel) >= MIN_ITEMS_FOR_CIDER else val


def validate(
    captioner: Captioner, val: Sequence[Item], train: Sequence[Item], read_clip: ClipReader, language: Language
) -> Validation:
    """Caption the validation items once without the guard and once with it, and score what a user would get.

    `malformed` is the percentage of captions that are malformed before the guard, or empty after it. A few validation
    items can hide that by luck, and it takes no reference to tell, so a few training items are then tried too.
    """
    unguarded, guarded = _caption_both_ways(captioner, val, read_clip)
    needs_full_stop = bool(captioner.full_stop(language))
    pairs = zip(unguarded, guarded, strict=True)
    malformed = fmean(is_malformed(before, needs_full_stop) or not after for before, after in pairs)
    if len(val) < ITEMS_TO_TELL_MALFORMED and train:
        # Not pooled, since a network that stutters on new products may know these by heart.
        extra = caption_items(captioner, train[:EXTRA_ITEMS], read_clip)
        malformed = max(malformed, fmean(is_malformed(caption, needs_full_stop) for caption in extra))

    corpus = tokenize_corpus(guarded, [item.descriptions for item in val], language)
    references = [item.descriptions for item in background_rows(val, train)]
    background = tokenize_corpus([""] * len(references), references, language) if references else None
    rows = cider_by_item(corpus, background).tolist()
    scores = score(corpus, with_meteor=False).values | {"CIDEr": fmean(rows), "malformed": 100 * malformed}
    return Validation(scores, rows, unguarded, guarded)


def background_rows(val: Sequence[Item], train: Sequence[Item]) -> Sequence[Item]:
    """Return the training items that tell CIDEr which n-grams are rare, or none if the validation items can."""
    return train[:MAX_BACKGROUND_ITEMS] if len(val) < MIN_ITEMS_FOR_CIDER else []


def _caption_both_ways(
    captioner: Captioner, items: Sequence[Item], read_clip: ClipReader
) -> tuple[list[str], list[str]]:
    """Return the captions without the guard and with it. Each item's media is read once."""
    unguarded = []
    guarded = []
    for batch in _batches(items):
        results = captioner.caption_batch([CaptionRequest(read_clip(item), item.aspects, UNGUARDED) for item in batch])
        unguarded += [result.best for result in results]
        requests = [CaptionRequest(result.clip, item.aspects) for item, result in zip(batch, results, strict=True)]
        guarded += [result.best for result in captioner.caption_batch(requests)]
    return unguarded, guarded


def _batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    with progress("captioning", "item", len(items)) as bar:
        for batch in batched(items, BATCH_SIZE):
            yield batch
            bar.update(len(batch))
