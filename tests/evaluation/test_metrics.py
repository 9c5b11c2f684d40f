import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

from poet.errors import PoetError
from poet.evaluation.content import AspectTagger, TaggerUnavailable, aspect_mentions, distinct_ngrams, novel_rows
from poet.evaluation.meteor import has_java
from poet.evaluation.metrics import score, tokenized
from poet.evaluation.statistics import BootstrapMean, holm, krippendorff_alpha, resampled
from poet.text.aspects import parse_aspects
from poet.utils.files import read_json, read_json_lines, write_json_lines
from tests.support import poet

needs_java = pytest.mark.skipif(not has_java(), reason="METEOR needs Java")
sentences = st.lists(st.sampled_from("abcd"), min_size=1, max_size=8).map(" ".join)


@pytest.fixture
def without_java(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def score_files(folder, predictions, references, *options):
    for name, pairs in (("p.jsonl", predictions), ("r.jsonl", references)):
        write_json_lines(folder / name, ({"id": key, "caption": text} for key, text in pairs))
    return poet("score", folder / "p.jsonl", folder / "r.jsonl", *options)


def real_outputs(shared, name):
    def lines(file):
        return (shared / "metrics" / file).read_text("utf-8").splitlines()

    if name == "zh_kobe":
        return [list(enumerate(lines(f"zh_kobe_{side}_first500.txt"))) for side in ("candidate", "reference")]
    predictions = [line.split("\t")[1:] for line in lines("s2vt_predicted_sentences.txt")]
    references = (line.split("\t") for line in lines("s2vt_references.txt"))
    return predictions, [pair for pair in references if pair[0] in dict(predictions)]


@pytest.mark.parametrize(("name", "language"), [("s2vt", "en"), ("zh_kobe", "none")])
def test_scores_equal_pycocoevalcaps_on_real_outputs(name, language, shared, tmp_path, without_java):
    found = json.loads(score_files(tmp_path, *real_outputs(shared, name), "--language", language, "--json"))
    expected = read_json(shared / "metrics" / "expected_scores.json")[name]
    del expected["tokens"]
    assert found.pop("METEOR") is None
    assert found == pytest.approx({metric: 100 * value for metric, value in expected.items()}, abs=1e-9)


@needs_java
def test_meteor_equals_the_java_programs_own_total():
    captions = ["a man is riding a bicycle", "the dogs\r\nran quickly ||| home", "", "红色 连衣裙", "a big car"]
    references = [
        ["a man is riding a bicycle"],
        ["a dog runs home fast", "dogs run"],
        ["cat"],
        ["连衣 红"],
        ["a large automobile"],
    ]
    corpus = tokenized(captions, references, "none")
    assert score(corpus).values["METEOR"] == pytest.approx(100 * Meteor().compute_score(*corpus)[0], abs=1e-9)


@given(st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=3), st.integers(1, 3)), min_size=2))
def test_weighted_bleu_is_that_of_the_resampled_set(rows):
    captions, references, weights = zip(*rows, strict=True)
    found = score(tokenized(captions, references, "none"), with_meteor=False).weighted(np.array(weights, float))
    resampled = tokenized(*zip(*(row[:2] for row in rows for _ in range(row[2])), strict=True), "none")
    expected = Bleu(4).compute_score(*resampled, verbose=0)[0]
    assert [found[f"BLEU-{n}"] / 100 for n in range(1, 5)] == pytest.approx(expected)


def test_what_cannot_be_computed_is_said_and_is_never_zero(tmp_path, without_java):
    output = score_files(tmp_path, [(1, "红色连衣裙，很好看")], [("1", "红色连衣裙很好看。")], "--language", "zh")
    assert "BLEU-1   100.00" in output
    assert "METEOR   not computed: it needs Java" in output and "CIDEr    not computed" in output


def test_a_java_that_fails_is_not_a_score(tmp_path, without_java):
    (tmp_path / "java").write_text('#!/bin/sh\n[ "$1" = -version ]\n')
    (tmp_path / "java").chmod(0o755)
    with pytest.raises(PoetError, match="Java stopped"):
        score(tokenized(["a", "b"], [["a"], ["b"]], "en"))


@pytest.mark.parametrize(
    ("predictions", "language", "message"),
    [
        ([(1, "红")], "zh", "p.jsonl lacks 1 of the other file's ids, such as '2'"),
        ([(1, "红"), (1, "蓝"), (2, "蓝")], "zh", "several captions for the id '1'"),
        ([(1, "红"), (2, None)], "zh", "line 2 of p.jsonl"),
        ([(1, "红"), (2, "蓝")], "en", "no words in the language 'en'"),
    ],
)
def test_files_that_cannot_be_scored(predictions, language, message, tmp_path):
    with pytest.raises(PoetError, match=message):
        score_files(tmp_path, predictions, [(1, "红"), (2, "蓝")], "--language", language)


