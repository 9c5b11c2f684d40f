"""Aspects as a person types them."""

import pytest

from poet.web.typed_aspects import parse_typed_aspects


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("颜色:蓝色 材质：雪纺\u3000风格: 通勤", "颜色:蓝色|材质:雪纺|风格:通勤"),
        ("colour: dark blue fit : slim\nsize:M", "colour:dark blue|fit:slim|size:M"),
        ("colour:red Sleeve Length:long", "colour:red|Sleeve Length:long"),
        ("蓝色 雪纺|summer dress", "蓝色|雪纺|summer dress"),
        ("连衣裙 颜色:蓝色", "连衣裙|颜色:蓝色"),
        ("卖点:轻薄 透气", "卖点:轻薄 透气"),
        ("note:opens at 10:30 see https://shop.invalid", "note:opens at 10:30 see https://shop.invalid"),
        ('{"care": "wash warm tip: dry flat"}', "care:wash warm tip: dry flat"),
    ],
)
def test_a_space_separates_only_before_a_key_or_between_chinese_keywords(text, expected):
    assert "|".join(map(str, parse_typed_aspects(text, ["sleeve length"]))) == expected
