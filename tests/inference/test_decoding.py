"""On a trained model, the guard, bans, limits and variety hold, leave no fragment, and never change a fact."""

import csv
import re
from dataclasses import replace
from unittest.mock import patch

import pytest

from poet import Captioner, PoetError, Wishes
from poet.datasets.sample import FABRICS, LOOKS, STYLES
from poet.guard.constraints import is_malformed
from poet.inference import decoding
from poet.text.aspects import parse_aspects
from tests.support import poet, set_params

LOOK_WORDS = {value for values in LOOKS.values() for value in values}
FACT_WORDS = {*LOOK_WORDS, *FABRICS, *(text[:2] for text in STYLES.values())}
LOOK_WITHOUT_GARMENT = re.compile("[色纹点子][，。]")  # as in 这款红色，


@pytest.fixture(scope="module")
def products(small_shop):
    with (small_shop / "catalog.csv").open(encoding="utf-8") as file:
        return [(small_shop / row["media"], row["aspects"]) for row in csv.DictReader(file)][:8]


def stated(caption, words=FACT_WORDS):
    return {word for word in words if word in caption}


def test_a_material_that_the_aspects_lack_goes_and_the_garments_description_stays(shop_model, small_shop):
    captioner = Captioner.load(shop_model)
    for video in sorted(small_shop.glob("videos/*"))[:6]:
        unguarded = captioner.caption(video, "材质:涤纶", guard=False)
        guarded = captioner.caption(video, "材质:涤纶")

        assert stated(unguarded, FABRICS)
        assert not stated(guarded, FABRICS)
        assert "连衣裙" in guarded
        assert stated(guarded, LOOK_WORDS) == stated(unguarded, LOOK_WORDS)
        assert stated(guarded) <= stated(unguarded)
        assert guarded.endswith("。")
        assert 2 * len(guarded) > len(unguarded)
        assert not is_malformed(guarded, has_full_stops=True)


def test_a_caption_without_stop_words_is_cut_and_not_searched_for_again(checked_model, products):
    captioner = Captioner.load(checked_model)
    captioner.tokenizer = replace(captioner.tokenizer, keep_stop_words=False)
    video, _ = products[0]
    assert stated(captioner.caption(video, "材质:涤纶", guard=False), FABRICS)

    with patch.object(decoding, "ranked_beam_search", wraps=decoding.ranked_beam_search) as search:
        guarded = captioner.caption(video, "材质:涤纶")

    assert guarded and not stated(guarded, FABRICS)
    assert not any(call.args[-1] for call in search.call_args_list)  # a rewording has a veto


def test_the_guard_leaves_no_look_without_its_garment(shop_model, products):
    captioner = Captioner.load(shop_model)
    captioner.lexicon = replace(captioner.lexicon, rivals={"类型": ["连衣裙"]})
    for video, _ in products:
        caption = captioner.caption(video, "类型:衬衫|材质:雪纺")
        assert "连衣裙" not in caption
        assert not LOOK_WITHOUT_GARMENT.search(caption)


def test_no_ban_limit_or_candidate_changes_a_fact(shop_model, products):
    captioner = Captioner.load(shop_model)
    counts = []
    for product in products:
        best = captioner.caption(*product)
        praise = re.search("领(..)", best)[1]
        colour = next(colour for colour in LOOKS["colour"] if colour in best)
        for wishes in (
            Wishes(candidates=3),
            Wishes(candidates=3, banned=[praise]),
            Wishes(banned=[colour]),
            Wishes(candidates=2, max_length=22),
        ):
            for caption in captioner.candidates(*product, wishes):
                assert stated(caption) <= stated(best)
                assert not wishes.unwanted(caption)
                assert not LOOK_WITHOUT_GARMENT.search(caption)
        counts.append(len(captioner.candidates(*product, Wishes(candidates=3))))
    assert max(counts) == 3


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
    assert "面料" not in caption
    assert caption in (bare / "out.jsonl").read_text()


@pytest.mark.parametrize("written", ["颜色分类:蓝色|面料:真丝", "顏色:藍色|材質:真絲", "Color:蓝色|fabric:真丝"])
def test_keys_match_by_meaning_and_traditional_matches_simplified(written, shop_model, small_shop):
    captioner = Captioner.load(shop_model)
    assert captioner.unused_aspects(parse_aspects(written)) == []
    for video in sorted(small_shop.glob("videos/*"))[:4]:
        assert captioner.caption(video, written) == captioner.caption(video, "颜色:蓝色|材质:真丝")


def test_known_aspects_count_before_unknown_ones(shop_model, small_shop):
    captioner = Captioner.load(shop_model)
    unknown = [f"k{number}:V" for number in range(32)]
    request = captioner.make_request(small_shop / "videos/00001.mp4", [*unknown, "材质:真丝"])
    assert captioner.unused_aspects(request.aspects) == unknown

    words_read = []
    captioner.model.encoder.register_forward_pre_hook(lambda _, inputs: words_read.append(inputs[0].aspect_words[0]))
    captioner.generate([request])
    new_words = captioner.tokenizer.encode_aspects(request.aspects).new_words
    assert captioner.tokenizer.tokens(words_read[0].tolist(), new_words) == [*["V"] * 31, "真丝"]
