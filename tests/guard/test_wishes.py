"""Bans, limits and variety: they hold, they leave no fragment, and they never change a fact."""

import csv
import re
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poet import Captioner, PoetError, Wishes
from poet.datasets.sample import FABRICS, LOOKS, STYLES
from poet.guard.constraints import Constraints
from poet.guard.facts import Facts, fact_words
from poet.guard.lexicon import Lexicon
from poet.guard.repair import repair
from poet.settings import Text
from poet.text.aspects import parse_aspects
from poet.text.segmentation import detokenize, language_of, tokenize
from poet.text.tokenizer import Tokenizer
from tests.support import poet, set_params

FACTS = [*(value for values in LOOKS.values() for value in values), *FABRICS, *(text[:2] for text in STYLES.values())]


def repaired(caption, **wishes):
    language = language_of(caption)
    tokenizer = Tokenizer.fit([caption], [], language, Text())
    rules = Constraints(
        Wishes(**wishes), tokenizer.detokenize, Lexicon().claim_checker(parse_aspects("size:1|material:cotton"))
    )
    return tokenizer.detokenize(repair(tokenize(caption, language), rules))


@pytest.mark.parametrize(
    ("caption", "wishes", "expected"),
    [
        ("Silky top, in jersey. Lined.", {"banned": ["jersey", "silk"]}, "Silky top. Lined."),
        ("Dress in pure silk with long sleeves.", {}, "Dress with long sleeves."),
        ("Pure silk dress with long sleeves.", {}, "Dress with long sleeves."),
        ("5-pocket jeans in twill. Lined.", {}, "Jeans in twill. Lined."),
        ("Made of silk fabric, which is soft.", {}, ""),
        ("Short, fitted dress in a cotton and silk blend.", {}, "Short, fitted dress."),
        ("Top with pockets, a silk trim in the hem and a zip.", {}, "Top with pockets and a zip."),
        ("Top with long sleeves and silk at the cuffs and hem.", {}, "Top with long sleeves."),
        ("Top with a silk trim and a zip. Lined.", {}, "Top. Lined."),
        ("The cover is made of silk. It folds flat.", {}, "It folds flat."),
        ("It is soft (weight 380 g) and light.", {}, "It is soft and light."),
        ("Easy to keep clean since it can be machine washed.", {}, "Easy to keep clean."),
        ("The table is durable, as it is made of steel and plastic.", {}, "The table is durable."),
        ("Top in jersey with long, wide sleeves.", {"max_length": 26}, "Top in jersey."),
        ("Short, fitted dress.", {"max_length": 10}, ""),
        ("这款红色纯色连衣裙，高领优雅保暖。", {"max_length": 8}, ""),
        ("这款红色纯色连衣裙，高领优雅保暖，短袖。", {"banned": ["優雅"]}, "这款红色纯色连衣裙，短袖。"),
        ("采用真丝面料，让你更舒适，圆领设计。", {}, "圆领设计。"),
        ("国家级最佳面料，圆领设计，全网第一。", {}, "圆领设计。"),
        ("国家级最佳面料。", {"guard": False}, "国家级最佳面料。"),
        ("这款连衣裙颜色十分柔和，真丝面料。", {}, "这款连衣裙颜色十分柔和。"),
        ("圆领设计，传统的衬衫容易起皱，这款不易起皱。", {}, "圆领设计。"),
        ("圆领设计，不仅显瘦，还防水。", {}, "圆领设计。"),
        ("圆领设计，领口（V领，真丝）大方。", {}, "圆领设计，领口大方。"),
        ("Suitable for children, but not under 3 years.", {}, ""),
        ("Not suitable for use with induction hobs.", {"banned": ["induction"]}, ""),
        ("The cover in silk is soft.", {}, ""),
        ("Oak effect table with a drawer.", {}, "Table with a drawer."),
        ("新款半高领长袖", {"banned": ["半"]}, "新款长袖"),
        ("【真丝】新款9分裤女", {}, "新款女"),
        ("短袖T恤潮韩版假两件体恤", {"banned": ["韩版"]}, "短袖T恤潮体恤"),
        ("新款新款真丝衬衫女500g*3长袖", {}, "新款衬衫女长袖"),
        ("衬衫仿真丝长袖", {"banned": ["仿"], "guard": False}, "衬衫长袖"),
        ("Top by H&M. Lined.", {"banned": ["h&m"]}, "Lined."),
        ("Top by H & M. Lined.", {"banned": ["H&M"]}, "Lined."),
        ("Our No.1 top. Lined.", {"banned": ["No.1"]}, "Lined."),
        ("Our #1 top. Lined.", {"banned": ["#1"]}, "Lined."),
        ("Top with a V-neck. Lined.", {"banned": ["-"]}, "Top. Lined."),
        ("Sports bra in cup A. Lined.", {"banned": ["lined"]}, "Sports bra in cup A."),
    ],
)
def test_whole_phrases_are_left_out(caption, wishes, expected):
    assert repaired(caption, **wishes) == expected


