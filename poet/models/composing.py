"""Captions that obey a user's rules, and several that differ where that is asked for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from poet.features.store import Rows
from poet.models.batching import make_batch
from poet.models.interface import CaptionModel
from poet.models.search import ranked_beams
from poet.settings import Search
from poet.text.codec import Codec, EncodedAspects
from poet.text.rules import Rules
from poet.text.special import PAD

BEAMS_PER_CANDIDATE = 6

# How many nats of probability a wholly different wording is worth. Unlikely captions differ mostly by being wrong.
WORTH_OF_VARIETY = 8.0
# In nats for each word. A rewording that costs more is nonsense, and leaving out the clause is better.
LOSS_FOR_REWORDING = 0.3

Tokens = list[str]
Scored = tuple[Tokens, float]  # with its log-probability for each word


@dataclass(frozen=True)
class Brief:
    features: Rows
    aspects: EncodedAspects
    rules: Rules


def compose(model: CaptionModel, codec: Codec, briefs: Sequence[Brief], search: Search) -> list[list[Tokens]]:
    """The best first, and none if the rules leave nothing. What an item gets does not depend on the others."""

    def searched(numbers: Sequence[int], beams: int, obeying: bool) -> dict[int, list[Scored]]:
        if not (chosen := [briefs[number] for number in numbers]):
            return {}

        def veto(item: int, words: list[int]) -> bool:
            return chosen[item].rules.forbid(codec.tokens(words, chosen[item].aspects.new_words))

        batch = make_batch([brief.features for brief in chosen], [brief.aspects for brief in chosen], model)
        words, scores = ranked_beams(
            model, batch, codec.max_words, beams, search.length_penalty, veto if obeying else None
        )
        return {
            number: [
                (
                    codec.whole(codec.tokens(ids, brief.aspects.new_words)),
                    score * max(1, len(ids) - ids.count(PAD)) ** (search.length_penalty - 1),
                )
                for ids, score in zip(beam, beam_scores, strict=True)
                if math.isfinite(score)
            ]
            for number, brief, beam, beam_scores in zip(numbers, chosen, words.tolist(), scores.tolist(), strict=True)
        }

    best = {number: found[0] for number, found in searched(range(len(briefs)), search.beams, False).items()}
    offenders = [number for number, (tokens, _) in best.items() if briefs[number].rules.forbid(tokens)]
    for number, found in searched(offenders, search.beams, True).items():
        (tokens, score), rules = best[number], briefs[number].rules
        mended, least = rules.mended(tokens), score - LOSS_FOR_REWORDING / model.temperature
        sound = [(other, own) for other, own in found if not mended or (own > least and 2 * len(other) > len(mended))]
        best[number] = next(iter(sound), best[number])
    pools = {number: [scored] for number, scored in best.items()}
    for count in {brief.rules.wishes.candidates for brief in briefs} - {1}:
        asking = [number for number, brief in enumerate(briefs) if brief.rules.wishes.candidates == count]
        for obeying in (True, False):  # a sure model may have no other words, and then its own are mended
            for number, found in searched(asking, BEAMS_PER_CANDIDATE * count, obeying).items():
                pools[number] += found
            asking = [number for number in asking if len(pools[number]) <= count]
    return [_most_different(pools[number], brief.rules) for number, brief in enumerate(briefs)]


def _most_different(pool: list[Scored], rules: Rules) -> list[Tokens]:
    """The first, and then each time the best balance of being likely and being unlike those chosen."""
    distinct: dict[str, Scored] = {}
    for tokens, score in pool:
        if mended := rules.mended(tokens):
            distinct.setdefault(rules.spell(mended), (mended, score))
    chosen, left = [tokens for tokens, _ in distinct.values()][:1], list(distinct.values())[1:]

    def worth(scored: Scored) -> float:
        return scored[1] * len(chosen[0]) - WORTH_OF_VARIETY * max(_likeness(scored[0], other) for other in chosen)

    while left and len(chosen) < rules.wishes.candidates:
        left.remove(best := max(left, key=worth))
        chosen.append(best[0])
    return chosen


def _likeness(first: Tokens, second: Tokens) -> float:
    """The share of the shorter one's word pairs that the other has, so that cutting a caption makes it no different."""
    mine, theirs = (set(pairwise(["", *tokens])) for tokens in (first, second))
    return len(mine & theirs) / min(len(mine), len(theirs))
