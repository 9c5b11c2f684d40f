"""The captioner of poet-writer: a fine-tuned language model, whose search the guard steers."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from poet.guard.facts import _filler_words
from poet.inference.captioner import LoadOptions
from poet.inference.neighbours import NeighbourCaptioner, Product
from poet.models.config import NETWORK_FOLDER
from poet.models.language_model import LanguageModel, TextCheck
from poet.models.prompts import aspects_left_out, seen_details, writer_prompt
from poet.text.aspects import Aspect
from poet.text.segmentation import stop_words, tokenize
from poet.utils.batches import batched

ROWS_AT_ONCE = 48  # of beam search
SOURCES = 20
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
                [self._check(products[row]) for row in rows],
                self.config.details["max_tokens"],
                self.search.model_copy(update={"beams": beams}),
            )
            drafts.update(zip(rows, written, strict=True))
        return [drafts[row] for row in range(len(products))]

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        return aspects_left_out(aspects)

    def _prompt(self, product: Product) -> str:
        aspects = product.request.aspects
        examples = [adapted.text for adapted in product.neighbours[: self.config.spec.options["examples"]]]
        return writer_prompt(aspects, seen_details(self.detector, product.features, aspects), examples, self.language)

    def _check(self, product: Product) -> TextCheck:
        """Return the guard and the bans as a check of a text that grows by pieces of words."""
        request = product.request
        constraints = self.constraints(request, self.tokenizer.detokenize, self.language)
        own_words = _Words(aspect.value for aspect in request.aspects)
        sources = [own_words, self._wording, _Words(adapted.text for adapted in product.neighbours[:SOURCES])]
        foreign = [value for adapted in product.neighbours for value in adapted.foreign if not value.islower()]

        def check(text: str, finished: bool) -> bool:
            if request.wishes.guard and not _has_source(text, sources, finished):
                return False
            last = None if finished else _LAST_WORD.search(text)
            if last and (own_words.has_prefix(last[0]) or "\ufffd" in last[0]):  # the 1 of 120 is no claim yet
                text = text[: last.start()]
            return not constraints.forbids(tokenize(text, self.language), finished)

        return check

    @cached_property
    def _wording(self) -> "_Words":
        return _Words([*stop_words(), *_filler_words()])


def _has_source(text: str, sources: Sequence["_Words"], finished: bool) -> bool:
    for word in list(_WORD.finditer(text))[-2:]:  # the others were checked before
        is_whole = finished or word.end() < len(text)
        if not any(words.has(word[0]) if is_whole else words.has_prefix(word[0]) for words in sources):
            return False
    return True


class _Words:
    """Words in any letter case, which can be found by their beginning."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted({word.lower() for text in texts for word in _WORD.findall(text)})

    def has(self, word: str) -> bool:
        return self._first_from(word) == word.lower()

    def has_prefix(self, prefix: str) -> bool:
        return self._first_from(prefix).startswith(prefix.lower())

    def _first_from(self, text: str) -> str:
        position = bisect_left(self._sorted, text.lower())
        return self._sorted[position] if position < len(self._sorted) else ""