@given(
    st.lists(st.sampled_from(["silk", "silky", "soft", "top", "with", "and", ",", ".", "-"]), min_size=1, max_size=14),
    st.lists(st.sampled_from(["SILK", "soft top", "with"]), max_size=2),
    st.none() | st.integers(1, 40),
)
def test_a_repaired_caption_always_obeys_and_adds_no_word(tokens, banned, limit):
    rules = Constraints(Wishes(1, banned, limit), partial(detokenize, language="en"))
    kept = repair(tokens, rules)
    text = rules.detokenize(kept)
    assert len(text) <= (limit or 999) and not any(re.search(rf"\b{word}\b", text, re.I) for word in banned)
    remaining = iter(tokens)
    assert all(token in remaining for token in kept)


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
    assert facts.add_nothing(tokenize(other, "zh"), fact_words(caption)) == is_allowed


@pytest.fixture(scope="module")
def products(small_shop):
    with (small_shop / "catalog.csv").open(encoding="utf-8") as file:
        return [(small_shop / row["media"], row["aspects"]) for row in csv.DictReader(file)][:8]


def stated(caption):
    return {fact for fact in FACTS if fact in caption}


def test_no_ban_limit_or_candidate_changes_a_fact(shop_model, products):
    captioner = Captioner.load(shop_model)
    counts = []
    for product in products:
        best = captioner.caption(*product)
        praise = re.search("领(..)", best)[1]
        colour = next(colour for colour in LOOKS["colour"] if colour in best)
        for wishes in (Wishes(3), Wishes(3, [praise]), Wishes(1, [colour]), Wishes(2, max_length=22)):
            captions = captioner.candidates(*product, wishes)
            assert all(stated(caption) <= stated(best) and not wishes.unwanted(caption) for caption in captions)
            assert not any(re.search("[色纹点子][，。]", caption) for caption in captions)  # a look without its dress
        counts.append(len(captioner.candidates(*product, Wishes(3))))
    assert max(counts) == 3


def test_the_guard_leaves_no_look_without_its_garment(shop_model, products):
    captioner = Captioner.load(shop_model)
    captioner.lexicon = replace(captioner.lexicon, rivals={"类型": ["连衣裙"]})
    for video, _ in products:
        caption = captioner.caption(video, "类型:衬衫|材质:雪纺")
        assert "连衣裙" not in caption and not re.search("[色纹点子][，。]", caption)


def test_a_limit_below_the_first_clause_is_an_error(shop_model, products):
    with pytest.raises(PoetError, match="leave no caption"):
        Captioner.load(shop_model).caption(*products[0], max_length=6)


def test_a_shops_own_words_hold_for_every_caption_in_its_workspace(bare, shop_model, products, monkeypatch):
    monkeypatch.chdir(bare)
    video, aspects = products[0]
    assert "面料" in poet("caption", video, "--aspects", aspects, "--model", shop_model)
    set_params(bare, guard={"banned": ["面料"]})
    (bare / "new.csv").write_text(f"id,media,aspects\n1,{video},{aspects}\n")
    poet("caption", "new.csv", "--out", "out.jsonl", "--model", shop_model)
    caption = Captioner.load(shop_model).caption(video, aspects)
    assert "面料" not in caption and caption in (bare / "out.jsonl").read_text()
