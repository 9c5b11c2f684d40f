"""Required keywords join a caption in its own form, within the bans, the guard and the length limit."""

import pytest

from poet import PoetError
from poet.details.caption import Caption
from poet.guard.constraints import Constraints, Wishes
from poet.guard.keywords import add_keywords, keyword_doubts
from poet.guard.lexicon import Lexicon
from poet.inference.doubts import list_doubts, mark_doubts
from poet.text.aspects import parse_aspects


def finished(draft, required, **wishes):
    claim_checker = Lexicon().claim_checker(parse_aspects("material:cotton|colour:blue"))
    constraints = Constraints(Wishes(required=required, **wishes), " ".join, claim_checker)
    text = add_keywords(draft, constraints)
    return Caption(text, 1, tuple(keyword_doubts(text, constraints)))


@pytest.mark.parametrize(
    ("draft", "required", "wishes", "expected"),
    [
        ("Top with a zip.", ["cotton, gift idea", "Cotton"], {}, "Top with a zip. Cotton, gift idea."),
        ("Lace-up top.", "lace up", {}, "Lace-up top."),
        ("Case.", "iPhone", {}, "Case. iPhone."),
        ("Top.\n- Zip", "cotton|gift", {}, "Top.\n- Zip\n- Cotton\n- Gift"),
        ("Zip top", "cotton", {}, "Zip top cotton"),
        ("Zip top, blue", "cotton", {}, "Zip top, blue, cotton"),
        ("圆领设计。", "百搭 通勤", {}, "圆领设计。百搭，通勤。"),
        ("優雅連衣裙", "优雅，新款", {}, "優雅連衣裙 新款"),
        ("Top with a zip. Long sleeves.", "gift", {"max_length": 29}, "Top with a zip. Gift."),
        ("Top with a hood. Zip.", "zip, gift idea", {"max_length": 21}, "Top. Zip, gift idea."),
        ("Top.", "silk", {"guard": False}, "Top. Silk."),
    ],
)
def test_a_keyword_joins_the_caption(draft, required, wishes, expected):
    assert finished(draft, required, **wishes) == Caption(expected, 1)


@pytest.mark.parametrize(
    ("draft", "required", "wishes", "expected", "doubt"),
    [
        ("Flared top.", "red, gift", {}, "Flared top. Gift.", "red: required, but the guard does not allow it"),
        ("Top.", "big sale", {"banned": ["sale"]}, "Top.", "big sale: required, but banned or unlawful"),
        ("Top. Zip.", "holiday", {"max_length": 9}, "Top. Zip.", "holiday: required, but over the length limit"),
        ("圆领设计。", "最佳", {}, "圆领设计。", "最佳: 要求写入，但属于禁用词"),
    ],
)
def test_a_keyword_that_does_not_fit_is_named_and_marks_nothing(draft, required, wishes, expected, doubt):
    caption = finished(draft, required, **wishes)
    assert caption.text == expected
    assert list_doubts(caption) == [doubt]
    assert not any(run.is_marked for run in mark_doubts(caption))


def test_too_many_keywords_are_refused():
    with pytest.raises(PoetError, match="at most 20 keywords"):
        Wishes(required=[f"word{number}" for number in range(21)])
