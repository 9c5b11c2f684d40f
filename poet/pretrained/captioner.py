"""A vision-language model as a captioner, under the same rules as a trained one."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from poet.card import PRETRAINED_NOTE
from poet.errors import PoetError
from poet.hardware import best_device
from poet.orders import Answer, Clip, Order, OrderTaker
from poet.pretrained.model import Request, VisionLanguageModel
from poet.settings import Language, Text
from poet.storage import Location
from poet.text.aspects import Aspect
from poet.text.claims import Lexicon
from poet.text.flaws import hangs, repeats
from poet.text.rules import Rules
from poet.text.tokens import SENTENCE_ENDS, detect_language, detokenize, tokenize, whole_sentences
from poet.vision.frames import sample_frames

FRAMES, SIZE, BATCH_SIZE = 3, 512, 16
MAX_ASPECTS, MAX_ASPECT_LENGTH = Text().max_aspects, 200
INSTRUCTIONS: dict[Language, str] = {
    "en": "Describe this product for an online shop in two sentences: its cut and its details.",
    "zh": "请用中文为网店写两句话，介绍这件商品的款式和细节。",
}
FULL_STOPS: dict[Language, str] = {"en": ".", "zh": "。"}
_MARKUP = re.compile(r'[*#"“”\ufffd]')


class PretrainedCaptioner(OrderTaker):
    note = PRETRAINED_NOTE

    def __init__(self, folder: Path, device: str | torch.device | None = None) -> None:
        self.model, self.lexicon = VisionLanguageModel(folder, torch.device(device or best_device())), Lexicon()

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
        """Its words cannot be steered as a trained model's are, so what the rules forbid is left out."""
        found: dict[str, list[str]] = {}
        checks = [self.lexicon.judge(order.aspects), repeats, hangs]
        for draft in drafts:
            language = detect_language(re.findall(r"[A-Za-z]+|\w", draft))  # by most of its words
            spell = partial(detokenize, language=language)
            rules = (
                Rules(order.wishes, spell, checks, FULL_STOPS[language])
                if order.wishes.guard
                else Rules(order.wishes, spell)
            )
            tokens = tokenize(_MARKUP.sub("", draft), language)
            if SENTENCE_ENDS.intersection(tokens) and tokens[-1] not in SENTENCE_ENDS:  # the limit cut a sentence
                tokens = whole_sentences([*tokens, ""], len(tokens))
            if tokens and (mended := rules.mended(tokens)):
                found.setdefault(spell(mended), mended)
        return Answer(list(found), list(found.values()), order.clip)


def _within_limits(aspects: Sequence[Aspect]) -> list[Aspect]:
    return [aspect for aspect in aspects if len(str(aspect)) <= MAX_ASPECT_LENGTH][:MAX_ASPECTS]


def _request(order: Order) -> Request:
    """In the language of the aspects."""
    if not isinstance(order.clip, list):
        raise PoetError("a pretrained model reads media, not features")
    facts = "; ".join(map(str, _within_limits(order.aspects)))
    return Request(order.clip, f"{facts}\n{INSTRUCTIONS[detect_language([facts])]}".strip())
