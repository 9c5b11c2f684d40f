"""What poet-plus does that Poet cannot. test_models.py covers it too."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from poet.models.generation import generate_captions, make_batch
from poet.models.plus import PoetPlus
from poet.models.search import ENOUGH, REPEATED_TOKENS, block_repeats, delay_ending, discourage_repeated_words
from poet.settings import Search, Text
from poet.text.aspects import parse_aspects
from poet.text.special import EOS, PAD, SOS
from poet.text.tokenizer import Tokenizer
from tests.toy import ROWS, Toy, trained


@pytest.mark.parametrize(("name", "rankings"), [("poet-plus", [0, 1]), ("poet", None)])
def test_the_video_decides_which_aspect_ranks_first(name, rankings, tmp_path):
    toy = Toy(tmp_path, [(2, "colour:red|colour:blue", f"A {colour} dress.") for colour in ("red", "blue")])
    model = trained(toy.job(name, epochs=40, patience=40))
    firsts = model.filtered(make_batch(toy.features, toy.aspects, model))[0].scores.argmax(1).tolist()
    assert firsts == rankings if rankings else firsts[0] == firsts[1]


@given(st.lists(st.integers(4, 6), max_size=20))
def test_just_the_words_that_would_repeat_a_run_are_blocked(said):
    words, scores = [SOS, *said], torch.zeros(1, 1, 8)
    block_repeats(torch.tensor([[words]]), scores)
    runs = list(zip(*(words[start:] for start in range(REPEATED_TOKENS)), strict=False))
    repeating = {word for word in range(8) if (*words[1 - REPEATED_TOKENS :], word) in runs}
    assert set(scores.isinf().nonzero()[:, 2].tolist()) - {PAD} == repeating


def test_a_word_costs_more_the_nearer_its_last_use_unless_it_is_among_the_commonest():
    scores = torch.zeros(1, 1, 30)
    discourage_repeated_words(torch.tensor([[[SOS, 20, *[5] * 8, 21]]]), scores)
    assert scores[0, 0, 21] < scores[0, 0, 20] < 0 and scores.count_nonzero() == 2


def test_an_ending_costs_only_while_the_caption_is_short():
    scores = torch.zeros(3, 1, 5)
    delay_ending(torch.ones(3, 1, 8, dtype=torch.long), scores, torch.tensor([40, 20, 8 / ENOUGH]))
    assert scores[0, 0, EOS] < scores[1, 0, EOS] < scores[2, 0, EOS] == 0 and scores.count_nonzero() == 2


def test_it_learns_how_long_a_description_is_and_repeats_nothing(tmp_path):
    refrain = "soft and warm and light"
    toy = Toy(tmp_path, [(1, "type:top", "Top."), (1, "type:coat", f"Coat, {refrain}, {refrain}, {refrain}.")])
    model = trained(toy.job("poet-plus", epochs=80, patience=80))
    expected = model.encode(make_batch(toy.features, toy.aspects, model))[0].encoded.log_length.exp()
    np.testing.assert_allclose(expected.detach(), [3, 21], rtol=0.3)
    counts = []
    for model.restraints in (False, True):
        counts.append(generate_captions(model, toy.tokenizer, toy.features, toy.aspects, Search())[1].count(refrain))
    assert counts[0] > 1 == counts[1]


def test_its_attention_covers_frames_parts_and_aspects(tmp_path):
    toy = Toy(tmp_path, [(3, "fabric:soft cotton|type:top", "Top."), (1, "type:top", "Top.")])
    job = toy.job("poet-plus")
    model = job.make_trainer().build_model().eval()
    memory, state = model.encode(make_batch(toy.features, toy.aspects, model))
    focus = model.focus(memory, state, state)
    torch.testing.assert_close(focus.frames.sum((1, 2, 3)) + focus.aspects.sum((1, 2)), torch.ones(2))
    assert focus.frames.shape == (2, 1, 3, 3) and not focus.frames[1, 0, 1:].any() and focus.aspects[1, 0, 1] == 0


@pytest.mark.parametrize("piece", ["video_filter", "copying", "coverage"])
def test_each_piece_can_be_switched_off(piece, tmp_path):
    toy = Toy(tmp_path, ROWS)
    job = toy.job("poet-plus")
    whole, ablated = (
        job.make_trainer().build_model().eval(),
        PoetPlus(job.make_trainer().sizes, **{piece: False}).eval(),
    )
    ablated.load_state_dict(whole.state_dict())
    inputs = toy.examples(ablated).batch(range(len(ROWS)), ablated)
    assert ablated.loss(*inputs).isfinite() and ablated.loss(*inputs) != whole.loss(*inputs)


def test_a_longer_chinese_word_counts_as_saying_an_aspect():
    aspects = parse_aspects("材质:真丝|type:top")
    for language, text, holders in (("zh", "真丝面料，stop。", {"真丝面料"}), ("en", "Stop, 真丝面料.", set())):
        tokenizer = Tokenizer.fit([text], [aspects], language, Text())
        encoded = tokenizer.encode_aspects(aspects)
        silk, top = (set(tokenizer.tokens(forms, encoded.new_words)) for forms in encoded.word_forms)
        assert silk == {"真丝", *holders} and top == {"top"}


def test_the_order_of_the_aspects_makes_no_difference(tmp_path):
    toy = Toy(tmp_path, ROWS)
    job, listed = toy.job("poet-plus"), toy.items[1].aspects
    model, orders = (
        job.make_trainer().build_model().eval(),
        [toy.tokenizer.encode_aspects(a) for a in (listed, listed[::-1])],
    )
    first, second = model(make_batch([toy.features[1]] * 2, orders, model), torch.tensor([[SOS, 5, 6]] * 2))
    torch.testing.assert_close(first, second, atol=1e-4, rtol=1e-4)
