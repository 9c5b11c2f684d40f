"""What the guard counts as unsupported, unlawful or malformed, and that captions come out without it."""

import pytest

from poet import Captioner, Wishes
from poet.datasets.sample import FABRICS
from poet.guard.constraints import is_malformed
from poet.guard.lexicon import Lexicon, property_checker
from poet.text.aspects import parse_aspects

TRAINING = [
    ("袖长:长袖|风格:甜美|风格:复古|品牌:Shanlan/山岚|材质:空气层", "山岚的长袖上衣，甜美又复古。"),
    ("袖长:短袖|风格:通勤|风格:简约|品牌:Zorvane", "短袖上衣，通勤又简约。"),
    ("type:Dress|name:VELMORA", "Dress with a flared skirt, from VELMORA。"),
    ("type:Skirt|面料功能:透气", "Skirt with only pockets, the one。"),
    ("brand:Only", "Top。"),
    ("品牌:Gull/海燕表|颜色:黑色", "海燕手表，黑色。"),
]


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon.fit([(parse_aspects(listed), [text]) for listed, text in TRAINING] * 5)


NAMES = [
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
    ("", "A top in lace.", ["lace"]),
    ("材质:PU", "采用头层牛皮", ["leather"]),
    ("", "A top in lace", ["lace"]),
    ("material:particleboard", "Made of solid pine and stainless steel.", ["pine", "stainless", "steel"]),
    ("品牌:山岚", "山岚与zorvane联名。", ["zorvane"]),
    ("品牌:Zorvane", "山岚的上衣。", ["山岚"]),
    ("品牌:全棉时代", "全棉时代的上衣，棉质面料。", ["cotton"]),
    ("品牌:山岚|Color:Black", "海燕手表，黑色。", ["海燕"]),
    ("name:ORSA", "Goes on the VELMORA frame.", ["velmora"]),
    ("型号:GA-700|型号:H14W", "手表GA-700，H14W，P20", ["p20"]),
]
ASIDES = [
    ("材质:涤纶", "透气，如丝绸一般顺滑，搭配牛仔裤。The only one.", []),
    ("material:polyester", "It goes well with a denim jacket.", []),
    ("material:polyester", "It goes with everything and is made of pure silk.", ["silk"]),
    ("material:polyester", "Goes with jeans, and this silk top is light.", ["silk"]),
    ("材质:涤纶", "易搭配的真丝衬衫，搭配蕾丝裙摆。", ["lace", "silk"]),
]
DENIALS = [
    ("material:wool-free", "Jumper in wool.", ["wool"]),
    ("material:wool-free", "A wool-free jumper.", []),
    ("卖点:不含羊毛", "羊毛面料。", ["wool"]),
    ("卖点:不含羊毛和羊绒|材质:棉", "羊绒和棉。", ["cashmere"]),
    ("note:contains no silk, wool or fur", "With fur.", ["fur"]),
    ("材质:羊毛", "不含羊毛。", ["no wool"]),
    ("是否防水:否|waterproof:no", "防水外套。", ["waterproof"]),
    ("care:do not machine wash", "Machine wash.", ["machine wash"]),
    ("卖点:不含任何美利奴羊毛|note:not made of silk|fill:0% down filled", "Wool and silk.", ["silk", "wool"]),
    ("note:wool and silk free|洗涤:避免机洗|防水:没有", "羊毛，防水，可机洗。", ["machine wash", "waterproof", "wool"]),
    ("材质:棉 里料:无|卖点:不起球防水", "棉质，防水。", []),
    ("material:leather-look|材质:羊绒感", "Leather and cashmere.", ["cashmere", "leather"]),
    ("洗涤:不可机洗", "可机洗。", ["machine wash"]),
]
SHARES = [
    ("material:5% cashmere, 95% acrylic", "In 95% cashmere.", ["95% cashmere"]),
    ("material:5% cashmere, 95% acrylic", "In pure cashmere.", ["100% cashmere"]),
    ("material:5% cashmere, 95% acrylic", "Acrylic 95% and cashmere (5%).", []),
    ("材质:棉|材质:涤纶", "纯棉面料。", ["100% cotton"]),
    ("材质:棉|材质:涤纶", "纯色棉质面料。", []),
    ("size:100 cm|material:cotton|material:polyester", "In 100% cotton.", ["100% cotton"]),
    ("材质:非纯棉", "纯棉面料。", ["cotton"]),
    ("材质:真丝5% 聚酯纤维95%", "真丝面料，涤纶。", ["silk"]),
    ("材质:真丝5% 聚酯纤维95%", "面料含真丝。", []),
    ("面料:聚酯纤维|里料材质:真丝", "真丝面料。", ["silk"]),
    ("面料:聚酯纤维|里料材质:真丝", "真丝里料。", []),
    ("材质:涤纶", "纯棉衣服，纯棉衣。", ["cotton"]),
    ("材质:羊绒|材质:棉", "纯山羊绒，百分百精梳棉。", ["100% cashmere", "100% cotton"]),
    ("size:100 cm|material:cotton|material:wool", "100 percent cotton. All wool.", ["100% cotton", "100% wool"]),
    ("材质:雪纺|material:lace", "清纯雪纺裙。All-over lace.", []),
    ("材质:棉|成分含量:100%|容量:1,000 ml", "纯棉，1000 ml。", []),
    ("材质:纯棉", "100%棉，全棉。In pure organic cotton.", ["organic"]),
    ("材质成分:棉95.1% 聚氨酯弹性纤维(氨纶)4.9%", "95.1%的棉，氨纶含量4.9%。", []),
    ("材质成分:棉95% 羊毛5%", "羊毛含量高达95%。", ["95% wool"]),
    ("材质成分:桑皮30% 棉70%", "含棉30%，70%棉。", ["30% cotton"]),
    ("Cotton:95.0%|成分:Elastane5%|袖型:七分袖", "95% cotton, 5% spandex, 7分袖。", []),
    ("size:10 cm|长度(cm):40", "10厘米，40 cm. Holds 10 kg.", ["10 kg"]),
]
PROPERTIES = [
    ("", "Waterproof, flame-retardant jacket.", ["flame retardant", "waterproof"]),
    ("材质:涤纶", "防水抗菌，防水台设计。", ["antibacterial", "waterproof"]),
    ("", "Machine wash.", ["machine wash"]),
    ("", "BPA-free. 不起球。", ["anti pilling", "no bpa"]),
    ("防水深度:50m|care:machine washable", "Water-resistant, 防水，可机洗。", []),
    ("功能:防泼水", "防水。", ["waterproof"]),
]
CONTRADICTIONS = [
    ("袖长:短袖|风格:通勤", "长袖上衣，甜美。", ["长袖"]),
    ("衣袖長:短袖", "长袖上衣。", ["长袖"]),
    ("风格:通勤", "长袖上衣。", []),
    ("type:Top", "Dress with a skirt.", ["dress"]),
    ("颜色分类:蓝色", "粉色上衣。", ["pink"]),
    ("顏色:藍色|材質:真絲", "蓝色真丝上衣。", []),
    ("颜色分类:浅蓝 玫红", "蓝色，红色，白色。", ["white"]),
    ("颜色:蓝色|风格:网红", "红色上衣，卡其色。", ["khaki", "red"]),
    ("颜色分类:图片色|袖长:其他", "红色长袖上衣。", []),
    ("材质:棉", "粉色上衣。", []),
]


