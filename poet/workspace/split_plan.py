"""The splits of a new workspace's catalogue, and what `poet init` says about them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from poet.catalog.curation import CurationResult, split_items
from poet.catalog.digests import fill_digests
from poet.catalog.items import Item
from poet.catalog.shares import MAX_WITHHELD_PERCENT, STEPS, SplitTrial, needs_counting, paper_split, shop_split
from poet.catalog.splits import EARLIER_SPLITS_FILE, EarlierSplits, follow_splits
from poet.settings import Split
from poet.workspace.start_model import StartModel


class SplitPlan:
    """Chooses the shares for a catalogue. `columns` has the items of each column to write, by its header.

    Items that the start model was trained on are pinned to the training split, so that they flatter no score.
    """

    def __init__(
        self, columns: Mapping[str, list[Item]], media_folder: Path, start: StartModel | None, follows_paper: bool
    ) -> None:
        self.columns = columns
        self.start = start
        first = next(iter(columns.values()))
        self.is_counted = needs_counting(first)
        self.is_capped = self.is_counted and not follows_paper

        all_items = [item for items in columns.values() for item in items]
        if self.is_counted or start:
            fill_digests(all_items, media_folder, [])  # rows that share a picture share a split
        self.pinned = {item.id: "train" for item in all_items if start and not item.split and start.has_seen(item)}

        choose_shares = paper_split if follows_paper else shop_split
        self.shares = choose_shares(first, self.pinned)
        if self.pinned and not SplitTrial(first, self.pinned).fills_every_split(self.shares):
            self.pinned = {}
            self.shares = choose_shares(first, self.pinned)
        if self.is_capped:
            self.shares = self._within_limit_for_all(self.shares)

    def items_by_column(self) -> dict[str, list[Item]]:
        """Return each column's items with their splits."""
        return {column: curated.items for column, curated in self._deal(self.shares).items()}

    def notes(self) -> list[str]:
        """Return what the user should know about the splits."""
        dealt = self._deal(self.shares)
        first = next(iter(dealt.values()))
        notes = [_describe_counts(column, curated) for column, curated in dealt.items()]
        if self.is_capped and self._exceeds_limit(dealt):
            notes.append(
                f"That withholds more than {MAX_WITHHELD_PERCENT}% from training, "
                "as there are too few products to fill validation and test with less."
            )
        if not self.shares.group_descriptions:
            notes.append("Too few descriptions differ to keep equal ones in one split, so scores will flatter.")
        if self.pinned:
            notes.append(f"{self.start} was trained on {len(self.pinned):,} of the items, so those stay in training.")
        if self.start:
            notes += self.start.overlap_notes(first.items)
        notes += [*first.notes(), first.outlook()]
        if empty := _empty_splits(dealt):
            notes.append(f"The {empty[0]} split is empty, so `dvc repro` will stop until you add rows.")
        return notes

    def save_pins(self, raw: Path) -> None:
        if self.pinned:
            EarlierSplits(self.shares.model_dump(), self.pinned).save(raw / EARLIER_SPLITS_FILE)

    def _deal(self, shares: Split) -> dict[str, CurationResult]:
        """Split copies of every column's items, as the `curate` stage will."""
        dealt = {}
        placed: list[Item] = []
        for column, originals in self.columns.items():
            items = [replace(item) for item in originals]
            follow_splits(items, placed)
            dealt[column] = split_items(items, [], shares, self.pinned)
            placed += dealt[column].items
        return dealt

    def _within_limit_for_all(self, shares: Split) -> Split:
        """Give up to half of validation back to training, if a column with empty cells would withhold too much."""
        steps = round(shares.val * len(STEPS))
        for step in range(steps, steps // 2, -1):
            trimmed = shares.model_copy(update={"val": step / len(STEPS)})
            dealt = self._deal(trimmed)
            if _empty_splits(dealt):
                break
            if not self._exceeds_limit(dealt):
                return trimmed
        return shares

    def _exceeds_limit(self, dealt: Mapping[str, CurationResult]) -> bool:
        trials = {column: SplitTrial(items, self.pinned) for column, items in self.columns.items()}
        return any(trial.withheld(dealt[column].items) > trial.limit for column, trial in trials.items())


def _describe_counts(column: str, curated: CurationResult) -> str:
    train, val, test = curated.funnel()["items"].values()
    return f"{column}: {train:,} items to train on, {val:,} to validate and {test:,} to test."


def _empty_splits(dealt: Mapping[str, CurationResult]) -> list[str]:
    return [split for curated in dealt.values() for split, count in curated.funnel()["items"].items() if not count]
