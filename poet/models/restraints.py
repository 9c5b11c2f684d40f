"""Restraints against the two faults of beam search: it says a likely word or phrase again, and it ends too soon.

A model's `restrain` calls them. Each takes the words so far [B, K, T], from SOS, and changes the next word's
log-probabilities [B, K, V] in place.
"""

import torch
from torch import Tensor

from poet.text.special import EOS, PAD, SPECIAL_WORDS

REPEATED_TOKENS = 4  # no n-gram of this length may occur twice
FREE_WORDS = len(SPECIAL_WORDS) + 10  # ids go by frequency, so these are marks and the likes of "and" and 的
REPEAT_PENALTY = 1.0  # in nats, for each earlier use of a word
RECENT_REPEAT_PENALTY = 3.0  # in its place, for a use among the last RECENT_TOKENS
RECENT_TOKENS = 8
MISSING_WORD_PENALTY = 0.5  # in nats, for each word by which an ending falls short of MIN_LENGTH_SHARE
MIN_LENGTH_SHARE = 0.8  # of the expected length; asking for all of it brings filler


def block_repeats(words: Tensor, scores: Tensor) -> None:
    """Forbid each word that would complete an n-gram which the caption already holds."""
    if words.size(-1) < REPEATED_TOKENS:
        return
    ngrams = words.unfold(-1, REPEATED_TOKENS, 1)
    starts_as_caption_ends = (ngrams[..., :-1] == ngrams[..., -1:, 1:]).all(-1)
    scores.scatter_(-1, ngrams[..., -1].where(starts_as_caption_ends, PAD), -torch.inf)


def discourage_repeated_words(words: Tensor, scores: Tensor) -> None:
    """Penalise the words that the caption has used, and recent ones the most. The commonest words are free."""
    penalties = scores.new_full(words.shape[-1:], REPEAT_PENALTY)
    penalties[-RECENT_TOKENS:] = RECENT_REPEAT_PENALTY
    scores.scatter_add_(-1, words, -penalties * (words >= FREE_WORDS))


def delay_ending(words: Tensor, scores: Tensor, expected_length: Tensor) -> None:
    """Penalise EOS while the caption is well short of its item's expected length [B]."""
    missing_words = (MIN_LENGTH_SHARE * expected_length[:, None] - words.size(-1)).clamp(min=0)
    scores[..., EOS] -= MISSING_WORD_PENALTY * missing_words
