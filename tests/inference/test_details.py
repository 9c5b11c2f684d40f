"""Every kind of captioner follows the detector, and says what it doubts."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from poet import Wishes
from poet.details.caption import Doubt
from poet.guard.details import DetailChecker
from poet.inference import decoding
from poet.inference.captioner import CaptionRequest, LoadOptions
from poet.inference.loading import load_captioner
from poet.inference.trained import TrainedCaptioner
from poet.models.config import DETECTOR_FOLDER
from poet.text.aspects import parse_aspects
from poet.text.segmentation import tokenize
from tests.garments import garments, other_thing, train_on_garments, view  # noqa: F401

TOP = "type:Top|colour:Red"
LONG_V = view("top", "long", "V", "red")
NOT_CLEAR = "not clear in the photo"
CONTRADICTED = "the photo seems to show something else"


class Stubborn(TrainedCaptioner):
    """A family that always drafts the same."""

    draft = ""

    def generate(self, requests):
        return [self.apply_guard([self.draft], request) for request in requests]


@pytest.fixture(scope="module")
def folder_of(garments, tmp_path_factory):  # noqa: F811
    return cache(lambda model: train_on_garments(garments, model, tmp_path_factory.mktemp(model)))


@pytest.fixture(params=["poet-plus", "nearest"])
def captioner(request, folder_of):
    return load_captioner(folder_of(request.param))


@pytest.fixture
def finish(folder_of):
    """Return a function from a draft to the caption that a user gets."""
    stubborn = Stubborn(folder_of("nearest"), LoadOptions())

    def finish(draft, features=LONG_V, aspects=TOP, **wishes):
        stubborn.draft = draft
        return describe(stubborn, features, aspects, **wishes)[0]

    return finish


def describe(captioner, features, aspects, **wishes):
    (result,) = captioner.caption_batch([CaptionRequest(features, parse_aspects(aspects), Wishes(**wishes))])
    assert result.captions == [caption.text for caption in result.checked]
    return result.checked


@pytest.fixture
def reword(folder_of, monkeypatch):
    """Return a function from what search finds, by its number of beams, to the caption that a user gets."""
    captioner = load_captioner(folder_of("poet-plus"))

    def reword(found):
        def search(_, indices, beams, vetoes=None):
            texts = found.get(beams, []) if vetoes else ["Top with short sleeves and a round neckline. Cut wide."]
            return {index: [decoding.Hypothesis(tokenize(text, "en"), 0) for text in texts] for index in indices}

        monkeypatch.setattr(decoding._Decoder, "_beam_search", search)
        return describe(captioner, LONG_V, TOP)[0].text

    return reword


def test_of_several_rewordings_the_one_with_most_of_what_is_seen_wins(reword):
    fullest = "Top with a V-neck and long sleeves."
    assert reword({10: ["Top with long sleeves.", fullest, "Top with a V-neck."]}) == fullest


def test_where_no_rewording_has_much_of_what_is_seen_the_one_with_most_aspects_wins(reword, monkeypatch):
    monkeypatch.setattr(DetailChecker, "agreement", lambda *_: 0.1)
    assert reword({10: ["Top with long sleeves.", "Red top with long sleeves."]}).startswith("Red top")


def test_a_search_that_finds_only_dead_ends_is_tried_again_wider(reword):
    fullest = "Top with a V-neck and long sleeves."
    assert reword({10: [], 40: [fullest]}) == fullest
    assert reword({10: ["Top with long sleeves."], 40: [fullest]}) == "Top with long sleeves. V-neck."


@pytest.mark.parametrize(
    ("nearest", "further", "expected"),
    [
        ("Top with long sleeves and a round neckline.", "Top with a V-neck and long sleeves.", "Top with a V-neck"),
        ("Handy for the beach. Short sleeves.", "Top for tennis, golf, sailing, hiking, rowing and darts.", "Handy"),
    ],
)
def test_the_look_up_takes_a_further_neighbour_only_if_it_has_much_of_what_is_seen(
    nearest, further, expected, folder_of, monkeypatch
):
    neighbours = [tokenize(text, "en") for text in (nearest, further)]
    monkeypatch.setattr(decoding._Decoder, "draft", lambda _: {0: decoding.Hypothesis(neighbours[0], 0)})
    monkeypatch.setattr(decoding._Decoder, "_retrieve", lambda *_: {0: neighbours})
    assert describe(load_captioner(folder_of("nearest")), LONG_V, TOP)[0].text.startswith(expected)


def test_a_right_caption_is_kept_and_needs_no_review(finish):
    caption = finish("Top in jersey with a V-neck and long sleeves.", aspects=f"{TOP}|fabric:jersey")
    assert caption.text == "Top in jersey with a V-neck and long sleeves."
    assert caption.confidence > 0.95
    assert not caption.needs_review


def test_a_wrong_detail_gives_way_to_the_right_one(finish):
    assert finish("Top with a V-neck and short sleeves.").text == "Top. V-neck and long sleeves."


def test_a_wrong_modifier_goes_and_the_products_name_stays(finish):
    assert finish("Short-sleeved top with a V-neck.").text == "Top with a V-neck. Long sleeves."


def test_a_caption_keeps_the_products_name_when_its_opening_goes(finish):
    assert finish("This top has short sleeves. V-neck.").text == "Top. V-neck. Long sleeves."
    assert finish("Silk in a weave. V-neck.").text == "Top. V-neck. Long sleeves."
    assert finish("It is silk. V-neck.").text == "V-neck. Long sleeves."  # which never named it


def test_without_a_type_a_caption_keeps_the_name_that_its_opening_gave(finish):
    assert finish("This top has short sleeves. V-neck.", aspects="").text == "Top. V-neck. Long sleeves."
    assert finish("This skirt has short sleeves. V-neck.", aspects="").text == "V-neck. Long sleeves."


def test_without_the_guard_a_wrong_detail_stays_and_is_doubted(finish):
    caption = finish("Top with a V-neck and short sleeves.", guard=False)
    assert caption.text == "Top with a V-neck and short sleeves."
    assert caption.doubts == (Doubt("short sleeves", CONTRADICTED),)
    assert caption.confidence < 0.1


def test_as_a_detail_fades_it_is_stated_then_doubted_then_left_out(finish):
    outcomes = []
    for share in np.linspace(0, 0.6, 61):
        features = ((1 - share) * LONG_V + share * view("top", "short", "V", "red")).astype(np.float16)
        caption = finish("Top with a V-neck and long sleeves.", features)
        if Doubt(caption.text, "no product like this in training") not in caption.doubts:
            outcomes.append(("long sleeves" in caption.text, caption.doubts))
    stages = list(dict.fromkeys(outcomes))
    assert stages == [(True, ()), (True, (Doubt("long sleeves", NOT_CLEAR),)), (False, ())]


def test_a_sure_selling_point_is_added_unless_a_wish_forbids_it(finish):
    draft = "Top with a V-neck and long sleeves."
    embroidered = view("top", "long", "V", "red", "embroidery")
    assert finish(draft, embroidered).text == f"{draft} Embroidery."
    assert finish(draft, embroidered, banned=["embroidery"]).text == draft
    assert finish(draft, embroidered, max_length=len(draft) + 5).text == draft


def test_a_list_keeps_its_lines_and_gains_a_sure_detail_as_a_bullet(finish):
    draft = "A top.\n\n* Short sleeves\n* V-neck"
    assert finish(draft).text == "A top.\n- V-neck\n- Long sleeves"
    assert finish("- Top\n- Short sleeves\n- V-neck", guard=False).doubts == (Doubt("Short sleeves", CONTRADICTED),)


def test_a_later_draft_loses_a_new_fact_and_keeps_its_lines(folder_of):
    drafts = ["A top.\n- Hood\n- Zip", "- Zip\n- Pockets. Hood\nA top."]
    result = load_captioner(folder_of("nearest")).apply_guard(drafts, CaptionRequest(LONG_V, [], Wishes(candidates=2)))
    assert result.captions == [drafts[0], "- Zip\n- Hood\nA top."]


def test_a_required_keyword_goes_in_or_is_named_with_the_reason(finish):
    draft = "Top with a V-neck and long sleeves."
    caption = finish(draft, required=["v-neck, Acme", "silk|sale"], banned=["sale"])
    assert caption.text == f"{draft} Acme."
    assert caption.doubts[:2] == (
        Doubt("silk", "required, but the guard does not allow it"),
        Doubt("sale", "required, but banned or unlawful"),
    )
    assert not finish(draft, required="Long Sleeves").needs_review


def test_a_candidate_with_the_keyword_is_preferred_to_adding_it(folder_of):
    class Varied(TrainedCaptioner):
        def generate(self, requests):
            drafts = ["Top with a V-neck and long sleeves.", "Jersey top with a V-neck and long sleeves."]
            return [self.apply_guard(drafts[: request.wishes.candidates], request) for request in requests]

    (caption,) = describe(
        Varied(folder_of("nearest"), LoadOptions()), LONG_V, f"{TOP}|fabric:jersey", required="jersey"
    )
    assert caption.text == "Jersey top with a V-neck and long sleeves."


def test_every_candidate_of_a_network_or_the_look_up_holds_a_keyword(captioner):
    captions = describe(captioner, LONG_V, TOP, required=["Acme"], candidates=2, max_length=40)
    assert captions and all("Acme" in caption.text and len(caption.text) <= 40 for caption in captions)


def test_a_selling_point_that_the_media_lacks_is_left_out(finish):
    assert finish("Top with a V-neck and long sleeves. Embroidery.").text == "Top with a V-neck and long sleeves."


@pytest.mark.parametrize(("aspects", "ending"), [("", ""), ("|lining:polyester", " Lined."), ("|里料:涤纶", " Lined.")])
def test_a_lining_needs_an_aspect(finish, aspects, ending):
    draft = "Top with a V-neck and long sleeves."
    assert finish(f"{draft} Lined.", aspects=TOP + aspects).text == draft + ending


def test_a_fact_that_nothing_can_check_is_doubted_unless_the_seller_lists_it(finish):
    draft = "Top with a V-neck, long sleeves and a concealed hook."
    assert finish(draft).doubts == (Doubt("concealed hook", "not checked against the photo"),)
    assert not finish(draft, aspects=f"{TOP}|fastening:concealed hook").needs_review


def test_the_sellers_own_word_stays_but_is_doubted_if_the_media_contradicts_it(finish):
    caption = finish("Top with a V-neck and short sleeves.", aspects=f"{TOP}|sleeves:short sleeves")
    assert caption.text == "Top with a V-neck and short sleeves."
    assert caption.doubts == (Doubt("short sleeves", CONTRADICTED),)


def test_a_detail_that_the_seller_contradicts_is_not_stated_whatever_the_media_shows(finish):
    assert finish("Top with a V-neck. Long sleeves.", aspects=f"{TOP}|sleeves:short").text == "Top with a V-neck."


def test_a_conflict_is_doubted_even_if_the_caption_is_silent_on_it(finish):
    caption = finish("Top with a V-neck and long sleeves.", aspects="type:Top|colour:Blue")
    assert caption.doubts == (Doubt(caption.text, "the photo contradicts the aspects"),)


def test_a_stub_needs_review_unless_brevity_was_asked_for(finish):
    assert finish("Top.", guard=False).doubts == (Doubt("Top.", "too little could be said with confidence"),)
    assert not finish("Top.", max_length=5).needs_review


def test_without_a_type_a_guessed_name_is_doubted(garments):  # noqa: F811
    checker = DetailChecker(garments.detector, LONG_V, [])
    assert Doubt("Top", NOT_CLEAR) not in checker.assess("Top.").doubts
    checker = DetailChecker(garments.detector, LONG_V, [])
    checker._detection.mentioned["top"] = 0.2
    assert Doubt("Top", NOT_CLEAR) in checker.assess("Top.").doubts


def test_a_denial_among_the_aspects_vouches_for_nothing(finish):
    assert "Embroidery" in finish("Top with a V-neck. Embroidery.", aspects=f"{TOP}|decor:embroidery").text
    assert "Embroidery" not in finish("Top with a V-neck. Embroidery.", aspects=f"{TOP}|decor:no embroidery").text


def test_a_caption_of_which_nothing_can_stand_still_names_the_product(finish):
    assert finish("This has short sleeves.", other_thing(), "type:Skirt").text == "Skirt."


def test_the_products_name_does_not_stand_in_for_a_caption_that_the_wishes_rule_out(folder_of):
    stubborn = Stubborn(folder_of("nearest"), LoadOptions())
    stubborn.draft = "This has long sleeves."
    assert describe(stubborn, LONG_V, TOP, max_length=6) == []


def test_every_candidate_states_only_what_the_media_shows(captioner):
    for sleeves, other in (("long", "short"), ("short", "long")):
        features = view("top", sleeves, "V", "blue", "embroidery", seed=999)
        for caption in describe(captioner, features, "type:Top|colour:Blue", candidates=3):
            text = caption.text.lower()
            assert f"{sleeves} sleeves" in text
            assert "embroidery" in text
            assert other not in text
            assert "round" not in text


def test_a_detail_never_goes_to_the_wrong_garment_of_an_outfit(captioner):
    outfit = view("top", "long", "V", "red") + view("skirt", "high") / 2
    (skirt,) = describe(captioner, outfit, "type:Skirt")
    assert skirt.text.startswith("Skirt")
    assert not {"neck", "sleeves"} & set(skirt.text.replace("-", " ").replace(".", "").split())


def test_a_model_trained_on_single_photos_reads_every_view_in_any_order(captioner):
    front = view("top", "long", "V", "red")
    back = view("top", "long", "V", "red", "embroidery", seed=1)
    assert "Embroidery" not in describe(captioner, front, TOP)[0].text
    (both,) = describe(captioner, np.concatenate([front, back, back, other_thing()]), TOP)
    assert "Embroidery" in both.text
    assert describe(captioner, np.concatenate([other_thing(), back, back, front]), TOP) == [both]


@pytest.mark.parametrize("aspects", ["", "type:Boots", "type:Top"])
def test_a_product_of_another_kind_is_doubted_whole(captioner, aspects):
    (caption,) = describe(captioner, other_thing(), aspects)
    assert caption.doubts == (Doubt(caption.text, "no product like this in training"),)
    assert caption.confidence == 0


def test_a_model_without_a_detector_vouches_for_nothing(folder_of, tmp_path):
    options = LoadOptions(detector=tmp_path / DETECTOR_FOLDER)
    (caption,) = describe(load_captioner(folder_of("nearest"), options), LONG_V, TOP)
    assert caption.doubts == (Doubt(caption.text, "not checked against the photo"),)
    (checked,) = describe(load_captioner(folder_of("nearest"), replace(options, detector=None)), LONG_V, TOP)
    assert checked.confidence > 0
