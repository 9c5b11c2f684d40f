"""The captioner of poet-writer: a fine-tuned language model, whose search the guard steers."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from poet.inference.captioner import CaptionRequest, LoadOptions
from poet.inference.neighbours import NeighbourCaptioner, Product
from poet.models.config import NETWORK_FOLDER
from poet.models.language_model import LanguageModel, TextCheck
from poet.models.prompts import aspects_that_fit, seen_details, writer_prompt
from poet.text.aspects import Aspect
from poet.text.segmentation import tokenize
from poet.utils.batches import batched

ROWS_AT_ONCE = 48  # of beam search
MAX_BEAMS = 3  # unless more candidates are wanted; each costs as much as a caption

_WORD = re.compile(r"[A-Za-z\d]+")
_LAST_WORD = re.compile(r"[A-Za-z\d]+$|\ufffd+$")  # or the first bytes of a character


class WriterCaptioner(NeighbourCaptioner):
    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = LanguageModel(folder / NETWORK_FOLDER, self.device)

    def draft(self, products: Sequence[Product]) -> list[list[str]]:
        most_candidates = max((product.request.wishes.candidates for product in products), default=1)
        beams = max(min(self.search.beams, MAX_BEAMS), most_candidates)
        prompts = list(map(self._prompt, products))
        drafts: dict[int, list[str]] = {}
        by_length = sorted(range(len(products)), key=lambda row: len(prompts[row]))
        for rows in batched(by_length, max(1, ROWS_AT_ONCE // beams)):
            written = self.model.generate(
                [prompts[row] for row in rows],
                [self._check(products[row].request) for row in rows],
                max_tokens=self.config.details["max_tokens"],
                beams=beams,
                length_penalty=self.search.length_penalty,
            )
            drafts.update(zip(rows, written, strict=True))
        return [drafts[row] for row in range(len(products))]

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        shown = aspects_that_fit(aspects)
        return [str(aspect) for aspect in aspects if aspect not in shown]

    def _prompt(self, product: Product) -> str:
        aspects = product.request.aspects
        examples = [adapted.text for adapted in product.neighbours[: self.config.spec.options["examples"]]]
        return writer_prompt(aspects, seen_details(self.detector, product.features, aspects), examples, self.language)

    def _check(self, request: CaptionRequest) -> TextCheck | None:
        """Return the guard and the bans as a check of a text that grows by pieces of words."""
        if not (request.wishes.guard or request.wishes.banned or self.shop_words.banned):
            return None
        constraints = self.constraints(request, self.tokenizer.detokenize, self.language)
        own_words = _Words(word for aspect in request.aspects for word in _WORD.findall(aspect.value))

        def check(text: str, finished: bool) -> bool:
            if request.wishes.guard and self._misspells_name(text, own_words, finished):
                return False
            last = None if finished else _LAST_WORD.search(text)
            if last and (own_words.has_prefix(last[0]) or "\ufffd" in last[0]):  # the 1 of 120 is no claim yet
                text = text[: last.start()]
            return not constraints.forbids(tokenize(text, self.language), finished)

        return check

    def _misspells_name(self, text: str, own_words: "_Words", finished: bool) -> bool:
        """A word with a capital must be one of the product's or one that the shop often uses."""
        for word in list(_WORD.finditer(text))[-2:]:  # the others were checked before
            is_whole = finished or word.end() < len(text)
            lookups = (words.has if is_whole else words.has_prefix for words in (own_words, self._common_words))
            if word[0] != word[0].lower() and not any(lookup(word[0]) for lookup in lookups):
                return True
        return False

    @cached_property
    def _common_words(self) -> "_Words":
        """The words of the shop's descriptions, less those that only their own product's aspects brought in."""
        counts = Counter[str]()
        for example in self.index.examples:
            listed = _WORD.findall(" ".join(aspect.value for aspect in example.aspects).lower())
            words = _WORD.findall(example.text)
            counts.update({word.lower() for word in words if word.islower() or word.lower() not in listed})
        return _Words(counts)


class _Words:
    """Words in any letter case, which can be found by their beginning."""

    def __init__(self, words: Iterable[str]) -> None:
        self._sorted = sorted({word.lower() for word in words})

    def has(self, word: str) -> bool:
        return self._first_from(word) == word.lower()

    def has_prefix(self, prefix: str) -> bool:
        return self._first_from(prefix).startswith(prefix.lower())

    def _first_from(self, text: str) -> str:
        position = bisect_left(self._sorted, text.lower())
        return self._sorted[position] if position < len(self._sorted) else ""
