"""Captions for a data set's items, and the validation scores that choose a champion."""

from collections.abc import Callable, Iterator, Sequence
from itertools import compress

from poet.catalog.items import Item
from poet.details.caption import Caption, Reason
from poet.evaluation.content import novel_rows
from poet.evaluation.metrics import MIN_ITEMS_FOR_CIDER, score, tokenize_corpus
from poet.guard.constraints import Wishes, is_malformed
from poet.inference.captioner import ONE_CAPTION, Captioner, CaptionRequest, Clip
from poet.settings import Language

BATCH_SIZE = 64
ITEMS_TO_TELL_MALFORMED = 64
UNGUARDED = Wishes(guard=False)
NO_CAPTION = Caption.doubted_whole("", Reason.UNCHECKED, "en")  # so that it never counts as accepted

ClipReader = Callable[[Item], Clip]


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


def guarded_scores(
    captioner: Captioner, val: Sequence[Item], train: Sequence[Item], read_clip: ClipReader, language: Language
) -> dict[str, float]:
    """Score the captions that a user gets by default, on validation items.

    `malformed` is the percentage of captions that are malformed before the guard, or empty after it. A few validation
    items can hide that by luck, and it takes no reference to tell, so some training items are then tried too.
    """
    captions, malformed = _guarded_captions(captioner, val, read_clip, language)
    if len(val) < ITEMS_TO_TELL_MALFORMED:
        _, malformed_in_training = _guarded_captions(captioner, train[:ITEMS_TO_TELL_MALFORMED], read_clip, language)
        malformed = max(malformed, malformed_in_training)
    corpus = tokenize_corpus(captions, [item.descriptions for item in val], language)
    return score(corpus, with_meteor=False).values | {"malformed": malformed}


def _guarded_captions(
    captioner: Captioner, items: Sequence[Item], read_clip: ClipReader, language: Language
) -> tuple[list[str], float]:
    """Return the guarded captions, and the percentage that is malformed."""
    needs_full_stop = bool(captioner.full_stop(language))
    captions = []
    malformed = 0
    for batch in _batches(items):
        requests = [CaptionRequest(read_clip(item), item.aspects, UNGUARDED) for item in batch]
        unguarded = captioner.caption_batch(requests)
        requests = [CaptionRequest(result.clip, item.aspects) for item, result in zip(batch, unguarded, strict=True)]
        for before, after in zip(unguarded, captioner.caption_batch(requests), strict=True):
            captions.append(after.best)
            malformed += is_malformed(before.best, needs_full_stop) or not after.best
    return captions, 100 * malformed / len(items)


def _batches(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + BATCH_SIZE] for start in range(0, len(items), BATCH_SIZE))
