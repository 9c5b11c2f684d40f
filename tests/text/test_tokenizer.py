"""The tokenizer's vocabularies and limits, and the way from text to ids and back."""

import pytest

from poet.errors import PoetError
from poet.settings import Text
from poet.text.aspects import parse_aspects
from poet.text.segmentation import language_of
from poet.text.special import UNK
from poet.text.tokenizer import Tokenizer


def fit(texts, language="en", aspects=(), **settings):
    return Tokenizer.fit(texts, list(map(parse_aspects, aspects)), language, Text(**settings))


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("V-neck T-shirt in 100% cotton (organic), with 3/4-length sleeves. Heel 2.5 cm. Men's fit!", "en"),
        ("这款V领连衣裙，采用100%纯棉，搭配oversize T恤。很好看！", "zh"),
        ('Sports bra in cup A. The No.1 and #1 "Rose" top by H&M - approx. five cm, e.g. for an iPhone.', "en"),
        ("Nike 耐克官方 CK1-609 男鞋 H & M联名", "zh"),
    ],
)
def test_text_comes_back_as_written(text, language, tmp_path):
    fit([text], language).save(tmp_path / "tokenizer.json")
    tokenizer = Tokenizer.load(tmp_path / "tokenizer.json")
    assert tokenizer.decode(tokenizer.encode(text)) == text
    assert language_of(text) == language


def test_a_long_description_is_cut_at_a_sentence_end():
    text = "Soft red dress. Long sleeves and a wide hem."
    tokenizer = fit([text], max_words=8)
    assert tokenizer.decode(tokenizer.encode(text)) == "Soft red dress."


def test_a_caption_that_hits_the_limit_ends_with_its_last_whole_sentence():
    text = "Soft red dress. Long sleeves and a wide hem."
    cut_off = fit([text]).encode(text)[:9]  # SOS and eight words
    assert fit([text], max_words=8).decode(cut_off) == "Soft red dress."


def test_the_limit_is_the_99th_percentile_and_the_minimum_count_grows():
    tokenizer = fit(["red dress"] * 2970 + ["long " * 50] * 28 + ["rare word"] * 2)
    assert tokenizer.max_words == 2
    assert "rare" not in tokenizer.words
    assert "rare" in fit(["rare word"]).words


def test_a_literal_unknown_token_is_never_printed():
    tokenizer = fit(["这款<UNK>连衣裙"], "zh")
    assert UNK in tokenizer.encode("这款<UNK>连衣裙")
    assert tokenizer.decode(tokenizer.encode("这款<UNK>连衣裙")) == "这款连衣裙"


def test_the_papers_preparation_drops_stop_words_rare_words_and_the_tail():
    tokenizer = fit(
        ["这款红色的连衣裙，面料很柔软。"] * 2 + ["罕见"], "zh", keep_stop_words=False, min_count=2, max_words=3
    )
    assert tokenizer.decode(tokenizer.encode("这款红色的连衣裙，面料很柔软。")) == "红色 连衣裙 面料"
    assert "罕见" not in tokenizer.words


def test_aspects_match_in_any_case_and_unseen_ones_take_no_place():
    tokenizer = fit(["red"], aspects=["Colour:Red|type:dress"], max_aspects=2)
    asked = parse_aspects("brand:Zorvane|COLOUR：ｒｅｄ|type:dress")
    encoded = tokenizer.encode_aspects(asked)
    assert [tokenizer.aspects[i] for i in encoded.ids] == ["colour:red", "type:dress"]
    assert encoded.new_words == ["ｒｅｄ", "dress"]

    with_room = tokenizer.encode_aspects(asked[:2])
    assert with_room.new_words[0] == "Zorvane"
    assert with_room.words[0] == len(tokenizer.words)


def test_an_unseen_name_is_copied_as_the_seller_spelled_it():
    assert fit(["red"]).encode_aspects(parse_aspects("brand:H&M|name:No.1")).new_words == ["H&M", "No.1"]


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"format": 99}')
    with pytest.raises(PoetError, match="format 99"):
        Tokenizer.load(tmp_path / "tokenizer.json")
