"""How a word list is read."""

from poet.text.terms import read_word_list


def test_a_word_list_is_read_from_where_the_caller_says(tmp_path):
    file = tmp_path / "fabrics.txt"
    file.write_text("# A comment.\nsilk, 真丝\n\nlace\n- lace up, 丝绸般\n", encoding="utf-8")

    word_list = read_word_list(file)

    assert word_list.terms == ["silk", "真丝", "lace"]
    assert word_list.headwords == {"silk", "lace"}
    assert word_list.exceptions == ["lace up", "丝绸般"]
