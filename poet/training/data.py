"""A split as training reads it: shuffled batches, and the CIDEr reward of sampled captions."""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from poet.catalog.items import Item
from poet.evaluation.ngrams import DocumentFrequencies, overlap
from poet.features.store import Features, FeatureStore
from poet.models.generation import BATCH_SIZE, make_batch, pad_rows
from poet.models.interface import Batch, CaptionModel
from poet.text.segmentation import phrase_ends, tokenize
from poet.text.special import EOS, PAD
from poet.text.tokenizer import EncodedAspects, Tokenizer, caption_tokens, is_caption_token
from poet.training.objectives import TrainingBatch
from poet.utils.batches import batched
from poet.utils.files import DiskList

BATCHES_SORTED_TOGETHER = 8


class _EncodedItem(NamedTuple):
    id: str
    aspects: Sequence[Any]  # the fields of EncodedAspects
    captions: list[list[int]]
    descriptions: list[str]
    seg_labels: Sequence[list[int]]


class CaptionDataset:
    """Every description of every item in one split, encoded. All text stays on disk.

    Items and captions are numbered separately, and the data set's length is its number of captions.
    """

    def __init__(self, items: Iterable[Item], store: FeatureStore, tokenizer: Tokenizer, copies: bool) -> None:
        self.store = store
        self.tokenizer = tokenizer
        caption_counts = array("i")
        lengths = array("i")

        def encode(item: Item) -> list[Any]:
            aspects = tokenizer.encode_aspects(item.aspects)
            copyable = aspects.new_words if copies else ()
            captions = [tokenizer.encode(text, copyable) for text in item.descriptions]
            caption_counts.append(len(captions))
            lengths.extend(len(caption) - 1 for caption in captions)
            return list(_EncodedItem(item.id, aspects, captions, item.descriptions, item.seg_labels))

        self._items = DiskList(map(encode, items))
        self.item_count = len(self._items)
        self.lengths = np.array(lengths)  # each caption's number of words to predict
        self.caption_items = np.arange(self.item_count).repeat(caption_counts)  # each caption's item
        self.first_captions = np.cumsum(caption_counts) - caption_counts  # each item's first caption

    def __len__(self) -> int:
        return len(self.lengths)

    def features(self, item: int) -> Features:
        return self.store[self._item(item).id]

    def aspects(self, item: int) -> EncodedAspects:
        return EncodedAspects(*self._item(item).aspects)

    def references(self, item: int) -> list[str]:
        return self._item(item).descriptions

    def batch(self, indices: Sequence[int], model: CaptionModel) -> tuple[Batch, Tensor]:
        """Return the inputs and the padded word ids [B, T] of these captions, on the model's device."""
        features, aspects, captions = [], [], []
        for index in indices:
            item_index = self.caption_items[index]
            item = self._item(item_index)
            features.append(self.store[item.id])
            aspects.append(EncodedAspects(*item.aspects))
            captions.append(item.captions[index - self.first_captions[item_index]])
        return make_batch(features, aspects, model), pad_rows(captions).to(model.device)

    def phrase_ends(self, indices: Sequence[int]) -> Tensor:
        """Return which words [B, T] of these captions end a phrase. SOS and EOS end none."""
        rows = [[0, *self._phrase_ends[index][: self.lengths[index] - 1], 0] for index in indices]
        return pad_rows(rows).bool()

    def shuffled(self, batch_size: int, seed: int, epoch: int, once_per_item: bool = False) -> list[NDArray[np.int64]]:
        """Return an epoch's batches of caption indices."""
        indices = self.first_captions if once_per_item else np.arange(len(self))
        return shuffled_batches(indices, self.lengths, batch_size, seed, epoch)

    def _item(self, index: int) -> _EncodedItem:
        return _EncodedItem(*self._items[index])

    @cached_property
    def _phrase_ends(self) -> DiskList:
        def for_each_caption() -> Iterator[list[int]]:
            for item in map(_EncodedItem._make, self._items):
                for index, text in enumerate(item.descriptions):
                    yield self._label_phrase_ends(text, item.seg_labels[index] if item.seg_labels else [])

        return DiskList(for_each_caption())

    def _label_phrase_ends(self, text: str, seg_labels: list[int]) -> list[int]:
        """Label the tokens that the tokenizer keeps. An end at a dropped token moves to the one before."""
        language = self.tokenizer.language
        labels: list[int] = []
        for token, is_end in zip(tokenize(text, language), phrase_ends(text, language, seg_labels), strict=True):
            if is_caption_token(token, self.tokenizer.keep_stop_words):
                labels.append(int(is_end))
            elif is_end and labels:
                labels[-1] = 1
        return labels


