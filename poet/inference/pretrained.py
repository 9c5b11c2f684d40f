"""The captioner of a vision-language model from the hub, for a shop that has no descriptions to train on."""

import re
from collections.abc import Sequence
from pathlib import Path

from poet.errors import PoetError
from poet.inference.captioner import PRETRAINED_NOTE, Captioner, CaptionRequest, CaptionResult, Clip, LoadOptions
from poet.inference.instructions import left_out_aspects, product_prompt, prompt_language
from poet.models.vision_language import Prompt, VisionLanguageModel
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.layout import ends_with_bullet, tidy_lines
from poet.text.segmentation import whole_sentences
from poet.utils.batches import batched
from poet.utils.storage import Location
from poet.vision.frames import sample_frames

FRAMES = 3
SIZE = 512
BATCH_SIZE = 16
INSTRUCTIONS: dict[Language, str] = {
    "en": "Describe this product for an online shop in two sentences: its cut and its details.",
    "zh": "请用中文为网店写两句话，介绍这件商品的款式和细节。",
}
FULL_STOPS: dict[Language, str] = {"en": ".", "zh": "。"}
_MARKUP = re.compile(r'[*"“”\ufffd]|#(?!\d)')


class PretrainedCaptioner(Captioner):
    """Drafts with the model, and leaves out what the guard objects to."""

    reads_pictures = True
    takes_instructions = True

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = VisionLanguageModel(folder, self.device)
        self.note = PRETRAINED_NOTE

    def read_media(self, files: Sequence[Location]) -> Clip:
        return sample_frames(files, FRAMES, SIZE)

    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        prompts = list(map(_make_prompt, requests))
        greedy_drafts = [draft for batch in batched(prompts, BATCH_SIZE) for draft in self.model.generate(batch)]
        return [
            self.apply_guard([draft, *self.model.sample(prompt, request.wishes.candidates - 1)], request)
            for draft, prompt, request in zip(greedy_drafts, prompts, requests, strict=True)
        ]

    def apply_guard(self, drafts: Sequence[str], request: CaptionRequest) -> CaptionResult:
        return super().apply_guard(list(map(_tidy, drafts)), request)

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        return left_out_aspects(aspects)

    def full_stop(self, language: Language) -> str:
        return FULL_STOPS[language]


def _make_prompt(request: CaptionRequest) -> Prompt:
    """Return the aspects with an instruction in their language."""
    if request.has_media and not request.pictures:
        raise PoetError("a pretrained model reads media, not features")
    language = prompt_language(request.aspects, request.wishes)
    return Prompt(request.pictures, product_prompt(request.aspects, INSTRUCTIONS[language], request.wishes, language))


def _tidy(draft: str) -> str:
    """Remove Markdown, and a last sentence that the limit on tokens cut off."""
    text = _MARKUP.sub("", tidy_lines(draft))
    return text if ends_with_bullet(text) else whole_sentences(text) or text
