"""Ranks models for the place of champion, by their guarded captions of the same validation rows.

Within a kind of model the higher score wins. Between kinds the safer one wins, unless the other leads beyond the noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, get_args

from poet.evaluation.records import FinishedCell, ModelKind
from poet.evaluation.statistics import Estimate, paired_difference

MAX_MALFORMED_PERCENT = 50
CONFIDENCE = 0.9  # of a lead's interval, so a model that is no better wins about one time in twenty
SAFEST_FIRST: tuple[ModelKind, ...] = get_args(ModelKind)


@dataclass(frozen=True)
class Ranking:
    """A model's place in the contest for champion."""

    is_sound: bool  # no more than half of its captions are malformed
    score: float
    kind: ModelKind
    rows: Sequence[float] = ()  # the score on each validation row; older records have none

    @classmethod
    def of(cls, scores: dict[str, float], rows: Sequence[float], kind: ModelKind, metric: str = "CIDEr") -> Self:
        """Rank a model on its guarded validation scores."""
        return cls(scores["malformed"] <= MAX_MALFORMED_PERCENT, scores[metric], kind, rows)

    @classmethod
    def of_cell(cls, done: FinishedCell) -> Self:
        """Rank a cell. A record in format 1 is ranked on its unguarded scores."""
        evaluation = done.evaluation
        scores = evaluation.guarded_val or {**evaluation.val, "malformed": 0}
        return cls.of(scores, evaluation.guarded_val_rows, done.training.kind, evaluation.selection_metric)

    def beats(self, other: "Ranking") -> bool:
        """Return whether this model should be champion in the other's place. Of one kind, it wins a tie."""
        if self.is_sound != other.is_sound:
            return self.is_sound
        if self.kind == other.kind:
            return self.score >= other.score
        if SAFEST_FIRST.index(self.kind) < SAFEST_FIRST.index(other.kind):
            return not other.leads_clearly(self)
        return self.leads_clearly(other)

    def lead(self, other: "Ranking") -> Estimate:
        """Return this model's lead with its interval. Without the scores of the rows, its noise counts as none."""
        if self.rows and len(self.rows) == len(other.rows):
            return paired_difference(self.rows, other.rows, CONFIDENCE)
        difference = self.score - other.score
        return Estimate(difference, difference, difference)

    def leads_clearly(self, other: "Ranking") -> bool:
        """Return whether the lead is beyond the noise. A writer that matches `nearest` on every row will do."""
        is_exact_match = self.score == other.score > 0 and self.rows == other.rows
        return (is_exact_match and (self.kind, other.kind) == ("writer", "look-up")) or self.lead(other).low > 0

    def describe_lead(self, other: "Ranking") -> str:
        """Return the lead and its interval in words."""
        lead = self.lead(other)
        interval = f"{CONFIDENCE:.0%} interval {lead.low:+.1f} to {lead.high:+.1f} on {len(self.rows):,} rows"
        return f"a lead of {lead.value:+.1f}, {interval if len(self.rows) > 1 else 'with no interval'}"


def best_of_each_kind(cells: Sequence[FinishedCell]) -> list[FinishedCell]:
    """Return the best cell of each kind of model, the safest kind first."""

    def merit(done: FinishedCell) -> tuple[bool, float]:
        ranking = Ranking.of_cell(done)
        return ranking.is_sound, ranking.score

    groups = ([done for done in cells if done.training.kind == kind] for kind in SAFEST_FIRST)
    return [max(group, key=merit) for group in groups if group]


def best_cell(cells: Sequence[FinishedCell]) -> FinishedCell:
    """Return the one of a data set's cells that should be its champion."""
    best, *rivals = best_of_each_kind(cells)
    for rival in rivals:
        if Ranking.of_cell(rival).beats(Ranking.of_cell(best)):
            best = rival
    return best
