"""What each word of a drawn caption adds to its CIDEr."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from poet.evaluation.ngrams import Rarity
from poet.evaluation.overlap import overlap
from poet.spool import Spool
from poet.text.codec import caption_tokens
from poet.text.special import EOS, PAD
from poet.training.examples import Examples


class Reward:
    """On the model's own tokens, with punctuation and the end token: scored without them, it learns to drop them."""

    def __init__(self, examples: Examples, like: "Reward | None" = None) -> None:
        """N-grams are as rare as in these examples, or in those of the reward that it is `like`."""
        self.examples, codec = examples, examples.codec
        # Words outside the vocabulary get ids of their own, so that no two of them match.
        self.ids: dict[str, int] = like.ids if like else {word.lower(): i for i, word in enumerate(codec.words)}

        def encoded(text: str) -> list[int]:
            return [*map(self._id, caption_tokens(text, codec.language, codec.keep_stop_words)), EOS]

        self.references = Spool(list(map(encoded, examples.references(item))) for item in range(examples.items))
        self.rarity: Rarity = like.rarity if like else Rarity.among(self.references)

    def _id(self, word: str) -> int:
        return self.ids.setdefault(word.lower(), len(self.ids) + len(self.examples.codec.words))

    def gains(self, items: Sequence[int], words: Tensor) -> Tensor:
        """For words [B, K, T] of these items. A caption's gains add up to its CIDEr, from 0 to 10."""
        ids, vocabulary = words.cpu().numpy().copy(), len(self.examples.codec.words)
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
