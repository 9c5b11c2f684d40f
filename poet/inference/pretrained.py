"""A vision-language model in the hub's layout: pictures and a request in, text out."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from poet.errors import PoetError
from poet.inference.captioner import PRETRAINED_NOTE, Captioner, CaptionRequest, CaptionResult, Clip, LoadOptions
from poet.settings import Language, Text
from poet.text.aspects import Aspect
from poet.text.segmentation import (
    SENTENCE_ENDS,
    detokenize,
    has_chinese,
    language_of,
    learn_spellings,
    tokenize,
    whole_sentences,
)
from poet.utils.devices import has_bf16
from poet.utils.storage import Location
from poet.vision.backbone import fast_attention
from poet.vision.frames import sample_frames
from poet.vision.video import Picture

MAX_NEW_TOKENS = 128


class Request(NamedTuple):
    pictures: Sequence[Picture]
    text: str


class VisionLanguageModel:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> None:
        from transformers import AutoModelForImageTextToText, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        dtype = dtype or (torch.bfloat16 if has_bf16(device) else torch.float32)
        try:
            network: Any = AutoModelForImageTextToText.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, attn_implementation=fast_attention()
            )
            self.processor = _processor(folder, network.config)
        except ImportError:
            raise PoetError("this model needs an extra; in a clone of Poet, run: pip install '.[pretrained]'") from None
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise PoetError(f"{folder} is not a vision-language model: {reason}") from None
        if not getattr(self.processor, "chat_template", None):
            raise PoetError(f"{folder} has no chat template, so it takes no request; use an instruction-tuned model")
        self.network = network.to(device).eval()

    def prompt(self, request: Request) -> str:
        text = request.text
        for token in self.processor.tokenizer.get_added_vocab():  # an aspect may well say <image>
            text = text.replace(token, " ")
        content = [*[{"type": "image"}] * len(request.pictures), {"type": "text", "text": text}]
        turn = {"role": "user", "content": content}
        # A model that reasons first would spend all its tokens on that.
        return self.processor.apply_chat_template([turn], add_generation_prompt=True, enable_thinking=False)

    def inputs(self, requests: Sequence[Request]) -> Any:
        pictures = [list(request.pictures) for request in requests]
        encoded = self.processor(
            text=list(map(self.prompt, requests)),
            images=pictures,
            input_data_format="channels_last",
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        return encoded.to(self.network.device, self.network.dtype)

    def write(self, requests: Sequence[Request], **decoding: Any) -> list[str]:
        """Greedy, unless `decoding` says otherwise."""
        inputs = self.inputs(requests)
        written = self.network.generate(**inputs, **{"max_new_tokens": MAX_NEW_TOKENS, "do_sample": False} | decoding)
        texts = self.processor.batch_decode(written[:, inputs.input_ids.size(1) :], skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]

    def draw(self, request: Request, count: int) -> list[str]:
        """Other wordings, the same each time."""
        if not count:
            return []
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.write([request], do_sample=True, temperature=0.7, num_return_sequences=count)


def _processor(folder: Path, config: Any) -> Any:
    from transformers import PROCESSOR_MAPPING, AutoProcessor, Idefics3Processor

    if config.model_type.startswith("qwen"):
        return _without_video(PROCESSOR_MAPPING[type(config)]).from_pretrained(folder, trust_remote_code=False)
    if config.model_type not in ("smolvlm", "idefics3"):
        return AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    # SmolVLM's own processor is this one plus a video reader that needs torchvision.
    processor: Any = Idefics3Processor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False  # or it enlarges each picture to as many as 17 tiles
    processor.image_processor.size = processor.image_processor.max_image_size
    return processor


def _without_video(processor_class: Any) -> Any:
    """The class less its video processor, which needs torchvision. Frames are given to a model as pictures."""
    attributes = [name for name in processor_class.get_attributes() if name != "video_processor"]
    return type(processor_class.__name__, (processor_class,), {"get_attributes": classmethod(lambda _: attributes)})


# A vision-language model as a captioner, under the same rules as a trained one.

FRAMES, SIZE, BATCH_SIZE = 3, 512, 16
MAX_ASPECTS, MAX_ASPECT_LENGTH = Text().max_aspects, 200
INSTRUCTIONS: dict[Language, str] = {
    "en": "Describe this product for an online shop in two sentences: its cut and its details.",
    "zh": "请用中文为网店写两句话，介绍这件商品的款式和细节。",
}
FULL_STOPS: dict[Language, str] = {"en": ".", "zh": "。"}
_MARKUP = re.compile(r'[*"“”\ufffd]|#(?!\d)')


class PretrainedCaptioner(Captioner):
    """Drafts with a vision-language model from the hub, and leaves out what the guard objects to."""

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.model = VisionLanguageModel(folder, self.device)
        self.note = PRETRAINED_NOTE

    def read_media(self, files: Sequence[Location]) -> Clip:
        return sample_frames(files, FRAMES, SIZE)

    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        prompts = list(map(_request, requests))
        greedy_drafts = []
        for start in range(0, len(prompts), BATCH_SIZE):
            greedy_drafts += self.model.write(prompts[start : start + BATCH_SIZE])
        return [
            self.apply_guard([draft, *self.model.draw(prompt, request.wishes.candidates - 1)], request)
            for draft, prompt, request in zip(greedy_drafts, prompts, requests, strict=True)
        ]

    def apply_guard(self, drafts: Sequence[str], request: CaptionRequest) -> CaptionResult:
        return super().apply_guard(list(map(_tidy, drafts)), request)

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        shown = _within_limits(aspects)
        return [str(aspect) for aspect in aspects if aspect not in shown]

    def full_stop(self, language: Language) -> str:
        return FULL_STOPS[language]


def _tidy(draft: str) -> str:
    """Remove Markdown, and a last sentence that the limit on tokens cut off."""
    text = _MARKUP.sub("", draft)
    language = language_of(text)
    tokens = tokenize(text, language)
    if not SENTENCE_ENDS.intersection(tokens) or tokens[-1] in SENTENCE_ENDS:
        return text
    spellings = learn_spellings([text], language, {token.lower(): token for token in tokens})
    return detokenize(whole_sentences([*tokens, ""], len(tokens)), language, spellings)


def _within_limits(aspects: Sequence[Aspect]) -> list[Aspect]:
    return [aspect for aspect in aspects if len(str(aspect)) <= MAX_ASPECT_LENGTH][:MAX_ASPECTS]


def _request(order: CaptionRequest) -> Request:
    """In the language of the aspects."""
    if not isinstance(order.clip, list):
        raise PoetError("a pretrained model reads media, not features")
    facts = "; ".join(map(str, _within_limits(order.aspects)))
    instruction = INSTRUCTIONS["zh" if has_chinese(facts) else "en"]
    return Request(order.clip, f"{facts}\n{instruction}".strip())
