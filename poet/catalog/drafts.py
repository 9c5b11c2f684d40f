"""Drafts: descriptions that a model wrote, which stand in for a person's until someone has reviewed them."""

from collections.abc import Sequence

from poet.catalog.cells import cell_text
from poet.catalog.items import Item
from poet.catalog.table import Row
from poet.text.aspects import fold

MIN_REVIEWED_TO_SCORE = 10  # in validation and in test; scores on fewer say less than scores against drafts

# What a `reviewed` cell may hold. Anything else is no mark, so that no draft passes for a person's text by accident.
_MARKS = frozenset("yes y true 1 x ok ✓ ✔ √ reviewed accepted 是 通过 已审核 已采纳".split())  # noqa: SIM905


def is_marked_reviewed(row: Row) -> bool:
    """Return whether a person has accepted the row's draft."""
    return fold(cell_text(row.get("reviewed", ""))) in _MARKS


def drafts_for_training(drafts: Sequence[Item], dealt: Sequence[Item]) -> list[Item]:
    """Return the drafts that validation and test can spare, given the items that have their splits already.

    These are none while either split has too few people's texts, and never a draft that repeats a held-out text.
    """
    reviewed_splits = [item.split for item in dealt if not item.is_model_written]
    if min(map(reviewed_splits.count, ("val", "test"))) < MIN_REVIEWED_TO_SCORE:
        return []
    held_out = {text.casefold() for item in dealt if item.split != "train" for text in item.descriptions}
    return [item for item in drafts if held_out.isdisjoint(map(str.casefold, item.descriptions))]
