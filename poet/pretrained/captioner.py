"""A vision-language model as a captioner, under the same rules as a trained one."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from poet.card import PRETRAINED_NOTE, Usage
from poet.errors import PoetError
from poet.hardware import best_device
from poet.orders import Answer, Clip, Order, OrderTaker
from poet.pretrained.model import Request, VisionLanguageModel
from poet.settings import Guard, Language, Text
from poet.storage import Location
from poet.text.aspects import Aspect
from poet.text.facts import Facts
from poet.text.lexicon import Lexicon
from poet.text.repair import Tokens, repair, sentences
from poet.text.rules import Rules
from poet.text.tokens import (
    SENTENCE_ENDS,
    detokenize,
    has_chinese,
    language_of,
    learn_spellings,
    tokenize,
    whole_sentences,
)
from poet.vision.frames import sample_frames

FRAMES, SIZE, BATCH_SIZE = 3, 512, 16
MAX_ASPECTS, MAX_ASPECT_LENGTH = Text().max_aspects, 200
INSTRUCTIONS: dict[Language, str] = {
    "en": "Describe this product for an online shop in two sentences: its cut and its details.",
    "zh": "请用中文为网店写两句话，介绍这件商品的款式和细节。",
}
FULL_STOPS: dict[Language, str] = {"en": ".", "zh": "。"}
_MARKUP = re.compile(r'[*"“”\ufffd]|#(?!\d)')


class PretrainedCaptioner(OrderTaker):
    note = PRETRAINED_NOTE

    def __init__(self, folder: Path, device: str | torch.device | None = None, usage: Usage | None = None) -> None:
        self.model = VisionLanguageModel(folder, best_device(device))
        self.lexicon = Lexicon()
        self.shop_words = (usage and usage.guard) or Guard()

    def _read(self, places: Sequence[Location]) -> Clip:
        return sample_frames(places, FRAMES, SIZE)

    def unused(self, aspects: Sequence[Aspect]) -> list[str]:
        shown = _within_limits(aspects)
        return [str(aspect) for aspect in aspects if aspect not in shown]

    def answer(self, orders: Sequence[Order]) -> list[Answer]:
        requests = list(map(_request, orders))
        batches = (requests[start : start + BATCH_SIZE] for start in range(0, len(requests), BATCH_SIZE))
        firsts = [text for batch in batches for text in self.model.write(batch)]
        return [
            self.checked([first, *self.model.draw(request, order.wishes.candidates - 1)], order)
            for first, request, order in zip(firsts, requests, orders, strict=True)
        ]

    def checked(self, drafts: Sequence[str], order: Order) -> Answer:
        """Its words cannot be steered as a trained model's are, so what the rules forbid is left out.

        So is whatever a later draft states and the first does not.
        """
        wishes = order.wishes.with_words(self.shop_words)
        found: dict[str, Tokens] = {}
        facts: Facts | None = None
        for draft in drafts:
            text = _MARKUP.sub("", draft)
            language = language_of(text)
            tokens = tokenize(text, language)
            spellings = learn_spellings([text], language, {token.lower(): token for token in tokens})
            spell = partial(detokenize, language=language, spellings=spellings)
            if SENTENCE_ENDS.intersection(tokens) and tokens[-1] not in SENTENCE_ENDS:  # the limit cut a sentence
                tokens = whole_sentences([*tokens, ""], len(tokens))
            rules = Rules(
                wishes, spell, self.lexicon.judge(order.aspects), FULL_STOPS[language] if wishes.guard else ""
            )
            if facts is None:
                facts = Facts(tokens, order.aspects, language)
            else:
                tokens = [token for sentence in sentences(tokens) if facts.cover(sentence) for token in sentence]
            if repaired := repair(tokens, rules):
                found.setdefault(spell(repaired), repaired)
        return Answer(list(found), list(found.values()), order.clip)


def _within_limits(aspects: Sequence[Aspect]) -> list[Aspect]:
    return [aspect for aspect in aspects if len(str(aspect)) <= MAX_ASPECT_LENGTH][:MAX_ASPECTS]


def _request(order: Order) -> Request:
    """In the language of the aspects."""
    if not isinstance(order.clip, list):
        raise PoetError("a pretrained model reads media, not features")
    facts = "; ".join(map(str, _within_limits(order.aspects)))
    instruction = INSTRUCTIONS["zh" if has_chinese(facts) else "en"]
    return Request(order.clip, f"{facts}\n{instruction}".strip())
