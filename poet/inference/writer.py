"""The captioner of poet-writer: a fine-tuned language model, whose search the guard steers."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path

from poet.guard.facts import filler_words
from poet.inference.captioner import LoadOptions
from poet.inference.neighbours import NeighbourCaptioner, Product
from poet.models.config import NETWORK_FOLDER
from poet.models.language_model import Continuations, LanguageModel, TextCheck
from poet.models.prompts import aspects_left_out, seen_details, writer_prompt
from poet.text.aspects import Aspect
from poet.text.segmentation import stop_words, tokenize
from poet.utils.batches import batched

ROWS_AT_ONCE = 48  # of beam search
MAX_BEAMS = 3  # each costs about as much as a caption

_LATIN_WORD = re.compile(r"[A-Za-z\d]+")
_OPEN_END = re.compile(r"[A-Za-z\d]+$|\ufffd+$")  # a word that may go on, or the first bytes of a character


class WriterCaptioner(NeighbourCaptioner):
    reads_details = True

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = LanguageModel(folder / NETWORK_FOLDER, self.device)
        self._wording = _Words([*stop_words(), *filler_words()])

    def draft(self, products: Sequence[Product]) -> list[list[str]]:
        """Where steering cannot reach the end, the model writes again with sources alone, and the guard then cuts."""
        prompts = list(map(self._prompt, products))
        steered = self._search(prompts, list(map(self._steering, products)))
        drafts = [found.texts for found in steered]
        stuck = [row for row, found in enumerate(steered) if products[row].request.wishes.guard and not found.has_ended]
        retried = self._search([prompts[row] for row in stuck], [self._source_check(products[row]) for row in stuck])
        for row, found in zip(stuck, retried, strict=True):
            drafts[row] += found.texts
        return drafts

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        return aspects_left_out(aspects)

    def _search(self, prompts: Sequence[str], checks: Sequence[TextCheck]) -> list[Continuations]:
        search = self.search.model_copy(update={"beams": min(self.search.beams, MAX_BEAMS)})
        max_tokens = self.config.details["max_tokens"]

        drafts: dict[int, Continuations] = {}
        by_length = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
        for rows in batched(by_length, ROWS_AT_ONCE // search.beams):
            batch = [prompts[row] for row in rows]
            written = self.model.generate(batch, [checks[row] for row in rows], max_tokens, search)
            drafts.update(zip(rows, written, strict=True))
        return [drafts[row] for row in range(len(prompts))]

    def _prompt(self, product: Product) -> str:
        aspects = product.request.aspects
        examples = [adapted.text for adapted in product.neighbours[: self.config.spec.options["examples"]]]
        return writer_prompt(aspects, seen_details(self.detector, product.features, aspects), examples, self.language)

    def _steering(self, product: Product) -> TextCheck:
        """Return the guard as a check of a text that grows by pieces of words."""
        constraints = self.constraints(product.request, self.tokenizer.detokenize, self.language)
        own_words = _own_words(product)
        has_sources = self._source_check(product)

        def check(text: str, finished: bool) -> bool:
            if not has_sources(text, finished):
                return False
            open_end = None if finished else _OPEN_END.search(text)
            if open_end and (own_words.has_prefix(open_end[0]) or "\ufffd" in open_end[0]):  # the 1 of 120 is no claim
                text = text[: open_end.start()]
            return not constraints.forbids(tokenize(text, self.language), finished)

        return check

    def _source_check(self, product: Product) -> TextCheck:
        """Under the guard a Latin word needs a source, so the model cannot misspell a name or make up a word."""
        if not product.request.wishes.guard:
            return lambda text, finished: True
        details = seen_details(self.detector, product.features, product.request.aspects)
        borrowed = _Words([*details, *(adapted.without_foreign() for adapted in product.neighbours)])
        return partial(_has_sources, [_own_words(product), self._wording, borrowed])


class _Words:
    """The Latin words of some texts, which can be found in any letter case and by their beginning."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._sorted = sorted({word.lower() for text in texts for word in _LATIN_WORD.findall(text)})

    def has(self, word: str) -> bool:
        return self._first_from(word) == word.lower()

    def has_prefix(self, prefix: str) -> bool:
        return self._first_from(prefix).startswith(prefix.lower())

    def _first_from(self, text: str) -> str:
        position = bisect_left(self._sorted, text.lower())
        return self._sorted[position] if position < len(self._sorted) else ""


def _own_words(product: Product) -> _Words:
    return _Words([*(aspect.value for aspect in product.request.aspects), *product.request.wishes.keywords])


def _has_sources(sources: Sequence[_Words], text: str, finished: bool) -> bool:
    for word in list(_LATIN_WORD.finditer(text))[-2:]:  # the others were checked before
        is_whole = finished or word.end() < len(text)
        if not any(words.has(word[0]) if is_whole else words.has_prefix(word[0]) for words in sources):
            return False
    return True
