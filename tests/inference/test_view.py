"""An explanation agrees with the caption that it explains."""

import pytest

from poet import Captioner, Wishes
from poet.inference.captioner import CaptionRequest, CaptionResult
from poet.inference.explanation import Explanation
from poet.inference.view import ExplanationView
from poet.text.aspects import parse_aspects


def view_of(captions, written, **known):
    request = CaptionRequest([], parse_aspects(written))
    return ExplanationView.of(request, CaptionResult(captions, [], []), Explanation(captions[0], "", [], [], **known))


def test_an_aspect_is_used_if_the_candidate_says_it_whatever_the_filter_scored():
    known = {"aspects": ["颜色:蓝色", "颜色:红色"], "filters": [[(0.1, False), (0.9, True)]]}
    view = view_of(["一条蓝色连衣裙。", "一条红色连衣裙。"], "颜色:蓝色|颜色:红色", **known)
    assert [candidate.uses for candidate in view.candidates] == [["whole", "none"], ["none", "whole"]]


@pytest.mark.parametrize(
    ("caption", "aspect", "use", "words"),
    [
        ("Flared dress in Dark blue.\n- Lined", "colour:dark blue", "whole", ["Dark", "blue"]),
        ("Flared dress in blue.", "colour:dark blue", "part", ["blue"]),
        ("Flared dress.", "colour:red", "none", []),
        ("一条蓝色连衣裙。", "顏色:藍色", "whole", ["蓝色"]),
    ],
)
def test_the_words_that_quote_an_aspect_are_found(caption, aspect, use, words):
    (candidate,) = view_of([caption], aspect).candidates
    assert "".join(word.text for word in candidate.words) == caption
    assert (candidate.uses, [word.text for word in candidate.words if word.quotes]) == ([use], words)


def test_each_candidate_has_the_attention_that_it_would_have_alone(shop_model, small_shop):
    captioner = Captioner.load(shop_model)
    request = captioner.make_request(small_shop / "videos/00001.mp4", "材质:真丝|颜色:黑色", Wishes(2))
    both = captioner.generate_one(request)
    second = both._replace(captions=both.captions[1:], tokens=both.tokens[1:])
    views = [ExplanationView.of(request, result, captioner.explain(request, result)) for result in (both, second)]
    assert views[0].candidates[0] != views[0].candidates[1] == views[1].candidates[0]
