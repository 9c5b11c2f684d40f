"""The adapted look-up: a comparable product's description, with this one's aspects in and unsupported words out."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from poet.guard.constraints import Constraints
from poet.guard.repair import Tokens, is_title, span_of
from poet.inference.captioner import CaptionRequest
from poet.inference.neighbours import NeighbourCaptioner, Product
from poet.models.adaptation import Adapted, quotes, without_repeats
from poet.text.segmentation import SENTENCE_BREAKS, tokenize, tokenize_reversibly

DRAFTS = 6
MAX_EXAMPLES = 3000  # whose trigrams are known
MAX_EXTRA_TOKENS = 4  # that may go on either side of an unsupported word
EDGE = "."  # stands before a text's first token and after its last

Trigram = tuple[str, ...]


class AdaptedCaptioner(NeighbourCaptioner):
    """A product that is like no other gets a plain list of its aspects, and not a stranger's description."""

    def draft(self, products: Sequence[Product]) -> list[list[str]]:
        return [
            [self._fit(adapted, product.request) for adapted in product.comparable[:DRAFTS]] for product in products
        ]

    def _fit(self, adapted: Adapted, request: CaptionRequest) -> str:
        """Take out what is true of the neighbour alone, and give a title the keywords that the shop's titles have."""
        banned = [*request.wishes.banned, *adapted.foreign]
        request = request._replace(wishes=replace(request.wishes, banned=banned, max_length=None))
        tokens, to_text = tokenize_reversibly(adapted.text, self.language)
        if not is_title(tokens):
            constraints = self.constraints(request, to_text, self.language)
            return self.guarded(to_text(self._drop_modifiers(tokens, constraints)), request)

        title = self.guarded(adapted.text, request)
        missing = [value for value in self.slots.expected_values(request.aspects) if not quotes(title, value)]
        return " ".join([*without_repeats(missing), title]) if title else ""

    def _drop_modifiers(self, tokens: Tokens, constraints: Constraints) -> Tokens:
        """Make "in soft cotton jersey" into "in soft jersey", if the shop writes that. The guard would cut it all."""
        for violation in constraints.violations(tokens):
            if violation in constraints.violations(tokens):  # it may have gone with an earlier one
                options = self._attested_deletions(tokens, *span_of(violation, tokens, constraints))
                tokens = next((option for option in options if violation not in constraints.violations(option)), tokens)
        return tokens

    def _attested_deletions(self, tokens: Tokens, start: int, end: int) -> Iterator[Tokens]:
        """Yield the tokens less some run around the span, the shortest first, where the shop has the same seam."""
        firsts = range(max(0, start - MAX_EXTRA_TOKENS), start + 1)
        lasts = range(start + 1, min(len(tokens), end + MAX_EXTRA_TOKENS))
        for first, last in sorted(itertools.product(firsts, lasts), key=lambda run: run[1] - run[0]):
            shorter = tokens[:first] + tokens[last:]
            seam = _trigrams(shorter)[first : first + 2]
            if SENTENCE_BREAKS.isdisjoint(tokens[first:last]) and self._shop_trigrams.issuperset(seam):
                yield shorter

    @cached_property
    def _shop_trigrams(self) -> set[Trigram]:
        texts = (tokenize(example.text, self.language) for example in self.index.examples[:MAX_EXAMPLES])
        return {trigram for tokens in texts for trigram in _trigrams(tokens)}


def _trigrams(tokens: Sequence[str]) -> list[Trigram]:
    """Return the trigram that ends at each token, and one for the end."""
    padded = [EDGE, EDGE, *map(str.lower, tokens), EDGE]
    return list(zip(padded, padded[1:], padded[2:], strict=False))
