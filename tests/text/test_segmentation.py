"""How text is split into words and cut to a length."""

import pytest

from poet.text.segmentation import scoring_tokens, truncate_at_sentence


def test_scores_count_words_without_case_or_punctuation():
    assert scoring_tokens("V-neck,\r\n2 Pockets!", "en") == ["v", "neck", "2", "pockets"]
    assert scoring_tokens("红色 连衣裙，好看！", "zh") == ["红色", "连衣裙", "好看"]


@pytest.mark.parametrize(
    ("limit", "expected"), [(9, "red , soft . long , wide hem ."), (8, "red , soft ."), (3, "red"), (1, "red")]
)
def test_a_cut_prefers_a_sentence_end_to_a_clause_end(limit, expected):
    tokens = ["red", ",", "soft", ".", "long", ",", "wide", "hem", "."]
    assert truncate_at_sentence(tokens, limit) == expected.split()
