"""Chooses the shares of validation and test for a new workspace, by dealing its items and counting them.

A hash gives a small catalogue only roughly the shares that it is asked for, so the shares are fitted to the items.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

from poet.catalog.curation import split_items
from poet.catalog.items import SPLITS, Item
from poet.settings import Split

SMALL_CATALOG_ITEMS = 4000
MAX_WITHHELD_PERCENT = 15  # of the items that name no split
TEST_PERCENT = 5  # validation gets the rest, as it chooses the champion
STEPS = range(1000)  # shares are written in thousandths
MAX_STRETCH = 2  # of a share over its percentage, as it also applies to every row that is added later

LARGE_CATALOG_SPLIT = Split(val=0.05, test=0.05, group_descriptions=True)
PAPER_SPLIT = Split(group_descriptions=True)
# The `paper` preset takes the first of these (val, test) that gives a small catalogue this many validation items.
PAPER_CHOICES = {(0.05, 0.3): 100, (0.1, 0.25): 100, (0.15, 0.2): 2, (0.2, 0.15): 2, (0.3, 0.2): 2}


@dataclass(frozen=True)
class SplitTrial:
    """A catalogue's items, to try shares on. They stay unchanged. `pinned` fixes the split of some, by id."""

    items: Sequence[Item]
    pinned: Mapping[str, str]

    @cached_property
    def unnamed(self) -> set[str]:
        """The ids of the items that name no split."""
        return {item.id for item in self.items if not item.split}

    @property
    def limit(self) -> int:
        """The most of those that may be withheld."""
        return self.allowance(MAX_WITHHELD_PERCENT)

    def deal(self, split: Split) -> list[Item]:
        return split_items([replace(item) for item in self.items], [], split, self.pinned).items

    def counts(self, split: Split) -> Counter[str]:
        return Counter(item.split for item in self.deal(split))

    def fills_every_split(self, split: Split) -> bool:
        return len(self.counts(split)) == len(SPLITS)

    def withheld(self, dealt: Sequence[Item]) -> int:
        """Count the dealt items that named no split, and went to validation or test."""
        return sum(item.id in self.unnamed and item.split != "train" for item in dealt)

    def allowance(self, percent: int) -> int:
        return len(self.unnamed) * percent // 100


def needs_counting(items: Sequence[Item]) -> bool:
    """Whether the shares are fitted to these items, which then need their digests."""
    return len(items) <= SMALL_CATALOG_ITEMS and not all(item.split for item in items)


def shop_split(items: Sequence[Item], pinned: Mapping[str, str] | None = None) -> Split:
    """Return shares that withhold at most 15% of the items, or else as few as fill validation and test.

    Equal descriptions stay in one split, unless their groups are too large for that.
    """
    if not needs_counting(items):
        return LARGE_CATALOG_SPLIT
    trial = SplitTrial(items, pinned or {})
    fitted = (_fit_shares(trial, group_descriptions) for group_descriptions in (True, False))
    candidates = [split for split in fitted if trial.fills_every_split(split)]

    def shortcomings(split: Split) -> tuple[int, bool]:
        withheld = trial.withheld(trial.deal(split))
        excess = max(0, withheld - trial.limit)
        is_too_few = withheld < trial.limit // 2
        return excess, is_too_few

    return min(candidates, key=shortcomings, default=LARGE_CATALOG_SPLIT)


def paper_split(items: Sequence[Item], pinned: Mapping[str, str] | None = None) -> Split:
    """Return the paper's shares, with rows moved from test to validation if the catalogue is small."""
    if not needs_counting(items):
        return PAPER_SPLIT
    trial = SplitTrial(items, pinned or {})
    for group_descriptions, ((val, test), min_val_items) in product((True, False), PAPER_CHOICES.items()):
        split = Split(val=val, test=test, group_descriptions=group_descriptions)
        if trial.fills_every_split(split) and trial.counts(split)["val"] >= min_val_items:
            return split
    return PAPER_SPLIT


def _fit_shares(trial: SplitTrial, group_descriptions: bool) -> Split:
    """Test takes the lowest hashes and validation the next, so each share ends at a step that bisection finds."""

    def withheld_below(step: int) -> int:
        split = Split(val=0, test=step / len(STEPS), group_descriptions=group_descriptions)
        return trial.withheld(trial.deal(split))

    def find_end(start: int, percent: int, split: str) -> int:
        steps = STEPS[: MAX_STRETCH * percent * len(STEPS) // 100]
        last_allowed = max(start, bisect_right(steps, trial.allowance(percent), key=withheld_below) - 1)
        wanted = withheld_below(last_allowed)
        if not any(item.split == split for item in trial.items):  # then it must not stay empty
            wanted = max(wanted, withheld_below(start) + 1)
        return bisect_left(STEPS, wanted, start, STEPS[-1], key=withheld_below)

    test_end = find_end(0, TEST_PERCENT, "test")
    val_end = find_end(test_end, MAX_WITHHELD_PERCENT, "val")
    return Split(
        val=(val_end - test_end) / len(STEPS), test=test_end / len(STEPS), group_descriptions=group_descriptions
    )
