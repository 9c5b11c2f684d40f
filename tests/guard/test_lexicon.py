"""What the guard learns from a catalogue, and which claims it counts as unsupported."""

import pytest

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


# Each case has a product's aspects, a caption, and the caption's unsupported claims.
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
    ("面料:其他|成分含量:100%|里料材质:真丝", "真丝面料。", ["silk"]),
    ("material:Cotton95% Elastane5%", "Top in cotton.", []),
    ("material:Cotton100%", "Top in cotton.", []),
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


@pytest.fixture(scope="module")
def lexicon():
    return Lexicon.fit([(parse_aspects(aspects), [text]) for aspects, text in TRAINING] * 5)


@pytest.mark.parametrize(
    ("aspects", "caption", "unsupported"), NAMES + ASIDES + DENIALS + SHARES + PROPERTIES + CONTRADICTIONS
)
def test_what_is_unsupported(aspects, caption, unsupported, lexicon):
    assert lexicon.claim_checker(parse_aspects(aspects))(caption) == unsupported


@pytest.mark.parametrize(
    ("caption", "unsupported"),
    [
        ("A top with a lace-", []),
        ("In 95%", []),
        ("In 90%", ["90%"]),
        ("In 95% silk", ["silk"]),
        ("In lace,", ["lace"]),
    ],
)
def test_an_unfinished_caption_may_yet_come_right(caption, unsupported, lexicon):
    assert lexicon.claim_checker(parse_aspects("material:95% cotton"))(caption, finished=False) == unsupported


def test_a_model_without_aspects_is_held_to_the_properties_alone():
    assert property_checker([])("A red waterproof jacket in denim.", True) == ["waterproof"]


def test_the_catalogues_full_stop_is_learned(lexicon):
    assert lexicon.full_stop == "。"
