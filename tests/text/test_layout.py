"""Paragraphs and bullets keep their lines, from a shop's cell to a model's tokens."""

import pytest

from poet.settings import Text
from poet.text.layout import tidy_lines, without_layout
from poet.text.markup import plain_text
from poet.text.segmentation import language_of, phrase_ends, scoring_tokens, tokenize_reversibly
from poet.text.tokenizer import Tokenizer

LISTED = "A warm jacket.\nFeatures:\n- Taped seams\n- Two zip pockets"
LONG_LINE = "A warm jacket for the coldest days on the mountain, with"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("<p>A warm jacket.</p><h3>Features:</h3><ul>\n<li>Taped seams</li>\n<li>Two zip pockets</li>\n</ul>", LISTED),
        ("A warm jacket.\r\n\r\nFeatures:\r\n•Taped seams\r\n *  Two zip pockets", LISTED),
        ("A <b>warm</b> jacket.\n\nFeatures:\n- Taped seams\n-Two zip pockets", LISTED),
        ("<p>A warm\n  jacket.<br>\nFeatures:</p><ol><li>\n<p>Taped\nseams</p><li>&bull; Two zip pockets</ol>", LISTED),
        ("<ul><li>\n\n<b>Hood</b><ul><li>Lined</li></ul></li><li> </li></ul><p>Warm.</p>", "- Hood\n- Lined\nWarm."),
        ("• Hood • Zip", "- Hood\n- Zip"),
        (f"{LONG_LINE}\na hood.", f"{LONG_LINE} a hood."),
        ("hood\nzip", "hood\nzip"),
        ("-20°C rated\n*Only in store", "-20°C rated\n*Only in store"),
        ("<p>保暖外套</p><ul><li>连<b>帽</b></li></ul>", "保暖外套\n- 连帽"),
    ],
)
def test_a_cell_gives_a_line_for_each_paragraph_and_bullet(cell, expected):
    assert tidy_lines(plain_text(cell, as_shown=True)) == expected
    assert tidy_lines(expected) == expected


@pytest.mark.parametrize("text", [LISTED, "- soft lining\n- 24.0 - 31.0 MP\nWarm.", "保暖外套。\n- 连帽\n- YKK 拉链"])
def test_tokens_give_the_lines_back(text):
    language = language_of(text)
    tokens, to_text = tokenize_reversibly(text, language)
    assert to_text(tokens) == text
    tokenizer = Tokenizer.fit([text], [], language, Text(max_words=40))
    assert tokenizer.decode(tokenizer.encode(text)) == text


def test_a_drafts_names_and_numbers_come_back_exactly():
    text = "- HI-BACK: Winged Hi-Back\n- FLEX: 1:1\nSee burton.com"
    tokens, to_text = tokenize_reversibly(text, "en")
    assert to_text(tokens) == text


def test_a_long_list_is_cut_between_bullets():
    tokenizer = Tokenizer.fit([LISTED], [], "en", Text(max_words=12))
    assert tokenizer.decode(tokenizer.encode(LISTED)) == "A warm jacket.\nFeatures:\n- Taped seams"


@pytest.mark.parametrize("language", ["en", "zh", "none"])
def test_scores_ignore_the_layout(language):
    assert without_layout(LISTED) == "A warm jacket. Features: Taped seams Two zip pockets"
    assert scoring_tokens(LISTED, language) == scoring_tokens(without_layout(LISTED), language)


def test_labels_of_phrases_still_find_their_words():
    assert phrase_ends("Warm top\n- Two zips", "en", [0, 1, 0, 0, 1]) == [False, True, False, False, True]
