"""Repair makes a caption obey its constraints, leaves no fragment and adds no word."""

import re
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from poet.guard.constraints import Constraints, Wishes, is_malformed
from poet.guard.lexicon import Lexicon
from poet.guard.repair import repair
from poet.settings import Text
from poet.text.aspects import parse_aspects
from poet.text.segmentation import detokenize, language_of, tokenize, tokenize_reversibly
from poet.text.tokenizer import Tokenizer


def repaired(caption, **wishes):
    language = language_of(caption)
    tokenizer = Tokenizer.fit([caption], [], language, Text())
    claim_checker = Lexicon().claim_checker(parse_aspects("size:1|material:cotton"))
    constraints = Constraints(Wishes(**wishes), tokenizer.detokenize, claim_checker)
    return tokenizer.detokenize(repair(tokenize(caption, language), constraints))


@pytest.mark.parametrize(
    ("caption", "wishes", "expected"),
    [
        ("Silky top, in jersey. Ribbed.", {"banned": ["jersey", "silk"]}, "Silky top. Ribbed."),
        ("Dress in pure silk with long sleeves.", {}, "Dress with long sleeves."),
        ("Pure silk dress with long sleeves.", {}, "Dress with long sleeves."),
        ("5-pocket jeans in twill. Ribbed.", {}, "Jeans in twill. Ribbed."),
        ("Made of silk fabric, which is soft.", {}, ""),
        ("Short, fitted dress in a cotton and silk blend.", {}, "Short, fitted dress."),
        ("Top with pockets, a silk trim in the hem and a zip.", {}, "Top with pockets and a zip."),
        ("Top with long sleeves and silk at the cuffs and hem.", {}, "Top with long sleeves."),
        ("Top with a silk trim and a zip. Ribbed.", {}, "Top. Ribbed."),
        ("Top with a zip. Lined.", {}, "Top with a zip."),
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
        ("Top by H&M. Ribbed.", {"banned": ["h&m"]}, "Ribbed."),
        ("Top by H & M. Ribbed.", {"banned": ["H&M"]}, "Ribbed."),
        ("Our No.1 top. Ribbed.", {"banned": ["No.1"]}, "Ribbed."),
        ("Our #1 top. Ribbed.", {"banned": ["#1"]}, "Ribbed."),
        ("Top with a V-neck. Ribbed.", {"banned": ["-"]}, "Top. Ribbed."),
        ("Sports bra in cup A. Ribbed.", {"banned": ["ribbed"]}, "Sports bra in cup A."),
        ("Sleeveless, silk dress with a zip.", {}, "Dress with a zip."),
        ("Jeans with a panel that holds in and shapes the waist.", {"banned": ["shapes"]}, "Jeans."),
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
    constraints = Constraints(Wishes(banned=banned, max_length=limit), partial(detokenize, language="en"))
    kept = repair(tokens, constraints)
    text = constraints.detokenize(kept)

    assert limit is None or len(text) <= limit
    assert not any(re.search(rf"\b{word}\b", text, re.I) for word in banned)
    remaining = iter(tokens)
    assert all(token in remaining for token in kept)  # in their order


@given(st.lists(st.sampled_from(["Silky top", "Soft hem", "Ribbed", "Zip in silk"]), min_size=1, unique=True))
def test_repair_keeps_every_sentence_that_obeys(sentences):
    kept = repaired(" ".join(f"{sentence}." for sentence in sentences), banned=["silk"], guard=False)
    assert "in silk" not in kept
    assert all(f"{sentence}." in kept for sentence in sentences if sentence != "Zip in silk")


@pytest.mark.parametrize(
    ("caption", "wishes", "expected"),
    [
        ("Warm top.\n- Silk lining\n- Zip pocket", {}, "Warm top.\n- Zip pocket"),
        ("- Silk lining\n- Zip pocket\nWarm.", {}, "- Zip pocket\nWarm."),
        ("- Hood with a silk trim\n- Zip pocket", {}, "- Hood\n- Zip pocket"),
        ("- Hood\n- Silk trim. Very soft\n- Zip", {}, "- Hood\n- Very soft\n- Zip"),
        ("Pure silk\nWarm top.", {}, "Warm top."),
        ("Top.\nFabric:\n- Silk\nDetails:\n- Wool\n- Zip", {}, "Top.\nDetails:\n- Zip"),
        ("Top.\nFabric:\nPure silk.\nZip.", {}, "Top.\nZip."),
        ("- Zip pocket\n- Zip pocket\n- Hood\n- Zip pocket", {}, "- Zip pocket\n- Hood"),
        ("- Pockets and\n- Hood", {}, "- Pockets\n- Hood"),
        ("- Very soft\n- Top pocket", {"banned": ["soft top"]}, "- Very soft\n- Top pocket"),
        ("- Soft and pure\n- Cotton", {}, "- Soft and pure\n- Cotton"),
        ("Top.\n- Hood\n- Zip pocket", {"max_length": 20}, "Top.\n- Hood"),
        ("Top.\nDetails:\n- Zip pocket", {"max_length": 20}, "Top."),
        ("圆领设计。\n- 真丝面料；\n- 短袖；\n- 宽松", {}, "圆领设计。\n- 短袖；\n- 宽松"),
    ],
)
def test_each_line_is_repaired_by_itself(caption, wishes, expected):
    assert repaired(caption, **wishes) == expected


@pytest.mark.parametrize(
    ("caption", "expected"), [("Top\n- Hood\n- Zip", "Top\n- Hood\n- Zip"), ("- Hood\nWarm top", "- Hood\nWarm top.")]
)
def test_only_a_last_paragraph_gets_a_full_stop(caption, expected):
    tokens, to_text = tokenize_reversibly(caption, "en")
    assert to_text(repair(tokens, Constraints(Wishes(), to_text, full_stop="."))) == expected
    assert not is_malformed(expected, has_full_stops=True)
