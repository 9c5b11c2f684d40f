import pytest
from hypothesis import given
from hypothesis import strategies as st

from poet.details.mentions import find_mentions, learn_nouns, phrase_start
from poet.text.segmentation import language_of, tokenize

NOUNS = {"sleeves", "neck", "neckline", "waist", "pockets", "front", "top"}


def names(text):
    return {mention.name for mention in find_mentions(tokenize(text, language_of(text)), NOUNS)}


@pytest.mark.parametrize(
    ("name", "wordings"),
    [
        ("long sleev", ["Long sleeves", "long-sleeved top", "long, wide puff sleeves"]),
        ("round neck", ["a round neckline", "round-necked", "round, ribbed neck"]),
        ("no sleev", ["Sleeveless top"]),
        ("button front", ["buttons down the front", "buttoned at the front"]),
        ("v 领", ["V领连衣裙", "采用v领设计", "V領"]),
        ("长 袖", ["长袖遮住手臂", "宽松的長袖"]),
    ],
)
def test_a_detail_has_one_name_however_it_is_written(name, wordings):
    for wording in wordings:
        assert name in names(wording)


def test_a_letter_and_a_character_are_one_word():
    (mention,) = find_mentions(["V", "领"], NOUNS)
    assert mention == ("v 领", 0, 2, True)


def test_shorts_are_a_noun_and_short_is_not():
    tokens = tokenize("Short, wide dress", "en")
    assert "short dress" in {mention.name for mention in find_mentions(tokens, {"shorts", "dress"})}


@pytest.mark.parametrize("text", ["high waist, side pockets", "high waist and pockets", "High waist. Pockets"])
def test_a_modifier_does_not_reach_into_the_next_phrase(text):
    assert "high waist" in names(text)
    assert "high pocket" not in names(text)


def test_nouns_are_the_words_that_end_phrases():
    texts = ["Top with long sleeves.", "Long, wide sleeves and a hood.", "Wide top in jersey."]
    assert learn_nouns([tokenize(text, "en") for text in texts]) == {"top", "sleeves", "hood", "jersey"}


@given(st.lists(st.sampled_from(["long", "sleeves", "waist", "with", "and", "at", ",", "."]), max_size=12))
def test_no_mention_crosses_the_start_of_the_last_phrase(tokens):
    start = phrase_start(tokens)
    assert not [mention for mention in find_mentions(tokens, NOUNS) if mention.start < start < mention.end]
