"""The share of another catalogue's products that a model marks for review."""

from collections.abc import Sequence
from statistics import mean

from poet.catalog.items import Item
from poet.inference.captioner import Captioner
from poet.text.aspects import Aspect

TYPE_KEYS = ("type", "类型")


def figures(captioner: Captioner, products: Sequence[Item], default_type: str | None) -> dict[str, float]:
    """Return the percentage with `needs_review` given all aspects, only the type where there is one, and none.

    A product for which no caption is left counts as marked, since nothing of it can be published.
    """
    marked: dict[str, list[bool]] = {"all_aspects": [], "type_only": [], "no_aspects": []}
    for product in products:
        request = captioner.make_request(product.media)
        for name, aspects in _aspect_choices(product, default_type).items():
            (result,) = captioner.caption_batch([request._replace(aspects=aspects)])
            marked[name].append(not result.checked or result.checked[0].needs_review)
            request = request._replace(clip=result.clip)  # so that the backbone runs once for each product
    shares = {name: 100 * mean(flags) for name, flags in marked.items() if flags}
    return {"products": len(products), "with_a_type": len(marked["type_only"])} | shares


def _aspect_choices(product: Item, default_type: str | None) -> dict[str, list[Aspect]]:
    choices = {"all_aspects": product.aspects, "no_aspects": []}
    if types := [aspect for aspect in product.aspects if aspect.key.lower() in TYPE_KEYS]:
        choices["type_only"] = types
    elif default_type:
        choices["type_only"] = [Aspect(TYPE_KEYS[0], default_type)]
    return choices
