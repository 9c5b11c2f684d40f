"""Which rewordings state only what a caption does."""

import pytest

from poet.guard.facts import Facts, fact_words
from poet.text.aspects import parse_aspects
from poet.text.segmentation import tokenize


@pytest.mark.parametrize(
    ("other", "is_covered"),
    [
        ("一条红色连衣裙，高领时尚大方。", True),
        ("经典的连衣裙，雪纺面料。", True),
        ("这款绿色连衣裙。", False),
        ("这款红色。", False),
        ("这款红色连衣裙，方领大方。", False),
        ("这款红色连衣裙，前长后短。", False),
        ("这款红色连衣裙，起球。", False),
    ],
)
def test_another_wording_may_state_only_the_same(other, is_covered):
    caption = tokenize("这款红色连衣裙，高领优雅，前短后长，不会起球。", "zh")
    aspects = parse_aspects("类型:连衣裙|材质:雪纺|颜色:绿色|领型:高领|领型:方领")
    facts = Facts(caption, aspects, "zh")
    assert facts.cover(tokenize(other, "zh")) == is_covered


@pytest.mark.parametrize(
    ("other", "is_allowed"),
    [
        ("这款红色连衣裙，真丝面料光滑亲肤。", True),
        ("这款红色连衣裙，采用真丝面料。", True),
        ("这款红色连衣裙，雪纺面料光滑亲肤。", False),
        ("这款红色连衣裙，真丝面料光滑亲肤，高领优雅。", False),
        ("这款红色波点连衣裙，真丝面料光滑亲肤。", False),
    ],
)
def test_the_guard_may_describe_the_right_material_and_nothing_else_anew(other, is_allowed):
    caption = tokenize("这款红色连衣裙，针织面料弹力舒适。", "zh")
    facts = Facts(caption, parse_aspects("材质:真丝"), "zh")
    assert facts.allow_rewording(tokenize(other, "zh"), fact_words(caption)) == is_allowed
