"""Against two faults of beam search: it says a likely word or phrase again, and it ends too soon.

Each changes the next word's log-probabilities [B, K, V] in place, given the words so far [B, K, T], from SOS.
"""

import torch
from torch import Tensor

from poet.text.special import EOS, PAD, SPECIAL_WORDS

REPEATED_TOKENS = 4
FREE_WORDS = len(SPECIAL_WORDS) + 10  # ids go by frequency, so these are marks and the likes of "and" and 的
COST_OF_A_REPEAT, COST_OF_A_STUTTER, STUTTER_SPAN = 1.0, 3.0, 8  # in nats; the second within so many tokens
# In nats, for each word short of this share of the expected length. Asking for all of it brings filler.
COST_OF_A_MISSING_WORD, ENOUGH = 0.5, 0.8


def block_repeats(words: Tensor, scores: Tensor) -> None:
    if words.size(-1) >= REPEATED_TOKENS:
        runs = words.unfold(-1, REPEATED_TOKENS, 1)
        starts_alike = (runs[..., :-1] == runs[..., -1:, 1:]).all(-1)
        scores.scatter_(-1, runs[..., -1].where(starts_alike, PAD), -torch.inf)


def discourage_repeated_words(words: Tensor, scores: Tensor) -> None:
    costs = scores.new_full(words.shape[-1:], COST_OF_A_REPEAT)
    costs[-STUTTER_SPAN:] = COST_OF_A_STUTTER
    scores.scatter_add_(-1, words, -costs * (words >= FREE_WORDS))


def delay_ending(words: Tensor, scores: Tensor, expected_length: Tensor) -> None:
    scores[..., EOS] -= COST_OF_A_MISSING_WORD * (ENOUGH * expected_length[:, None] - words.size(-1)).clamp(min=0)
