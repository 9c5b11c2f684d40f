"""Captions that obey a user's constraints, and several that differ where that is asked for.

The model's own best caption fixes the facts. The guard may put an aspect in place of one.
Beyond that, the guard, a ban, a limit or another candidate may reword them or leave them out, and nothing else.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import NamedTuple

from poet.features.store import Features
from poet.guard.constraints import Constraints
from poet.guard.facts import Facts, fact_words
from poet.guard.repair import Tokens, repair
from poet.models.generation import make_batch
from poet.models.interface import Batch, CaptionModel
from poet.models.search import ranked_beams
from poet.settings import Search
from poet.text.aspects import Aspect
from poet.text.special import EOS, PAD
from poet.text.tokenizer import Tokenizer

BEAMS_PER_CANDIDATE = 6
OPENING = 5  # the tokens within which a caption names its product
NEIGHBOURS = 10  # that a look-up tries when the guard objects

# How many nats of probability a wholly different wording is worth.
WORTH_OF_VARIETY = 8.0
# In nats for each word. A rewording that costs more is nonsense, and leaving out the clause is better.
LOSS_FOR_THE_GUARD = 0.3
LOSS_FOR_A_WISH = 0.1

Forbid = Callable[[Tokens, bool], bool]  # for a caption, and whether it is finished


class Draft(NamedTuple):
    tokens: Tokens
    score: float  # its log-probability for each word


@dataclass(frozen=True)
class DecodingInput:
    features: Features
    aspects: Sequence[Aspect]
    constraints: Constraints


def decode(
    model: CaptionModel, tokenizer: Tokenizer, inputs: Sequence[DecodingInput], search: Search
) -> list[list[Tokens]]:
    """The best first, and none if the constraints leave nothing. What an item gets does not depend on the others."""
    decoder = _Decoder(model, tokenizer, inputs, search)
    guarded = decoder.guarded()
    best = decoder.without_banned_words(guarded)
    others = decoder.other_wordings(guarded)
    return [_most_different([best[i], *others.get(i, ())], given.constraints) for i, given in enumerate(inputs)]


class _Decoder:
    """Each step searches for all the items that need it in one batch. Items go by their number among the inputs."""

    def __init__(
        self, model: CaptionModel, tokenizer: Tokenizer, inputs: Sequence[DecodingInput], search: Search
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.inputs = inputs
        self.search = search
        self.aspects = [tokenizer.encode_aspects(given.aspects) for given in inputs]

    def guarded(self) -> dict[int, Draft]:
        """The model's own captions, reworded or cut where the guard objects."""
        guards = [given.constraints.guard_alone() for given in self.inputs]
        own = {number: found[0] for number, found in self._drafts(range(len(guards)), self.search.beams).items()}
        best = {number: Draft(repair(draft.tokens, guards[number]), draft.score) for number, draft in own.items()}
        offenders = [number for number in own if guards[number].forbid(own[number].tokens)]
        if recalled := self._recalled(offenders):
            return best | {number: _least_cut(found, guards[number]) for number, found in recalled.items()}
        forbids = {number: self._without_new_words(number, own[number], guards[number]) for number in offenders}
        for number, found in self._drafts(offenders, self.search.beams, forbids).items():
            cut = best[number]
            if cut.tokens and cut.tokens[0] in own[number].tokens[:OPENING]:  # or else it has lost the product's name
                fuller = (draft for draft in found if 2 * len(draft.tokens) > len(cut.tokens))
                found = [draft for draft in fuller if self._is_plausible(draft, cut, LOSS_FOR_THE_GUARD)]
            chosen = next(iter(found), cut)
            best[number] = Draft(repair(chosen.tokens, guards[number]), chosen.score)
        return best

    def _without_new_words(self, number: int, own: Draft, guard: Constraints) -> Forbid:
        """Left to itself, a model that may not say "5-pocket" makes up "ankle-length"."""
        aspects = self.aspects[number]
        aspect_words = self.tokenizer.tokens(chain.from_iterable(aspects.word_forms), aspects.new_words)
        known = fact_words([*own.tokens, *aspect_words])
        facts = Facts(own.tokens, self.inputs[number].aspects, self.tokenizer.language)
        return lambda tokens, finished: not facts.add_nothing(tokens, known, finished) or guard.forbid(tokens, finished)

    def without_banned_words(self, drafts: Mapping[int, Draft]) -> dict[int, Draft]:
        """Reworded where that saves a fact that leaving out the phrase would lose."""
        best = dict(drafts)
        offenders = {number: d for number, d in drafts.items() if self.inputs[number].constraints.forbid(d.tokens)}
        for number, found in self._rewordings(offenders, self.search.beams, with_bans=True).items():
            left = fact_words(repair(drafts[number].tokens, self.inputs[number].constraints.without_limit()))
            best[number] = next((draft for draft in found if fact_words(draft.tokens) > left), drafts[number])
        return best

    def other_wordings(self, drafts: Mapping[int, Draft]) -> dict[int, list[Draft]]:
        """Banned words are cut out afterwards, as a model that is sure of itself has no others."""
        wanted = [given.constraints.wishes.candidates for given in self.inputs]
        others: dict[int, list[Draft]] = {}
        for count in set(wanted) - {1}:
            asking = {number: draft for number, draft in drafts.items() if wanted[number] == count and draft.tokens}
            others |= self._rewordings(asking, BEAMS_PER_CANDIDATE * count, with_bans=False)
        return others

    def _rewordings(self, drafts: Mapping[int, Draft], beams: int, with_bans: bool) -> dict[int, list[Draft]]:
        """Captions that pass the guard, and make no statement that the draft does not."""

        def forbid(given: DecodingInput, draft: Draft) -> Forbid:
            facts = Facts(draft.tokens, given.aspects, self.tokenizer.language)
            constraints = given.constraints if with_bans else given.constraints.guard_alone()
            return lambda tokens, finished: not facts.cover(tokens, finished) or constraints.forbid(tokens, finished)

        forbids = {number: forbid(self.inputs[number], draft) for number, draft in drafts.items()}
        found = self._drafts(list(drafts), beams, forbids)
        return {
            number: [d for d in found[number] if self._is_plausible(d, drafts[number], LOSS_FOR_A_WISH)]
            for number in drafts
        }

    def _recalled(self, numbers: Sequence[int]) -> dict[int, list[Tokens]]:
        """The captions of these items' neighbours, if the model looks captions up."""
        words = self.model.recall(self._batch(numbers), NEIGHBOURS) if numbers else None
        if words is None:
            return {}
        return {
            number: list(map(self.tokenizer.tokens, own)) for number, own in zip(numbers, words.tolist(), strict=True)
        }

    def _batch(self, numbers: Sequence[int]) -> Batch:
        features = [self.inputs[number].features for number in numbers]
        return make_batch(features, [self.aspects[number] for number in numbers], self.model)

    def _is_plausible(self, rewording: Draft, original: Draft, loss: float) -> bool:
        return rewording.score > original.score - loss / self.model.temperature

    def _drafts(self, numbers: Sequence[int], beams: int, forbids: Mapping[int, Forbid] = {}) -> dict[int, list[Draft]]:
        """What beam search finds for these items, the best first."""
        if not numbers:
            return {}
        aspects = [self.aspects[number] for number in numbers]

        def veto(item: int, words: list[int]) -> bool:
            return forbids[numbers[item]](self.tokenizer.tokens(words, aspects[item].new_words), words[-1] == EOS)

        def draft(item: int, words: list[int], score: float) -> Draft:
            length = max(1, len(words) - words.count(PAD))
            tokens = self.tokenizer.whole(self.tokenizer.tokens(words, aspects[item].new_words))
            return Draft(tokens, score * length ** (penalty - 1))

        penalty = self.search.length_penalty
        batch = self._batch(numbers)
        words, scores = ranked_beams(
            self.model, batch, self.tokenizer.max_words, beams, penalty, veto if forbids else None
        )
        drafts = {}
        for item, number in enumerate(numbers):
            beam = zip(words[item].tolist(), scores[item].tolist(), strict=True)
            drafts[number] = [draft(item, ids, score) for ids, score in beam if math.isfinite(score)]
        return drafts


