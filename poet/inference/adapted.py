"""The adapted look-up: a comparable product's description, with this one's aspects in and unsupported words out."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from poet.guard.constraints import Constraints
from poet.guard.repair import Tokens, span_of
from poet.inference.captioner import CaptionRequest
from poet.inference.neighbours import NeighbourCaptioner, Product
from poet.models.adaptation import quotes, values_under
from poet.text.segmentation import SENTENCE_BREAKS, is_word, scoring_tokens, tokenize, tokenize_reversibly

DRAFTS = 6
MAX_EXAMPLES = 3000  # whose trigrams are known
MAX_EXTRA_TOKENS = 4  # that may go on either side of an unsupported word
OPENING_WORDS = 4
EDGE = "."  # stands before a text's first token and after its last

_PROMOTION = re.compile("【[^】]*】")  # 【母亲节】

Trigram = tuple[str, ...]


class AdaptedCaptioner(NeighbourCaptioner):
    """A product that is like no other gets a plain list of its aspects, and not a stranger's description."""

    def draft(self, products: Sequence[Product]) -> list[list[str]]:
        fit = self._fit_title if self.writes_titles else self._fit_prose
        return [
            [fit(adapted.text, _banning(adapted.foreign, product.request)) for adapted in product.comparable[:DRAFTS]]
            for product in products
        ]

    def _fit_prose(self, text: str, request: CaptionRequest) -> str:
        tokens, to_text = tokenize_reversibly(text, self.language)
        constraints = self.constraints(request, to_text, self.language)
        return self.guarded(to_text(self._drop_modifiers(tokens, constraints)), request)

    def _fit_title(self, text: str, request: CaptionRequest) -> str:
        """A title mostly names its product, so that of one with quite another name cannot be used."""
        brands = values_under("brand", request.aspects)
        names = [name for name in values_under("name", request.aspects) if name not in brands]
        if names and not any(self._shares_words(text, name) for name in names):
            return ""
        title = self.guarded(self._without_opening(text, request), request)
        has_brand = not brands or any(quotes(title, brand) for brand in brands)
        return title if has_brand or not title else f"{brands[-1]} {title}"

    def _shares_words(self, text: str, name: str) -> bool:
        words = scoring_tokens(name, self.language)
        return sum(word in text.lower() for word in words) > len(words) / 2

    def _without_opening(self, title: str, request: CaptionRequest) -> str:
        """Words that only ever open a title are a brand or a promotion, which no aspect need have listed."""
        listed = " ".join(aspect.value for aspect in request.aspects)
        tokens, to_text = tokenize_reversibly(_PROMOTION.sub("", title), self.language)
        for start, token in enumerate(tokens):
            if is_word(token) and (quotes(listed, token) or token.lower() in self._words_past_openings):
                return to_text(tokens[start:])
        return ""

    @cached_property
    def _words_past_openings(self) -> set[str]:
        return {word for words in self.index.description_words for word in words[OPENING_WORDS:]}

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
            is_whole_sentence = SENTENCE_BREAKS.issuperset([*tokens[:first][-1:], tokens[last]])
            is_within_sentence = SENTENCE_BREAKS.isdisjoint(tokens[first:last]) and not is_whole_sentence
            if is_within_sentence and self._shop_trigrams.issuperset(seam):
                yield shorter

    @cached_property
    def _shop_trigrams(self) -> set[Trigram]:
        texts = (tokenize(example.text, self.language) for example in self.index.examples[:MAX_EXAMPLES])
        return {trigram for tokens in texts for trigram in _trigrams(tokens)}


def _banning(words: Sequence[str], request: CaptionRequest) -> CaptionRequest:
    return request._replace(wishes=replace(request.wishes, banned=words))


def _trigrams(tokens: Sequence[str]) -> list[Trigram]:
    """Return the trigram that ends at each token, and one for the end."""
    padded = [EDGE, EDGE, *map(str.lower, tokens), EDGE]
    return list(zip(padded, padded[1:], padded[2:], strict=False))