def shuffled_batches(
    indices: NDArray[np.int64], lengths: NDArray[np.int64], batch_size: int, seed: int, epoch: int
) -> list[NDArray[np.int64]]:
    """Deal the indices into an epoch's batches. Lengths in a batch are alike, so few steps go to padding."""
    rng = np.random.default_rng([seed, epoch])
    order = rng.permutation(indices)
    pool_size = BATCHES_SORTED_TOGETHER * batch_size
    batches = []
    for pool in np.split(order, range(pool_size, len(order), pool_size)):
        by_length = pool[np.argsort(lengths[pool], kind="stable")]
        batches += np.split(by_length, range(batch_size, len(pool), batch_size))
    return [batches[index] for index in rng.permutation(len(batches))]


class CiderReward:
    """Computes what each word of a sampled caption adds to its CIDEr.

    It scores the model's own tokens, with punctuation and EOS: scored without them, a model learns to drop them.
    N-grams are weighted by their frequencies in the data set, or by those of `training` if it is given.
    """

    def __init__(self, dataset: CaptionDataset, training: "CiderReward | None" = None) -> None:
        self.dataset = dataset
        self.vocabulary_size = len(dataset.tokenizer.words)
        self.ids: dict[str, int] = (
            training.ids if training else {word.lower(): index for index, word in enumerate(dataset.tokenizer.words)}
        )
        self.references = DiskList(map(self._encode_references, range(dataset.item_count)))
        self.frequencies: DocumentFrequencies = (
            training.frequencies if training else DocumentFrequencies.from_references(self.references)
        )

    def word_rewards(self, items: Sequence[int], words: Tensor) -> Tensor:
        """Return the rewards of words [B, K, T] for these items. A caption's add up to its CIDEr, from 0 to 10."""
        ids = self._with_copied_words_resolved(items, words)
        mask = ids != PAD
        lengths = mask.sum(-1).ravel()
        rows = ids.reshape(len(lengths), -1).tolist()
        captions = [row[:length] for row, length in zip(rows, lengths, strict=True)]
        references = [self.references[item] for item in items]

        prefix_scores = np.zeros(ids.shape)
        prefix_scores[mask] = overlap(captions, references, self.frequencies).cider
        rewards = np.diff(prefix_scores, prepend=0) * mask
        return torch.from_numpy(rewards).float().to(words.device)

    def _with_copied_words_resolved(self, items: Sequence[int], words: Tensor) -> NDArray[np.int64]:
        """Replace each item's own ids for copied words by those that the references use."""
        ids = words.cpu().numpy().copy()
        is_copied = ids >= self.vocabulary_size
        for row in np.flatnonzero(is_copied.any((1, 2))).tolist():
            new_ids = np.array([self._id(word) for word in self.dataset.aspects(items[row]).new_words])
            ids[row][is_copied[row]] = new_ids[ids[row][is_copied[row]] - self.vocabulary_size]
        return ids

    def _encode_references(self, item: int) -> list[list[int]]:
        tokenizer = self.dataset.tokenizer
        references = []
        for text in self.dataset.references(item):
            tokens = caption_tokens(text, tokenizer.language, tokenizer.keep_stop_words)
            references.append([*map(self._id, tokens), EOS])
        return references

    def _id(self, word: str) -> int:
        # Words outside the vocabulary get ids of their own, so that no two of them match.
        return self.ids.setdefault(word.lower(), len(self.ids) + self.vocabulary_size)


@dataclass
class BatchLoader:
    """Turns a data set's captions into batches for one model."""

    dataset: CaptionDataset
    model: CaptionModel
    training: "BatchLoader | None" = None  # for a held-out split: where the reward takes its n-gram frequencies from

    @cached_property
    def reward(self) -> CiderReward:
        return CiderReward(self.dataset, self.training.reward if self.training else None)

    def load(self, indices: Sequence[int]) -> TrainingBatch:
        """Return these captions as one batch."""
        inputs, captions = self.dataset.batch(indices, self.model)
        return TrainingBatch(
            inputs,
            captions,
            max_words=self.dataset.tokenizer.max_words,
            rewards=lambda words: self.reward.word_rewards(self.dataset.caption_items[indices].tolist(), words),
            phrase_ends=lambda: self.dataset.phrase_ends(indices).to(self.model.device),
        )

    def in_order(self, indices: Sequence[int]) -> Iterator[TrainingBatch]:
        """Yield these captions in consecutive batches."""
        return map(self.load, batched(indices, BATCH_SIZE))
