"""The adapted look-up."""

import pytest

from poet import Wishes
from poet.details.caption import Caption, Reason
from tests.language_models import captioner_of

PROSE = [
    (0, "name:Alda|type:dress|colour:Red|material:cotton", "Alda is a red dress in soft cotton jersey with pockets."),
    (0, "name:Brio|type:top|colour:Blue", "Brio top in soft jersey with a round neck."),
    (0, "name:Cove|type:floor lamp|colour:White", "Cove spreads a warm light.\n- White shade\n- Long cord"),
    (0, "name:Dune|type:table lamp", "The table lamp is small. It spreads a soft light."),
    (0, "name:Esk|type:dress|colour:Green|material:wool", "Wool dress."),
    (0, "name:Fenn|type:top|colour:Grey", "Fenn top in soft jersey with a V-neck."),
]
TITLES = [
    (0, "品牌:山岚|领型:圆领|袖长:短袖", "【母亲节】山岚夏季新款女装圆领短袖上衣宽松显瘦"),
    (0, "品牌:云起|领型:V领|袖长:短袖", "云起通勤百搭女装V领短袖衬衫夏季新款"),
    (0, "领型:立领|袖长:长袖", "松间秋季男装立领长袖夹克外套男装"),
    (0, "品牌:清泉|品名:修护眼霜|功效:保湿", "清泉修护眼霜保湿淡化细纹"),
    (0, "品牌:清泉|品名:紧致眼霜|功效:保湿", "清泉紧致眼霜保湿提拉"),
]


@pytest.fixture(scope="module")
def prose(tmp_path_factory):
    return captioner_of(tmp_path_factory.mktemp("prose"), "adapted", PROSE)


@pytest.fixture(scope="module")
def titles(tmp_path_factory):
    return captioner_of(tmp_path_factory.mktemp("titles"), "adapted", TITLES)


def test_the_products_own_values_are_put_in(prose):
    caption = prose.caption(None, "name:Zephyr|type:dress|colour:Dark Blue|material:cotton")
    assert caption == "Zephyr is a dark blue dress in soft cotton jersey with pockets."
    assert prose.caption(None, "name:Alda|type:dress|colour:Orange|material:cotton").startswith("Alda is an orange")


def test_an_unsupported_word_goes_alone_where_the_shop_writes_the_rest(prose):
    caption = prose.caption(None, "name:Alda|type:dress|colour:Red")
    assert caption == "Alda is a red dress in soft jersey with pockets."


def test_bullets_survive_and_lose_what_is_the_neighbours(prose):
    assert prose.caption(None, "name:Gale|type:floor lamp|colour:Black|colour:Grey") == (
        "Gale spreads a warm light.\n- Long cord"
    )


def test_a_product_like_no_other_gets_its_aspects_and_no_strangers_text(prose):
    assert prose.caption(None, "name:Halo|type:swing|size:40 cm") == "Halo swing. Size: 40 cm."


def test_a_ban_cuts_the_caption_and_brings_no_other_neighbours_facts(prose):
    aspects = "name:Zephyr|type:top"
    neck = "round" if "round" in prose.caption(None, aspects) else "V-neck"
    assert prose.caption(None, aspects, banned=neck) == "Zephyr top in soft jersey."


@pytest.mark.parametrize(
    ("size", "expected"),
    [("1/2 inch", "Pipe of 1/2 inch. It is round."), ("1,000 mm", "Pipe of 1,000 mm. It is round.")],
)
def test_a_number_is_put_in_whole(size, expected, tmp_path):
    captioner = captioner_of(tmp_path, "adapted", [(0, "type:pipe|size:40 mm", "Pipe of 40 mm. It is round.")])
    assert captioner.caption(None, f"type:pipe|size:{size}") == expected


def test_a_trademark_stays_with_its_brand(tmp_path):
    rows = [(0, "brand:Alda|type:glove", "- Gripmax™ palm\n- Long cuff"), (0, "brand:Brio|type:hat", "Round hat.")]
    captioner = captioner_of(tmp_path, "adapted", rows)
    assert captioner.caption(None, "brand:Alda|type:glove") == "- Gripmax™ palm\n- Long cuff"
    assert captioner.caption(None, "brand:Brio|type:glove") == "- Long cuff"


def test_a_sentence_that_goes_whole_leaves_no_full_stop_behind(tmp_path):
    captioner = captioner_of(tmp_path, "adapted", [(0, "type:lamp", "Sold alone. Takes 40 watts. It is round.")])
    assert captioner.caption(None, "type:lamp") == "Sold alone. It is round."


def test_a_small_shops_caption_needs_review_even_if_the_detector_has_no_doubt(prose, monkeypatch):
    def assess(result, _request):
        return result._replace(checked=[Caption(text, confidence=1) for text in result.captions])

    monkeypatch.setattr(prose, "_assess", assess)
    (caption,) = prose.describe(None, "name:Zephyr|type:top")
    assert [doubt.reason for doubt in caption.doubts] == [Reason.BORROWED.in_language("en")]


def test_wishes_hold(prose):
    aspects = "name:Zephyr|type:top"
    assert prose.caption(None, aspects, max_length=30) == "Zephyr top in soft jersey."
    assert "round" not in prose.caption(None, aspects, banned=["round"])
    assert "V-neck" in prose.candidates(None, aspects, Wishes(required=["V-neck"]))[0]


def test_a_title_gets_this_brand_and_no_promotion(titles):
    assert titles.caption(None, "品牌:竹影|领型:圆领|袖长:短袖") == "竹影夏季新款女装圆领短袖上衣宽松显瘦"


def test_a_title_loses_a_brand_that_no_aspect_listed(titles):
    title = titles.caption(None, "领型:立领|袖长:长袖")
    assert "夹克" in title and "松间" not in title


def test_a_title_does_not_name_another_product(titles):
    title = titles.caption(None, "品牌:清泉|品名:洁面乳|功效:保湿")
    assert "洁面乳" in title and "眼霜" not in title