def _least_cut(captions: list[Tokens], guard: Constraints) -> Draft:
    """The first of which the guard leaves more than half, or else the first of which it leaves anything."""
    fallback: Tokens = []
    for caption in captions:
        left = repair(caption, guard)
        if 2 * len(left) > len(caption):
            return Draft(left, 0)
        fallback = fallback or left
    return Draft(fallback, 0)


def _most_different(pool: list[Draft], constraints: Constraints) -> list[Tokens]:
    """The first, and then each time the best balance of being likely and being unlike those chosen."""
    distinct: dict[str, Draft] = {}
    for draft in pool:
        if tokens := repair(draft.tokens, constraints):
            distinct.setdefault(constraints.detokenize(tokens), Draft(tokens, draft.score))
    left = list(distinct.values())
    chosen = [left.pop(0).tokens] if left else []

    def worth(draft: Draft) -> float:
        likeness = max(_likeness(draft.tokens, other) for other in chosen)
        return draft.score * len(chosen[0]) - WORTH_OF_VARIETY * likeness

    while left and len(chosen) < constraints.wishes.candidates:
        best = max(left, key=worth)
        left.remove(best)
        chosen.append(best.tokens)
    return chosen


def _likeness(first: Tokens, second: Tokens) -> float:
    """The share of the shorter one's word pairs that the other has, so that cutting a caption makes it no different."""
    mine, theirs = (set(pairwise(["", *tokens])) for tokens in (first, second))
    return len(mine & theirs) / min(len(mine), len(theirs))
