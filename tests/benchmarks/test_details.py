from unittest.mock import Mock

from benchmarks import details, unfamiliar
from poet.catalog.items import Item
from poet.details.caption import Caption, Doubt
from poet.inference.captioner import CaptionRequest, CaptionResult
from poet.text.aspects import parse_aspects


def test_a_sample_product_is_wrong_if_any_candidate_is(monkeypatch):
    right = "红色连衣裙，V领，短袖。"
    items = [Item(name, [], [], [right]) for name in "ab"]
    texts = [[right, "连衣裙，V领。"], [right, "红色连衣裙，圆领，短袖。"]]
    candidates = [[Caption(text, 1) for text in product] for product in texts]
    monkeypatch.setattr(details, "_describe_split", lambda *_: (items, candidates))
    assert details.sample_figures(Mock(), "val", Mock(), Mock())["wrong_in_any"] == 50


def test_an_unfamiliar_product_is_tried_with_all_its_aspects_its_type_and_none():
    def doubt_only_a_lone_type(requests):
        (request,) = requests
        doubts = (Doubt("Top.", "unfamiliar"),) if [aspect.key for aspect in request.aspects] == ["type"] else ()
        return [CaptionResult(["Top."], [], request.clip, [Caption("Top.", 0, doubts)])]

    captioner = Mock(make_request=lambda _: CaptionRequest([], []), caption_batch=doubt_only_a_lone_type)
    products = [Item("1", [], parse_aspects(aspects), []) for aspects in ("type:Bed|colour:White", "colour:Red")]
    figures = unfamiliar.figures(captioner, products, default_type=None)
    assert figures == {"products": 2, "with_a_type": 1, "all_aspects": 0, "type_only": 100, "no_aspects": 0}
