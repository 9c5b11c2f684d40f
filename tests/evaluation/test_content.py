import pytest

from poet.evaluation.content import AspectTagger, TaggerUnavailable, aspect_mentions, distinct_ngrams, novel_rows
from poet.evaluation.metrics import tokenize_corpus
from poet.text.aspects import parse_aspects
from poet.utils.files import read_json_lines


def test_aspect_recall_counts_only_what_a_reference_names():
    aspects = parse_aspects("colour:red|colour:blue|fabric:soft cotton|fit:slim")
    corpus = tokenize_corpus(["Blue, tailored top in soft cotton"], [["Red top in soft cotton"]], "en")
    assert aspect_mentions(corpus, [aspects], "en") == [(1, 2)]


def test_a_chinese_aspect_is_found_inside_a_word():
    corpus = tokenize_corpus(["纯棉上衣"], [["棉质上衣"]], "zh")
    assert aspect_mentions(corpus, [parse_aspects("材质:棉")], "zh") == [(1, 1)]


def test_ngrams_do_not_cross_captions():
    corpus = tokenize_corpus(["a b c d e", "a b c d", "f g"], [["x"]] * 3, "en")
    assert distinct_ngrams(corpus, 4) == 2
    assert distinct_ngrams(corpus, 5) == 1


def test_a_row_is_novel_if_none_of_its_references_has_a_near_duplicate():
    seen = "short dress in soft jersey with long sleeves and a collar"
    references = [[seen.replace("short", "Long") + "."], ["wool socks"], ["wool hat", seen]]
    assert novel_rows(references, [seen, "cotton socks"], "en").tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("descriptions", "language", "reason"), [(["red"] * 5000, "en", "Chinese"), (["优雅"] * 10, "zh", "2,000")]
)
def test_the_tagger_says_why_it_cannot_run(descriptions, language, reason):
    with pytest.raises(TaggerUnavailable, match=reason):
        AspectTagger(descriptions, language)


@pytest.mark.slow
def test_the_tagger_on_real_chinese_text(shared):
    descriptions = [row["summary"] for row in read_json_lines(shared / "adgen" / "train.jsonl")]
    tagger = AspectTagger(descriptions, "zh")
    texts = ["气质高贵，时尚大方", "面料亲肤透气，手感顺滑", "口袋实用，拉链穿脱便捷"]
    assert list(map(tagger.label, texts)) == ["appearance", "texture", "function"]
    assert tagger.agreement([texts[0], ""], [texts[:2], [""]]) == [0.5, 0]
