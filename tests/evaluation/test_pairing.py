import pytest

from poet.errors import PoetError


@pytest.mark.parametrize(
    ("predictions", "language", "message"),
    [
        ([(1, "红")], "zh", "p.jsonl lacks 1 of the other file's ids, such as '2'"),
        ([(1, "红"), (1, "蓝"), (2, "蓝")], "zh", "several captions for the id '1'"),
        ([(1, "红"), (2, None)], "zh", "line 2 of p.jsonl"),
        ([(1, "红"), (2, "蓝")], "en", "no words in the language 'en'"),
    ],
)
def test_files_that_cannot_be_scored(predictions, language, message, poet_score):
    with pytest.raises(PoetError, match=message):
        poet_score(predictions, [(1, "红"), (2, "蓝")], "--language", language)
