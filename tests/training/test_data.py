"""Batches, the CIDEr reward, and the phrase ends that the critic learns."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.plain_cider import PlainCider
from poet.evaluation.ngrams import DocumentFrequencies, overlap
from poet.text.segmentation import phrase_ends, tokenize
from poet.text.special import EOS, PAD
from poet.training.data import BatchLoader
from poet.training.objectives import roll_out
from tests.toy import ROWS, Toy, trained, untrained

sentences = st.lists(st.integers(0, 5), min_size=1, max_size=14)
references = st.lists(sentences, min_size=1, max_size=3)


def as_text(words):
    return " ".join(map(str, words))


def test_an_epoch_shows_every_caption_once(tmp_path):
    toy = Toy(tmp_path, ROWS)
    dataset = toy.examples(untrained(toy.job()))
    first, second = (np.concatenate(dataset.shuffled(2, seed=0, epoch=epoch)).tolist() for epoch in (1, 2))
    assert sorted(first) == list(range(len(ROWS)))
    assert first != second


@given(st.lists(references, min_size=2, max_size=6), st.lists(st.tuples(sentences, sentences, references), min_size=1))
def test_every_prefix_scores_as_in_pycocoevalcap(training, items):
    plain = PlainCider([list(map(as_text, texts)) for texts in training])
    captions, all_references, expected = [], [], []
    for *samples, item_references in items:
        captions += samples
        all_references.append(item_references)
        for sample in samples:
            for end in range(1, len(sample) + 1):
                expected.append(plain(as_text(sample[:end]), list(map(as_text, item_references))))
    found = overlap(captions, all_references, DocumentFrequencies.from_references(training))
    np.testing.assert_allclose(found.cider, expected, atol=1e-6)


@given(st.lists(references, min_size=2, max_size=9))
def test_frequencies_do_not_depend_on_how_many_items_are_counted_at_once(training):
    whole = DocumentFrequencies.from_references(training)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("poet.evaluation.ngrams.ITEMS_AT_ONCE", 2)
        assert np.array_equal(
            DocumentFrequencies.from_references(training).weights(whole.hashes[1:]), whole.weights(whole.hashes[1:])
        )


def test_the_rewards_of_a_captions_words_add_up_to_its_cider(tmp_path):
    rows = [(1, f"brand:Brand{i}", f"{text[:-1]} by Brand{i}.") for i, (*_, text) in enumerate(ROWS)]
    toy = Toy(tmp_path, rows, min_count=2)  # so references hold words that only copying can reach
    job = toy.job("poet-pointer", epochs=12, rl_temperature=1)
    model = trained(job)
    batch = BatchLoader(toy.examples(model), model).load(range(len(rows)))
    words = roll_out(model, *model.encode(batch.inputs), job.settings, 12).words
    assert (words >= model.sizes.words).any() and (words == EOS).any()

    truths = [[as_text([*tokenize(text.lower(), "en"), "<eos>"])] for text in toy.texts]
    plain = PlainCider(truths)
    for item, (samples, rewards) in enumerate(zip(words.tolist(), batch.rewards(words), strict=True)):
        vocabulary = [word.lower() for word in (*toy.tokenizer.words, *toy.aspects[item].new_words)]
        texts = [as_text(vocabulary[word] for word in sample if word != PAD) for sample in samples]
        assert rewards.sum(-1).tolist() == pytest.approx([plain(text, truths[item]) for text in texts], abs=1e-5)


def test_ending_where_the_reference_does_is_rewarded(tmp_path):
    toy = Toy(tmp_path, ROWS)
    model = untrained(toy.job())
    batch = BatchLoader(toy.examples(model), model).load([0])
    whole = batch.captions[:, None, 1:]
    cut_short = torch.cat([whole[..., :3], whole[..., -1:]], -1)
    assert batch.rewards(whole)[0, 0, -1] > 0.5
    assert batch.rewards(cut_short)[0, 0, -1] < 0


@pytest.mark.parametrize(
    ("language", "phrases", "labels"),
    [
        ("en", ["A person", "is holding", "a cup", "in the kitchen,", "and then sits", "on a chair."], []),
        ("zh", ["这款连衣裙", "采用雪纺面料，", "领口", "带有刺绣。"], []),
        ("en", ["A well-dressed", "man waves,", "smiling."], [0, 1, 0, 1, 1]),
        ("en", ["A", "man waves."], [1, 0, 0, 1]),
    ],
)
def test_phrases_end_at_the_labels_or_by_the_rules(language, phrases, labels):
    text = (" " if language == "en" else "").join(phrases)
    ends = []
    for phrase in phrases:
        ends += [False] * (len(tokenize(phrase, language)) - 1) + [True]
    assert phrase_ends(text, language, labels) == ends
