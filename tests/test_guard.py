"""What the guard counts as unsupported or malformed, and that captions come out without it."""

import pytest

from poet import Captioner
from poet.sample.shop import FABRICS
from poet.text.aspects import fold, parse_aspects
from poet.text.claims import Lexicon
from poet.text.flaws import is_malformed

TRAINING = [
    ("袖长:长袖|风格:甜美|风格:复古|品牌:山岚|材质:空气层", "山岚的长袖上衣，甜美又复古。"),
    ("袖长:短袖|风格:通勤|风格:简约|品牌:Zorvane", "短袖上衣，通勤又简约。"),
    ("type:Dress", "Dress with a flared skirt。"),
    ("type:Skirt|面料功能:透气", "Skirt with only pockets, the one。"),
    ("brand:Only", "Top。"),
]


@pytest.mark.parametrize(
    ("aspects", "caption", "unsupported"),
    [
        ("material:100% Polyester", "Blouse in soft SILK.", ["silk"]),
        ("材质:桑蚕丝", "Silk 真丝衬衫。", []),
        ("材质:仿真丝", "真丝衬衫。", ["silk"]),
        ("material:leather", "In imitation-leather.", ["imitation leather"]),
        ("材质:纯棉", "棉麻上衣，像棉花糖。", ["linen"]),
        ("", "Silky lace-up top, buttons down the front.", []),
        ("成分:９５%棉", "含棉95%，2个口袋，空气层。", ["2", "空气层"]),
        ("材质:仿羊绒|颜色:牛仔蓝", "仿羊绒，纯羊绒，牛仔面料。", ["cashmere", "denim"]),
        ("material:vegan leather", "Faux leather, real leather.", ["leather"]),
        ("material:cotton", "The cotton is partly recycled. 有机棉。", ["organic", "recycled"]),
        ("材质:人造棉", "纯棉上衣。", ["cotton"]),
        ("Cotton:95.0%|成分:Elastane5%|袖型:七分袖", "95% cotton, 5% spandex, 7分袖。", []),
        ("材质:涤纶", "透气，如丝绸一般顺滑，搭配牛仔裤。The only one.", []),
        ("", "A top with a lace-", []),
        ("", "A top in lace.", ["lace"]),
        ("品牌:山岚", "山岚与zorvane联名。", ["zorvane"]),
        ("袖长:短袖|风格:通勤", "长袖上衣，甜美。", ["长袖"]),
        ("风格:通勤", "长袖上衣。", []),
        ("type:Top", "Dress with a skirt.", ["dress"]),
    ],
)
def test_what_is_unsupported(aspects, caption, unsupported):
    lexicon = Lexicon.fit([(parse_aspects(listed), [text]) for listed, text in TRAINING] * 5)
    assert lexicon.judge(parse_aspects(aspects))(fold(caption)) == unsupported and lexicon.full_stop == "。"


@pytest.mark.parametrize(
    ("caption", "verdict"),
    [
        ("Skirt with a zip at the back and a slit at the back.", False),
        ("Skirt with a zip at the back and a zip at the back.", True),
        ("修身显瘦，圆领设计，修身显瘦。", True),
        ("Top with long sleeves and.", True),
        ("Top with long sleeves", True),
        ("圆领设计，修饰颈部线条，显瘦。", False),
    ],
)
def test_what_is_malformed(caption, verdict):
    assert is_malformed(fold(caption), has_full_stops=True) == verdict


def test_a_material_that_the_aspects_lack_is_not_written(shop_model, small_shop):
    captioner, videos = Captioner.load(shop_model), sorted(small_shop.glob("videos/*"))[:6]
    guarded, free = (
        [captioner.caption(video, "材质:涤纶", guard=guard) for video in videos] for guard in (True, False)
    )
    assert all(any(fabric in caption for fabric in FABRICS) for caption in free)
    assert not any(fabric in caption for fabric in FABRICS for caption in guarded)
    assert all(
        caption.endswith("。") and 3 * len(caption) > len(own) for caption, own in zip(guarded, free, strict=True)
    )
