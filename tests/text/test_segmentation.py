"""How text is split into words and cut to a length."""

import pytest

from poet.text.segmentation import _load_dictionary, jieba, scoring_tokens, truncate_at_sentence


def test_scores_count_words_without_case_or_punctuation():
    assert scoring_tokens("V-neck,\r\n2 Pockets!", "en") == ["v", "neck", "2", "pockets"]
    assert scoring_tokens("红色 连衣裙，好看！", "zh") == ["红色", "连衣裙", "好看"]


@pytest.mark.parametrize(
    ("limit", "expected"), [(9, "red , soft . long , wide hem ."), (8, "red , soft ."), (3, "red"), (1, "red")]
)
def test_a_cut_prefers_a_sentence_end_to_a_clause_end(limit, expected):
    tokens = ["red", ",", "soft", ".", "long", ",", "wide", "hem", "."]
    assert truncate_at_sentence(tokens, limit) == expected.split()


def test_jiebas_dictionary_is_parsed_once_and_again_when_it_changes(tmp_path, monkeypatch):
    library = jieba()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    file = tmp_path / "dictionary.txt"
    for text in ("连衣裙 5 n\n红色 3 n\n", "雪纺 2 n\n"):
        file.write_text(text, encoding="utf-8")
        first = library.Tokenizer(str(file))
        _load_dictionary(first)
        second = library.Tokenizer(str(file))
        second.gen_pfdict = None
        _load_dictionary(second)
        expected = library.Tokenizer.gen_pfdict(file.open("rb"))
        assert (first.FREQ, first.total) == (second.FREQ, second.total) == expected
