"""Beam search that the guard steers: captions that obey the constraints, and several that differ where that is asked.

The model's own best caption is the draft. The guard may replace a wrong fact with one from the aspects, such as cotton
with silk, or with a detail that the detector sees. Apart from that, a fact can be reworded or left out, but not added.

`decode` lists the steps, and the rest of the file has them in the same order.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from operator import itemgetter
from typing import NamedTuple

from poet.features.store import Features
from poet.guard.additions import RewordingCheck
from poet.guard.constraints import Constraints
from poet.guard.details import DetailChecker
from poet.guard.facts import Facts, fact_words
from poet.guard.repair import Tokens, repair
from poet.models.generation import make_batch
from poet.models.interface import Batch, CaptionModel
from poet.models.search import ranked_beam_search
from poet.settings import Search
from poet.text.aspects import Aspect
from poet.text.segmentation import SENTENCE_BREAKS
from poet.text.special import EOS, PAD
from poet.text.tokenizer import Tokenizer

BEAMS_PER_CANDIDATE = 6
NAME_WINDOW = 5  # a caption names its product within this many tokens
CLAIM_WINDOW = 3  # a claim shows in this many last tokens, or else at the end of its sentence
# Times the usual beams. Where the first search runs into dead ends alone, with every next word vetoed, the next tries.
WIDTHS_FOR_DETAILS = (2, 8)
NEIGHBOURS = 30  # whose captions a retrieval model tries when the guard objects
CLOSE_NEIGHBOURS = 10  # those among them that it takes without the detector's word
MIN_AGREEMENT = 0.3  # below this the detector knows too little of a product, and would give a phone a watch's title
MIN_AGREEMENT_TO_REPAIR = 0.25  # a repair is slow, and seldom raises the agreement by much
CUT_EXPONENT = 0.3  # on the share of a caption that a repair leaves, since a cut one reads less well

# In nats for each word. A rewording that costs more is nonsense, and leaving out the clause is better.
MAX_COST_FOR_GUARD = 0.3
MAX_COST_FOR_WISH = 0.1
DIVERSITY_WEIGHT = 8.0  # the nats of probability that a wholly different wording is worth

CaptionVeto = Callable[[Tokens, bool], bool]  # given tokens and whether they are finished: must search drop them?


@dataclass(frozen=True)
class DecodingInput:
    """One product to caption."""

    features: Features
    aspects: Sequence[Aspect]
    constraints: Constraints
    details: DetailChecker | None = None


class Hypothesis(NamedTuple):
    """A caption that search found."""

    tokens: Tokens
    score: float  # its mean log-probability for a word


def decode(
    model: CaptionModel, tokenizer: Tokenizer, inputs: Sequence[DecodingInput], search: Search
) -> list[list[Tokens]]:
    """Return each product's captions, the best first, or none if its constraints leave nothing.

    What a product gets does not depend on the others in the batch.
    """
    decoder = _Decoder(model, tokenizer, inputs, search)
    drafts = decoder.draft()
    guarded = decoder.enforce_guard(drafts)
    best = decoder.avoid_banned_words(guarded)
    alternatives = decoder.find_alternatives(guarded)
    return [
        _select_candidates([best[index], *alternatives.get(index, ())], product.constraints)
        for index, product in enumerate(inputs)
    ]


class _Decoder:
    """Each step searches in one batch for all the products that need it. Mappings go by a product's index."""

    def __init__(
        self, model: CaptionModel, tokenizer: Tokenizer, inputs: Sequence[DecodingInput], search: Search
    ) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.inputs = inputs
        self.search = search
        self.encoded_aspects = [tokenizer.encode_aspects(product.aspects) for product in inputs]
        self.guards = [product.constraints.guard_only() for product in inputs]

    def draft(self) -> dict[int, Hypothesis]:
        """Return the model's own best captions, under no constraint."""
        found = self._beam_search(range(len(self.inputs)), self.search.beams)
        return {index: hypotheses[0] for index, hypotheses in found.items()}

    def enforce_guard(self, drafts: Mapping[int, Hypothesis]) -> dict[int, Hypothesis]:
        """Return the drafts, reworded or cut where the guard objects."""
        guarded = {index: _repaired(draft, self.guards[index]) for index, draft in drafts.items()}
        offenders = [index for index, draft in drafts.items() if self.guards[index].forbids(draft.tokens)]
        details = {index: checker for index in offenders if (checker := self.inputs[index].details)}

        if retrieved := self._retrieve(offenders):  # a retrieval model cannot reword, but it has other neighbours
            for index, captions in retrieved.items():
                pool = [Hypothesis(tokens, score=0) for tokens in captions]
                closest = _closest_to_detection(pool, self.guards[index], details.get(index))
                guarded[index] = closest or _first_mostly_intact(captions[:CLOSE_NEIGHBOURS], self.guards[index])
            return guarded
        if not self.tokenizer.keep_stop_words:  # bare content words follow none of the shop's n-grams, so none is found
            return guarded

        for index, rewordings in self._reword_to_details(drafts, details).items():
            pool = [*rewordings, drafts[index]]
            closest = _closest_to_detection(pool, self.guards[index], details[index])
            guarded[index] = closest or _closest_to_aspects(pool, self.guards[index], details[index])

        # A model without a detector has only its draft and the aspects to go by.
        vetoes = {index: self._veto_new_words(index, drafts[index]) for index in offenders if index not in details}
        for index, rewordings in self._beam_search(list(vetoes), self.search.beams, vetoes).items():
            chosen = self._reword_or_cut(drafts[index], rewordings, cut=guarded[index])
            guarded[index] = _repaired(chosen, self.guards[index])
        return guarded

    def _retrieve(self, indices: Sequence[int]) -> dict[int, list[Tokens]]:
        """Return the captions of these products' neighbours, or nothing unless the model looks captions up."""
        if not indices:
            return {}
        neighbours = self.model.recall(self._batch(indices), NEIGHBOURS)
        if neighbours is None:
            return {}
        return {
            index: list(map(self.tokenizer.tokens, captions))
            for index, captions in zip(indices, neighbours.tolist(), strict=True)
        }

    def _reword_to_details(
        self, drafts: Mapping[int, Hypothesis], details: Mapping[int, DetailChecker]
    ) -> dict[int, list[Hypothesis]]:
        """Return rewordings that state nothing unseen. They keep to the shop's n-grams, so a costly one reads well."""
        vetoes = {index: _veto_unseen_details(details[index], drafts[index], self.guards[index]) for index in details}
        rewordings: dict[int, list[Hypothesis]] = {}
        for width in WIDTHS_FOR_DETAILS:
            stuck = [index for index in vetoes if not rewordings.get(index)]
            rewordings |= self._beam_search(stuck, width * self.search.beams, vetoes)
        return rewordings

    def _veto_new_words(self, index: int, draft: Hypothesis) -> CaptionVeto:
        """Veto what the guard forbids, and fact words that are in neither the draft nor the aspects.

        Left to itself, a model that may not say "5-pocket" makes up "ankle-length".
        """
        encoded = self.encoded_aspects[index]
        aspect_words = self.tokenizer.tokens(chain.from_iterable(encoded.word_forms), encoded.new_words)
        known_words = fact_words([*draft.tokens, *aspect_words])
        facts = Facts(draft.tokens, self.inputs[index].aspects, self.tokenizer.language)
        guard = self.guards[index]

        def veto(tokens: Tokens, finished: bool) -> bool:
            return not facts.allow_rewording(tokens, known_words, finished) or guard.forbids(tokens, finished)

        return veto

    def _reword_or_cut(self, draft: Hypothesis, rewordings: list[Hypothesis], cut: Hypothesis) -> Hypothesis:
        """Return the best plausible rewording that is more than half as long as the cut draft, or else the cut draft.

        If the cut has lost the product's name, any rewording is better.
        """
        has_name = bool(cut.tokens) and cut.tokens[0] in draft.tokens[:NAME_WINDOW]
        for rewording in rewordings:
            is_long_enough = len(rewording.tokens) > len(cut.tokens) / 2
            if not has_name or (is_long_enough and self._is_plausible(rewording, cut, MAX_COST_FOR_GUARD)):
                return rewording
        return cut

    def avoid_banned_words(self, drafts: Mapping[int, Hypothesis]) -> dict[int, Hypothesis]:
        """Return the drafts, reworded where that saves a fact that cutting out the banned phrase would lose."""
        constraints = [product.constraints for product in self.inputs]
        offenders = {index: draft for index, draft in drafts.items() if constraints[index].forbids(draft.tokens)}
        best = dict(drafts)
        for index, rewordings in self._reword(offenders, constraints, self.search.beams).items():
            facts_after_cut = fact_words(repair(drafts[index].tokens, constraints[index].without_limit()))
            fuller = (rewording for rewording in rewordings if fact_words(rewording.tokens) > facts_after_cut)
            best[index] = next(fuller, drafts[index])
        return best

    def find_alternatives(self, drafts: Mapping[int, Hypothesis]) -> dict[int, list[Hypothesis]]:
        """Return other wordings for the products that want several candidates.

        Only the guard steers here. Banned words are cut out later, as a model that is sure of itself has no others.
        """
        counts = [product.constraints.wishes.candidates for product in self.inputs]
        alternatives: dict[int, list[Hypothesis]] = {}
        for count in set(counts) - {1}:
            group = {index: draft for index, draft in drafts.items() if counts[index] == count and draft.tokens}
            alternatives |= self._reword(group, self.guards, BEAMS_PER_CANDIDATE * count)
        return alternatives

    def _reword(
        self, drafts: Mapping[int, Hypothesis], constraints: Sequence[Constraints], beams: int
    ) -> dict[int, list[Hypothesis]]:
        """Return plausible captions that obey the constraints, and make no statement that their draft does not."""
        vetoes = {index: self._veto_new_statements(index, draft, constraints[index]) for index, draft in drafts.items()}
        rewordings = {}
        for index, found in self._beam_search(list(drafts), beams, vetoes).items():
            draft = drafts[index]
            rewordings[index] = [other for other in found if self._is_plausible(other, draft, MAX_COST_FOR_WISH)]
        return rewordings

    def _veto_new_statements(self, index: int, draft: Hypothesis, constraints: Constraints) -> CaptionVeto:
        facts = Facts(draft.tokens, self.inputs[index].aspects, self.tokenizer.language)

        def veto(tokens: Tokens, finished: bool) -> bool:
            return not facts.cover(tokens, finished) or constraints.forbids(tokens, finished)

        return veto

    def _is_plausible(self, rewording: Hypothesis, original: Hypothesis, max_cost: float) -> bool:
        return rewording.score > original.score - max_cost * self.model.search_score_scale

    def _beam_search(
        self, indices: Sequence[int], beams: int, vetoes: Mapping[int, CaptionVeto] | None = None
    ) -> dict[int, list[Hypothesis]]:
        """Return what beam search finds for these products, the best first."""
        if not indices:
            return {}
        row_vetoes = [vetoes[index] for index in indices] if vetoes else []
        new_words = [self.encoded_aspects[index].new_words for index in indices]

        def veto(row: int, ids: list[int]) -> bool:
            return row_vetoes[row](self.tokenizer.tokens(ids, new_words[row]), ids[-1] == EOS)

        batch = self._batch(indices)
        words, scores = ranked_beam_search(
            self.model, batch, self.tokenizer.max_words, beams, self.search.length_penalty, veto if vetoes else None
        )
        found = {}
        for row, index in enumerate(indices):
            beam = zip(words[row].tolist(), scores[row].tolist(), strict=True)
            found[index] = [self._hypothesis(ids, score, new_words[row]) for ids, score in beam if math.isfinite(score)]
        return found

    def _hypothesis(self, ids: list[int], score: float, new_words: Sequence[str]) -> Hypothesis:
        tokens = self.tokenizer.drop_cut_phrase(self.tokenizer.tokens(ids, new_words))
        length = max(1, len(ids) - ids.count(PAD))
        mean_score = score * length ** (self.search.length_penalty - 1)  # search divided by length ** length_penalty
        return Hypothesis(tokens, mean_score)

    def _batch(self, indices: Sequence[int]) -> Batch:
        features = [self.inputs[index].features for index in indices]
        aspects = [self.encoded_aspects[index] for index in indices]
        return make_batch(features, aspects, self.model)


