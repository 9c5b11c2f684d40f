"""Captions that obey a user's rules, and several that differ where that is asked for."""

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

BEAMS_PER_CANDIDATE = 6
HOPELESS = -100.0  # a score that only a model forced off its one possible caption reaches

Tokens = list[str]


@dataclass(frozen=True)
class Brief:
    features: Rows
    aspects: EncodedAspects
    rules: Rules


def compose(model: CaptionModel, codec: Codec, briefs: Sequence[Brief], search: Search) -> list[list[Tokens]]:
    """The best first, and none if the rules leave nothing. What an item gets does not depend on the others."""

    def searched(numbers: Sequence[int], beams: int, obeying: bool) -> dict[int, list[Tokens]]:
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
                codec.whole(codec.tokens(ids, brief.aspects.new_words))
                for rank, (ids, score) in enumerate(zip(beam, beam_scores, strict=True))
                if score > HOPELESS or not (rank or obeying)
            ]
            for number, brief, beam, beam_scores in zip(numbers, chosen, words.tolist(), scores.tolist(), strict=True)
        }

    best = {number: found[0] for number, found in searched(range(len(briefs)), search.beams, False).items()}
    offenders = [number for number, tokens in best.items() if briefs[number].rules.forbid(tokens)]
    best |= {number: found[0] for number, found in searched(offenders, search.beams, True).items() if found}
    pools = {number: [tokens] for number, tokens in best.items()}
    for count in {brief.rules.wishes.candidates for brief in briefs} - {1}:
        asking = [number for number, brief in enumerate(briefs) if brief.rules.wishes.candidates == count]
        for number, found in searched(asking, BEAMS_PER_CANDIDATE * count, True).items():
            pools[number] += found
    return [_most_different(pools[number], brief.rules) for number, brief in enumerate(briefs)]


def _most_different(pool: list[Tokens], rules: Rules) -> list[Tokens]:
    """The first, and then each time the one least like those chosen."""
    left = list({rules.spell(tokens): tokens for tokens in filter(None, map(rules.mended, pool))}.values())
    chosen, left = left[:1], left[1:]
    while left and len(chosen) < rules.wishes.candidates:
        chosen.append(min(left, key=lambda tokens: max(_likeness(tokens, other) for other in chosen)))
        left.remove(chosen[-1])
    return chosen


def _likeness(first: Tokens, second: Tokens) -> float:
    """The share of the shorter one's word pairs that the other has, so that cutting a caption makes it no different."""
    mine, theirs = (set(pairwise(["", *tokens])) for tokens in (first, second))
    return len(mine & theirs) / min(len(mine), len(theirs))