@pytest.mark.parametrize(
    ("aspects", "caption", "lacking"), NAMES + ASIDES + DENIALS + SHARES + PROPERTIES + CONTRADICTIONS
)
def test_what_is_unsupported(aspects, caption, lacking, lexicon):
    assert lexicon.claim_checker(parse_aspects(aspects))(caption) == lacking


@pytest.mark.parametrize(
    ("caption", "lacking"),
    [
        ("A top with a lace-", []),
        ("In 95%", []),
        ("In 90%", ["90%"]),
        ("In 95% silk", ["silk"]),
        ("In lace,", ["lace"]),
    ],
)
def test_an_unfinished_caption_may_yet_come_right(caption, lacking, lexicon):
    assert lexicon.claim_checker(parse_aspects("material:95% cotton"))(caption, finished=False) == lacking


def test_a_model_without_aspects_is_held_to_the_properties_alone():
    assert property_checker([])("A red waterproof jacket in denim.", True) == ["waterproof"]


def test_the_catalogues_full_stop_is_learned(lexicon):
    assert lexicon.full_stop == "。"


@pytest.mark.parametrize(
    ("caption", "allowed", "unlawful"),
    [
        ("国家级最佳面料，全网第一", [], ["国家级", "最", "第一"]),
        ("國家級面料，销量No.1", [], ["国家级", "no.1"]),
        ("第一眼就喜欢，最后加上腰带。", [], []),
        ("最爱的款式，最好的面料，极致舒适。", ["最爱，極致"], ["最"]),
        ("全网销量最多，TOP 1，最多可装三本书。", [], ["最", "top 1"]),
        ("Our No.1 shirt.", [], []),
    ],
)
def test_what_the_advertising_law_forbids(caption, allowed, unlawful):
    assert Wishes(allowed=allowed).unwanted(caption) == unlawful


@pytest.mark.parametrize(
    ("caption", "verdict"),
    [
        ("Skirt with a zip at the back and a slit at the back.", False),
        ("Skirt with a zip at the back and a zip at the back.", True),
        ("修身显瘦，圆领设计，修身显瘦。", True),
        ("Top with long sleeves and.", True),
        ("Top with long sleeves", True),
        ("圆领设计，修饰颈部线条，显瘦。", False),
        ("新款新款2018新款新款。", True),
        ("T恤T恤。", True),
        ("新款 新款。", True),
        ("尖头女女女单鞋。", True),
        ("男士手表男士潮男士夏季男士。", True),
        ("Top in soft soft jersey.", True),
        ("夏季2018 2018新款。", True),
        ("【】洗面奶。", True),
        ("【洗面奶。", True),
        ("【新品】洗面奶（粉色）。", False),
        ("一颗一颗的纽扣，满满的复古感。", False),
        ("Sports bra in cup A.", False),
        ("Sports bra with a.", True),
    ],
)
def test_what_is_malformed(caption, verdict):
    assert is_malformed(caption, has_full_stops=True) == verdict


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


@pytest.mark.parametrize("written", ["颜色分类:蓝色|面料:真丝", "顏色:藍色|材質:真絲", "Color:蓝色|fabric:真丝"])
def test_keys_match_by_meaning_and_traditional_matches_simplified(written, shop_model, small_shop):
    captioner = Captioner.load(shop_model)
    assert captioner.unused_aspects(parse_aspects(written)) == []
    for video in sorted(small_shop.glob("videos/*"))[:4]:
        assert captioner.caption(video, written) == captioner.caption(video, "颜色:蓝色|材质:真丝")


def test_known_aspects_count_before_unknown_ones(shop_model, small_shop):
    captioner = Captioner.load(shop_model)
    unknown = [f"k{number}:v" for number in range(32)]
    assert captioner.unused_aspects(parse_aspects([*unknown, "材质:真丝"])) == unknown
    assert "真丝" in captioner.caption(small_shop / "videos/00001.mp4", [*unknown, "材质:真丝"])
