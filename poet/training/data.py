"""A split as training reads it: shuffled batches, and the CIDEr reward of sampled captions."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from poet.catalog.items import Item
from poet.evaluation.ngrams import DocumentFrequencies, overlap
from poet.features.store import Features, FeatureStore
from poet.models.generation import BATCH_SIZE, make_batch, padded
from poet.models.interface import Batch, CaptionModel
from poet.text.segmentation import phrase_ends, tokenize
from poet.text.special import EOS, PAD
from poet.text.tokenizer import EncodedAspects, Tokenizer, caption_tokens, is_kept
from poet.training.objectives import TrainingBatch
from poet.utils.files import DiskList

# One split as a model learns from it: every reference of every item, in shuffled batches.

BATCHES_SORTED_TOGETHER = 8


class CaptionDataset:
    """Captions are numbered apart from the items that own them. All text stays on disk."""

    def __init__(self, items: Iterable[Item], store: FeatureStore, tokenizer: Tokenizer, copies: bool) -> None:
        self.store, self.tokenizer = store, tokenizer
        counts, lengths = array("i"), array("i")

        def encoded(item: Item) -> list[Any]:
            aspects = tokenizer.encode_aspects(item.aspects)
            captions = [tokenizer.encode(text, aspects.new_words if copies else ()) for text in item.descriptions]
            counts.append(len(captions))
            lengths.extend(len(caption) - 1 for caption in captions)
            return [item.id, aspects, captions, item.descriptions, item.seg_labels]

        self._items = DiskList(map(encoded, items))
        self.items = len(self._items)
        self.lengths = np.array(lengths)  # words to predict
        self.owners = np.arange(self.items).repeat(counts)
        self.firsts = np.cumsum(counts) - counts  # each item's first caption

    def __len__(self) -> int:
        return len(self.lengths)

    def features(self, item: int) -> Features:
        return self.store[self._items[item][0]]

    def aspects(self, item: int) -> EncodedAspects:
        return EncodedAspects(*self._items[item][1])

    def references(self, item: int) -> list[str]:
        return self._items[item][3]

    def batch(self, indices: Sequence[int], model: CaptionModel) -> tuple[Batch, Tensor]:
        features, aspects, captions = [], [], []
        for index in indices:
            name, encoded, own_captions, *_ = self._items[owner := self.owners[index]]
            features.append(self.store[name])
            aspects.append(EncodedAspects(*encoded))
            captions.append(own_captions[index - self.firsts[owner]])
        return make_batch(features, aspects, model), padded(captions).to(model.device)

    def phrase_ends(self, indices: Sequence[int]) -> Tensor:
        """In the shape of those captions, with nothing at SOS and EOS."""
        return padded([[0, *self._phrase_ends[i][: self.lengths[i] - 1], 0] for i in indices]).bool()

    @cached_property
    def _phrase_ends(self) -> DiskList:
        language, keep_stop_words = self.tokenizer.language, self.tokenizer.keep_stop_words

        def of(text: str, labels: list[int]) -> list[int]:
            ends: list[int] = []
            for token, is_end in zip(tokenize(text, language), phrase_ends(text, language, labels), strict=True):
                if is_kept(token, keep_stop_words):
                    ends.append(int(is_end))
                elif is_end and ends:
                    ends[-1] = 1
            return ends

        return DiskList(
            of(text, labels[i] if labels else []) for *_, texts, labels in self._items for i, text in enumerate(texts)
        )

    def shuffled(self, batch_size: int, seed: int, epoch: int, once_per_item: bool = False) -> list[NDArray[np.int64]]:
        """An epoch's batches, each of captions of like length so that few steps go to padding."""
        rng = np.random.default_rng([seed, epoch])
        order = rng.permutation(self.firsts if once_per_item else len(self))
        pool_size, batches = BATCHES_SORTED_TOGETHER * batch_size, []
        for pool in np.split(order, range(pool_size, len(order), pool_size)):
            by_length = pool[np.argsort(self.lengths[pool], kind="stable")]
            batches += np.split(by_length, range(batch_size, len(pool), batch_size))
        return [batches[i] for i in rng.permutation(len(batches))]


def in_batches(indices: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    return (indices[start : start + size] for start in range(0, len(indices), size))


# What each word of a drawn caption adds to its CIDEr.


class CiderReward:
    """On the model's own tokens, with punctuation and the end token: scored without them, it learns to drop them."""

    def __init__(self, examples: CaptionDataset, like: "CiderReward | None" = None) -> None:
        """N-grams are as rare as in these examples, or in those of the reward that it is `like`."""
        self.examples, tokenizer = examples, examples.tokenizer
        # Words outside the vocabulary get ids of their own, so that no two of them match.
        self.ids: dict[str, int] = like.ids if like else {word.lower(): i for i, word in enumerate(tokenizer.words)}

        def encoded(text: str) -> list[int]:
            return [*map(self._id, caption_tokens(text, tokenizer.language, tokenizer.keep_stop_words)), EOS]

        self.references = DiskList(list(map(encoded, examples.references(item))) for item in range(examples.items))
        self.rarity: DocumentFrequencies = like.rarity if like else DocumentFrequencies.among(self.references)

    def _id(self, word: str) -> int:
        return self.ids.setdefault(word.lower(), len(self.ids) + len(self.examples.tokenizer.words))

    def gains(self, items: Sequence[int], words: Tensor) -> Tensor:
        """For words [B, K, T] of these items. A caption's gains add up to its CIDEr, from 0 to 10."""
        ids, vocabulary = words.cpu().numpy().copy(), len(self.examples.tokenizer.words)
        for row in np.flatnonzero((ids >= vocabulary).any((1, 2))).tolist():
            copied = np.array([self._id(word) for word in self.examples.aspects(items[row]).new_words])
            beyond = ids[row] >= vocabulary
            ids[row][beyond] = copied[ids[row][beyond] - vocabulary]
        real = ids != PAD
        lengths = real.sum(-1).ravel()
        captions = [row[:length] for row, length in zip(ids.reshape(len(lengths), -1).tolist(), lengths, strict=True)]
        scores = np.zeros(ids.shape)
        scores[real] = overlap(captions, [self.references[item] for item in items], self.rarity).cider
        return torch.from_numpy(np.diff(scores, prepend=0) * real).float().to(words.device)


# A split's batches as phases take them.


@dataclass
class BatchLoader:
    examples: CaptionDataset
    model: CaptionModel
    training: "BatchLoader | None" = None  # for a held-out split: where n-grams get their rarity

    @cached_property
    def reward(self) -> CiderReward:
        return CiderReward(self.examples, self.training.reward if self.training else None)

    def of(self, indices: Sequence[int]) -> TrainingBatch:
        examples = self.examples
        return TrainingBatch(
            *examples.batch(indices, self.model),
            examples.tokenizer.max_words,
            lambda words: self.reward.gains(examples.owners[indices].tolist(), words),
            lambda: examples.phrase_ends(indices).to(self.model.device),
        )

    def in_order(self, indices: Sequence[int]) -> Iterator[TrainingBatch]:
        return map(self.of, in_batches(indices, BATCH_SIZE))
