"""Which wording is unlawful, and which captions are malformed."""

import pytest

from poet.guard.constraints import Wishes, is_malformed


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


def test_a_trademark_sign_hides_no_banned_word():
    assert Wishes(banned=["gripmax", "Drytex™"]).unwanted("Gripmax™ palm and Drytex™ cuff") == ["gripmax", "drytex®"]


@pytest.mark.parametrize(
    ("caption", "expected"),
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
def test_what_is_malformed(caption, expected):
    assert is_malformed(caption, has_full_stops=True) == expected
