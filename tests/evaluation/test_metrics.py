import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from poet.evaluation.metrics import score, tokenize_corpus
from poet.utils.files import read_json

sentences = st.lists(st.sampled_from("abcd"), min_size=1, max_size=8).map(" ".join)
reference_lists = st.lists(sentences, min_size=1, max_size=3)


def real_outputs(folder, name):
    """Return a published model's predictions and their references, as lists of (id, text)."""

    def lines(file):
        return (folder / file).read_text("utf-8").splitlines()

    if name == "zh_kobe":
        return [list(enumerate(lines(f"zh_kobe_{side}_first500.txt"))) for side in ("candidate", "reference")]
    predictions = [line.split("\t")[1:] for line in lines("s2vt_predicted_sentences.txt")]
    predicted_ids = {item_id for item_id, _ in predictions}
    references = [line.split("\t") for line in lines("s2vt_references.txt")]
    return predictions, [row for row in references if row[0] in predicted_ids]


@pytest.mark.parametrize(("name", "language"), [("s2vt", "en"), ("zh_kobe", "none")])
def test_scores_equal_pycocoevalcaps_on_real_outputs(name, language, shared, poet_score, empty_path):
    predictions, references = real_outputs(shared / "metrics", name)
    expected = read_json(shared / "metrics" / "expected_scores.json")[name]
    del expected["tokens"]

    scores = json.loads(poet_score(predictions, references, "--language", language, "--json"))
    assert scores.pop("METEOR") is None
    assert scores == pytest.approx({metric: 100 * value for metric, value in expected.items()}, abs=1e-9)


@given(st.lists(st.tuples(sentences | st.just(""), reference_lists), min_size=2, max_size=6))
def test_scores_equal_pycocoevalcaps(pairs):
    captions, references = zip(*pairs, strict=True)
    corpus = tokenize_corpus(captions, references, "none")
    bleu, _ = Bleu().compute_score(*corpus, verbose=0)
    rouge, _ = Rouge().compute_score(*corpus)
    cider, _ = Cider().compute_score(*corpus)

    scores = score(corpus, with_meteor=False).values
    assert list(scores.values()) == pytest.approx(100 * np.array([*bleu, rouge, cider]), abs=1e-6)


@given(st.lists(st.tuples(sentences, reference_lists, st.integers(1, 3)), min_size=2))
def test_weighted_bleu_is_that_of_the_resampled_set(rows):
    repeated_captions = []
    repeated_references = []
    for caption, texts, weight in rows:
        repeated_captions += [caption] * weight
        repeated_references += [texts] * weight
    expected, _ = Bleu(4).compute_score(*tokenize_corpus(repeated_captions, repeated_references, "none"), verbose=0)

    captions, references, weights = zip(*rows, strict=True)
    scores = score(tokenize_corpus(captions, references, "none"), with_meteor=False).weighted(np.array(weights, float))
    assert [scores[f"BLEU-{order}"] / 100 for order in range(1, 5)] == pytest.approx(expected)


def test_what_cannot_be_computed_is_said_and_is_never_zero(poet_score, empty_path):
    output = poet_score([(1, "红色连衣裙，很好看")], [("1", "红色连衣裙很好看。")], "--language", "zh")
    assert "BLEU-1   100.00" in output
    assert "METEOR   not computed: it needs Java" in output
    assert "CIDEr    not computed" in output
