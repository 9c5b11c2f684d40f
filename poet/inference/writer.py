"""The captioner of poet-writer: a fine-tuned language model, whose search the guard steers."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from pathlib import Path

from poet.guard.facts import filler_words
from poet.inference.captioner import LoadOptions
from poet.inference.neighbours import NeighbourCaptioner, Product
from poet.models.config import NETWORK_FOLDER
from poet.models.language_model import LanguageModel, TextCheck
from poet.models.prompts import aspects_left_out, seen_details, writer_prompt
from poet.text.aspects import Aspect
from poet.text.segmentation import stop_words, tokenize
from poet.utils.batches import batched

ROWS_AT_ONCE = 48  # of beam search
MAX_BEAMS = 3  # unless more candidates are wanted; each costs about as much as a caption

_LATIN_WORD = re.compile(r"[A-Za-z\d]+")
_OPEN_END = re.compile(r"[A-Za-z\d]+$|\ufffd+$")  # a word that may go on, or the first bytes of a character


class WriterCaptioner(NeighbourCaptioner):
    reads_details = True

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = LanguageModel(folder / NETWORK_FOLDER, self.device)
        self._wording = _Words([*stop_words(), *filler_words()])

    def draft(self, products: Sequence[Product]) -> list[list[str]]:
        """Where steering finds no way, the model writes freely, and the guard then cuts."""
        drafts = self._search(products, list(map(self._steering, products)))
        stuck = [row for row, texts in enumerate(drafts) if not texts]
        free_drafts = self._search([products[row] for row in stuck], [_any_text] * len(stuck))
        for row, texts in zip(stuck, free_drafts, strict=True):
            drafts[row] = texts
        return drafts

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        return aspects_left_out(aspects)

    def _search(self, products: Sequence[Product], checks: Sequence[TextCheck]) -> list[list[str]]:
        most_candidates = max((product.request.wishes.candidates for product in products), default=1)
        search = self.search.model_copy(update={"beams": max(min(self.search.beams, MAX_BEAMS), most_candidates)})
        max_tokens = self.config.details["max_tokens"]
        prompts = list(map(self._prompt, products))

        drafts: dict[int, list[str]] = {}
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
        """Return the guard and the bans as a check of a text that grows by pieces of words.

        A Latin word must also have a source, so the model can neither misspell a name nor make up a feature.
        """
        request = product.request
        constraints = self.constraints(request, self.tokenizer.detokenize, self.language)
        own_words = _Words([*(aspect.value for aspect in request.aspects), *request.wishes.keywords])
        details = seen_details(self.detector, product.features, request.aspects)
        sources = [own_words, self._wording, _Words([*details, *(adapted.text for adapted in product.neighbours)])]

        def check(text: str, finished: bool) -> bool:
            if request.wishes.guard and not _has_source(text, sources, finished):
                return False
            open_end = None if finished else _OPEN_END.search(text)
            if open_end and (own_words.has_prefix(open_end[0]) or "\ufffd" in open_end[0]):  # the 1 of 120 is no claim
                text = text[: open_end.start()]
            return not constraints.forbids(tokenize(text, self.language), finished)

        return check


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


def _has_source(text: str, sources: Sequence[_Words], finished: bool) -> bool:
    for word in list(_LATIN_WORD.finditer(text))[-2:]:  # the others were checked before
        is_whole = finished or word.end() < len(text)
        if not any(words.has(word[0]) if is_whole else words.has_prefix(word[0]) for words in sources):
            return False
    return True


def _any_text(text: str, finished: bool) -> bool:
    return True