def test_aspect_recall_counts_only_what_a_reference_names():
    aspects = [parse_aspects("colour:red|colour:blue|fabric:soft cotton|fit:slim")]
    corpus = tokenized(["Blue, tailored top in soft cotton"], [["Red top in soft cotton"]], "en")
    assert aspect_mentions(corpus, aspects, "en") == [(1, 2)]
    assert aspect_mentions(tokenized(["纯棉上衣"], [["棉质上衣"]], "zh"), [parse_aspects("材质:棉")], "zh") == [(1, 1)]


def test_ngrams_do_not_cross_captions():
    corpus = tokenized(["a b c d e", "a b c d", "f g"], [["x"]] * 3, "en")
    assert (distinct_ngrams(corpus, 4), distinct_ngrams(corpus, 5)) == (2, 1)


def test_near_duplicates():
    seen = "short dress in soft jersey with long sleeves and a collar"
    references = [[seen.replace("short", "Long") + "."], ["wool socks"], ["wool hat", seen]]
    assert novel_rows(references, [seen, "cotton socks"], "en").tolist() == [False, True, False]


def mean_over_seeds(scores_by_seed, weights):
    return BootstrapMean.mean(
        [seed.mean() for seed in scores_by_seed], [weights @ seed / len(seed) for seed in scores_by_seed]
    )


def resampling_weights(items):
    return resampled([lambda weights: {"": weights}], items)[0][""]


@given(
    st.lists(st.tuples(sentences | st.just(""), st.lists(sentences, min_size=1, max_size=3)), min_size=2, max_size=6)
)
def test_scores_equal_pycocoevalcaps(pairs):
    corpus = tokenized(*zip(*pairs, strict=True), "none")
    expected = [
        *Bleu().compute_score(*corpus, verbose=0)[0],
        *(kind().compute_score(*corpus)[0] for kind in (Rouge, Cider)),
    ]
    assert list(score(corpus, with_meteor=False).values.values()) == pytest.approx(100 * np.array(expected), abs=1e-6)


def test_an_interval_has_the_width_that_theory_gives():
    values = np.random.default_rng(0).normal(size=400)
    estimate = mean_over_seeds([values], resampling_weights(400)).estimate()
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * values.std() / 20, rel=0.05)


@pytest.mark.parametrize(
    ("gain", "seed_noise", "least", "most"), [(0, 0.1, 0.01, 0.07), (0, 0, 0, 0.07), (0.1, 0, 0.95, 1)]
)
def test_a_paired_test_finds_small_gains_and_is_not_fooled_by_seeds(gain, seed_noise, least, most):
    rng, weights, found = np.random.default_rng(0), resampling_weights(50), 0
    for _ in range(500):
        difficulty = rng.normal(size=50)
        a, b = (difficulty + 0.1 * rng.normal(size=(3, 50)) + seed_noise * rng.normal(size=(3, 1)) for _ in range(2))
        found += (mean_over_seeds(a + gain, weights) - mean_over_seeds(b, weights)).p_value() < 0.05
    assert least <= found / 500 <= most


def test_holms_correction():
    assert holm({"a": 0.01, "b": 0.04, "c": 0.03}) == pytest.approx({"a": 0.03, "c": 0.06, "b": 0.06})


def test_alpha_on_krippendorffs_worked_example():
    units = [[1, 1, 1], [2, 2, 3, 2], [3] * 4, [3] * 4, [2] * 4, [1, 2, 3, 4], [4] * 4, [1, 1, 2, 1], [2] * 4]
    assert krippendorff_alpha([*units, [5, 5, 5], [1, 1], [3]]) == pytest.approx(0.849, abs=1e-3)
    assert krippendorff_alpha([[1], [2]]) is None


def test_the_tagger_says_why_it_cannot_run():
    for texts, language, reason in ((["red"] * 5000, "en", "Chinese"), (["优雅"] * 10, "zh", "2,000")):
        with pytest.raises(TaggerUnavailable, match=reason):
            AspectTagger(texts, language)


@pytest.mark.slow
def test_the_tagger_on_real_chinese_text(shared):
    tagger = AspectTagger([row["summary"] for row in read_json_lines(shared / "adgen" / "train.jsonl")], "zh")
    texts = ["气质高贵，时尚大方", "面料亲肤透气，手感顺滑", "口袋实用，拉链穿脱便捷"]
    assert list(map(tagger.label, texts)) == ["appearance", "texture", "function"]
    assert tagger.agreement([texts[0], ""], [texts[:2], [""]]) == [0.5, 0]