def _veto_unseen_details(details: DetailChecker, draft: Hypothesis, guard: Constraints) -> CaptionVeto:
    """Veto what the guard forbids, and details that come from neither the draft, the aspects nor the detector."""
    is_allowed = RewordingCheck(details, draft.tokens)
    # The guard takes most of a search's time, so it reads a whole caption only where that can matter.
    is_suspect = cache(lambda window: guard.forbids(window, finished=False))

    def veto(tokens: Tokens, finished: bool) -> bool:
        if not is_allowed(tokens, finished):
            return True
        is_due = finished or tokens[-1] in SENTENCE_BREAKS or is_suspect(tuple(tokens[-CLAIM_WINDOW:]))
        return is_due and guard.forbids(tokens, finished)

    return veto


def _repaired(hypothesis: Hypothesis, constraints: Constraints) -> Hypothesis:
    return Hypothesis(repair(hypothesis.tokens, constraints), hypothesis.score)


def _closest_to_detection(
    pool: Sequence[Hypothesis], guard: Constraints, details: DetailChecker | None
) -> Hypothesis | None:
    """Return the caption that, once repaired, agrees best with the detector, or None if none agrees well."""
    if details is None:
        return None
    merits = []
    for original in pool:
        if details.agreement(original.tokens) < MIN_AGREEMENT_TO_REPAIR:
            continue
        repaired = _repaired(original, guard)
        agreement = details.agreement(repaired.tokens)
        if agreement >= MIN_AGREEMENT:
            share_left = len(repaired.tokens) / len(original.tokens)
            merits.append((agreement * share_left**CUT_EXPONENT, repaired))
    return max(merits, key=itemgetter(0))[1] if merits else None


