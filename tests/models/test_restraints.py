"""The restraints on beam search. test_oracle.py checks the search itself."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from poet.models.restraints import (
    MIN_LENGTH_SHARE,
    REPEATED_TOKENS,
    block_repeats,
    delay_ending,
    discourage_repeated_words,
)
from poet.text.special import EOS, PAD, SOS


@given(st.lists(st.integers(4, 6), max_size=20))
def test_just_the_words_that_would_repeat_an_ngram_are_blocked(said):
    words = [SOS, *said]
    scores = torch.zeros(1, 1, 8)
    block_repeats(torch.tensor([[words]]), scores)
    ngrams = list(zip(*(words[start:] for start in range(REPEATED_TOKENS)), strict=False))
    repeating = {word for word in range(8) if (*words[1 - REPEATED_TOKENS :], word) in ngrams}
    assert set(scores.isinf().nonzero()[:, 2].tolist()) - {PAD} == repeating


def test_a_word_costs_more_the_nearer_its_last_use_unless_it_is_among_the_commonest():
    scores = torch.zeros(1, 1, 30)
    discourage_repeated_words(torch.tensor([[[SOS, 20, *[5] * 8, 21]]]), scores)
    assert scores[0, 0, 21] < scores[0, 0, 20] < 0 and scores.count_nonzero() == 2


def test_an_ending_costs_only_while_the_caption_is_short():
    scores = torch.zeros(3, 1, 5)
    delay_ending(torch.ones(3, 1, 8, dtype=torch.long), scores, torch.tensor([40, 20, 8 / MIN_LENGTH_SHARE]))
    assert scores[0, 0, EOS] < scores[1, 0, EOS] < scores[2, 0, EOS] == 0 and scores.count_nonzero() == 2