def _closest_to_aspects(pool: Sequence[Hypothesis], guard: Constraints, details: DetailChecker) -> Hypothesis:
    """Return the caption that, once repaired, states the most of what the seller lists. The first wins a tie."""
    repaired = [_repaired(hypothesis, guard) for hypothesis in pool]
    return max(repaired, key=lambda hypothesis: details.count_listed(hypothesis.tokens))


def _first_mostly_intact(captions: list[Tokens], guard: Constraints) -> Hypothesis:
    """Return the first caption of which the guard leaves more than half, or else the one of which it leaves most."""
    fallback: Tokens = []
    for caption in captions:
        repaired = repair(caption, guard)
        if len(repaired) > len(caption) / 2:
            return Hypothesis(repaired, score=0)
        fallback = max(fallback, repaired, key=len)
    return Hypothesis(fallback, score=0)


def _select_candidates(pool: list[Hypothesis], constraints: Constraints) -> list[Tokens]:
    """Repair the pool. Take its first caption, and then each time the best balance of being likely and being new."""
    by_text: dict[str, Hypothesis] = {}
    for hypothesis in pool:
        repaired = _repaired(hypothesis, constraints)
        if repaired.tokens:
            by_text.setdefault(constraints.detokenize(repaired.tokens), repaired)
    if not by_text:
        return []
    first, *remaining = by_text.values()
    chosen = [first.tokens]

    def merit(hypothesis: Hypothesis) -> float:
        similarity = max(_similarity(hypothesis.tokens, other) for other in chosen)
        return hypothesis.score * len(first.tokens) - DIVERSITY_WEIGHT * similarity

    while remaining and len(chosen) < constraints.wishes.candidates:
        best = max(remaining, key=merit)
        remaining.remove(best)
        chosen.append(best.tokens)
    return chosen


def _similarity(first: Tokens, second: Tokens) -> float:
    """Return the share of the shorter caption's bigrams that the other has, so that cutting one makes nothing new."""
    first_bigrams = set(pairwise(["", *first]))
    second_bigrams = set(pairwise(["", *second]))
    return len(first_bigrams & second_bigrams) / min(len(first_bigrams), len(second_bigrams))
