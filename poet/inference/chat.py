"""The captioners of `openai:NAME`. A chat server drafts, and is asked again with whatever the guard objects to."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from poet.guard.constraints import ends_mid_phrase, has_repeats
from poet.guard.lexicon import Lexicon
from poet.inference.captioner import PRETRAINED_NOTE, Captioner, CaptionRequest, CaptionResult, Clip, LoadOptions
from poet.inference.instructions import (
    KEYWORDS,
    as_plain_text,
    left_out_aspects,
    list_aspects,
    product_prompt,
    prompt_language,
)
from poet.inference.notes import training_note
from poet.inference.pretrained import SIZE
from poet.inference.trained import TrainedCaptioner
from poet.models.chat import ChatModel, ChatSettings, Message, NoReply, Reply, assistant_message, user_message
from poet.models.config import LEXICON_FILE, ModelConfig
from poet.models.examples import Example, ExampleIndex
from poet.models.registry import CHAT_PREFIX
from poet.settings import Language
from poet.text.aspects import Aspect
from poet.text.segmentation import language_of, tokenize_reversibly, whole_sentences
from poet.utils.storage import Location
from poet.vision.frames import sample_frames

MIN_MENTION_TO_PROMPT = 0.4  # the chance that the shop's own description would mention a detail
ALWAYS_CUT = "every reply was cut off before its first sentence ended; raise `max_tokens`"

_PHRASES = {
    "task": ("Write this product's description for an online shop.", "请用中文为网店写这件商品的文案。"),
    "alone": ("Write two or three sentences.", "写两三句话。"),
    "alike": (
        "Match the voice, length and layout of your earlier descriptions, and take no fact from them.",
        "语气、长度和格式与前面的文案一致，但不要照搬其中的事实。",
    ),
    "rules": (
        "State only facts that are given or shown here. Reply with the description alone.",
        "只写这里给出或图片可见的事实。只回复文案本身。",
    ),
    "cut": ("It is too long, and was cut off.", "太长，被截断了。"),
    "unwanted": ("These words are not allowed: {}.", "不能使用这些词：{}。"),
    "unsupported": ("Nothing given supports these, so leave them out: {}.", "这些内容没有依据，请删去：{}。"),
    "repeats": ("It repeats itself.", "内容有重复。"),
    "broken": ("A sentence breaks off.", "有句子不完整。"),
    "long": ("It has {} characters, and may have at most {}.", "现在有{}个字，最多只能有{}个字。"),
    "again": ("Write it again, and reply with the description alone.", "请重写，只回复文案本身。"),
    "reword": (
        "Say the same facts in other words, and reply with the description alone.",
        "请换一种说法表达同样的事实，只回复文案本身。",
    ),
}
_CHATTER = re.compile(
    r"""\A (?:Sure|Certainly|Here\ is|Here['’]s|好的|以下是) .* [:：] \n   # Here is the description:
    | \n (?:Let\ me\ know|I\ hope|Hope\ this|希望这|如需(?:修改|调整)) .* \s* \Z   # Let me know if you want changes!
    | ^ (?:```\w* | \#+\ ) | \*\*                                       # Markdown, except for its bullets
    """,
    re.VERBOSE | re.MULTILINE,
)
_QUOTED = re.compile(r'["“]([^"“”]+)["”]')


class Draft(NamedTuple):
    text: str  # without a sentence that was cut off
    faults: list[str]  # as the model is told them


class ChatCaptioner(Captioner):
    """Writes from frames and aspects alone, under the folder's lexicon if it has one."""

    reads_pictures = True
    takes_instructions = True

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        config = ModelConfig.load(folder)
        self.settings = ChatSettings(**config.details["chat"])
        self.model = ChatModel(config.spec.base.removeprefix(CHAT_PREFIX), self.settings)
        self.note = training_note(config) or PRETRAINED_NOTE
        if (folder / LEXICON_FILE).exists():
            self.lexicon = options.lexicon or Lexicon.load(folder / LEXICON_FILE)

    def read_media(self, files: Sequence[Location]) -> Clip:
        # One frame is read even if none is sent, for a workbook's thumbnail.
        return sample_frames(files, max(1, self.settings.frames), SIZE)

    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        """Raises ChatServerError if the server answers nothing. Any other failure is one result's `error`."""
        conversations = list(map(self._opening, requests, self.find_examples(requests)))
        with ThreadPoolExecutor(self.settings.concurrency) as pool:
            return list(pool.map(self._write, requests, conversations))

    def find_examples(self, requests: Sequence[CaptionRequest]) -> list[list[Example]]:
        """Return the shop's products that are most like each of these, the nearest first."""
        return [[] for _ in requests]

    def language(self, request: CaptionRequest) -> Language:
        """Return the language to ask and to be answered in."""
        return prompt_language(request.aspects, request.wishes)

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        return left_out_aspects(aspects)

    def take_usage(self) -> str:
        return self.model.take_usage()

    def _opening(self, request: CaptionRequest, examples: Sequence[Example]) -> list[Message]:
        """Return the examples as earlier turns, the nearest last, and then the request."""
        request = request._replace(wishes=replace(request.wishes, style=request.wishes.style or self.settings.style))
        language = self.language(request)
        say = _phrases(language)
        messages = []
        for example in reversed(examples):
            question = f"{list_aspects(example.aspects)}\n{say['task']}"
            messages += [user_message(as_plain_text(question)), assistant_message(as_plain_text(example.text))]

        instruction = " ".join([say["task"], say["alike" if examples else "alone"], say["rules"]])
        prompt = product_prompt(request.aspects, instruction, request.wishes, language, self._seen_details(request))
        pictures = [Image.fromarray(picture) for picture in request.pictures[: self.settings.frames]]
        return [*messages, user_message(prompt, pictures)]

    def _seen_details(self, request: CaptionRequest) -> list[str]:
        """Return what the detector is sure of, less what the aspects say already or the guard would object to."""
        details = request.details
        if not details or not details.is_familiar:
            return []
        vocabulary = details.detector.vocabulary
        names = (details.undoubted(MIN_MENTION_TO_PROMPT) & vocabulary.taggable) - details.listed
        unsupported_claims = self.claim_checker(request.aspects)
        labels = sorted(vocabulary.labels[name] for name in names)
        return [label for label in labels if not unsupported_claims(label, True)]

    def _write(self, request: CaptionRequest, messages: list[Message]) -> CaptionResult:
        try:
            drafts = self._draft(request, messages)
        except NoReply as error:
            return CaptionResult([], [], request.clip, error=str(error))

        # The guard cuts only now, and starts with the draft that needs it least.
        texts = [draft.text for draft in sorted(drafts, key=lambda draft: len(draft.faults)) if draft.text]
        for text in texts:
            if self.apply_guard([text], request).captions:
                return self.apply_guard([text, *self._reword(request, messages, text)], request)
        return CaptionResult([], [], request.clip, error="" if texts else ALWAYS_CUT)

    def _draft(self, request: CaptionRequest, messages: list[Message]) -> list[Draft]:
        """Ask until a draft has no fault, or the attempts run out. Raises NoReply if there is not even a first."""
        say = _phrases(self.language(request))
        drafts: list[Draft] = []
        for _ in range(self.settings.attempts):
            try:
                reply = self.model.reply(messages)
            except NoReply:
                if not drafts:
                    raise
                break
            text = _description_in(reply)
            faults = [say["cut"]] if reply.is_cut else []
            faults += self._faults(text, request)
            if Draft(text, faults) in drafts:  # the model does not take the hint
                break
            drafts.append(Draft(text, faults))
            if not faults:
                break
            messages = _continued(messages, reply.text, "\n".join([*faults, say["again"]]))
        return drafts

    def _faults(self, text: str, request: CaptionRequest) -> list[str]:
        """Return a sentence for each constraint that the text breaks."""
        language = self.language(request)
        say = _phrases(language)
        tokens, to_text = tokenize_reversibly(text, language_of(text))
        constraints = self.constraints(request, to_text, language_of(text))
        wishes = constraints.wishes

        faults = []
        if unwanted := set(wishes.unwanted(text)):
            faults.append(say["unwanted"].format(", ".join(sorted(unwanted))))
        if unsupported := set(constraints.violations(tokens)) - unwanted:
            faults.append(say["unsupported"].format(", ".join(sorted(unsupported))))
        if wishes.guard and has_repeats(text):
            faults.append(say["repeats"])
        if wishes.guard and ends_mid_phrase(text):
            faults.append(say["broken"])
        if not constraints.fits(tokens):
            faults.append(say["long"].format(len(to_text(tokens)), wishes.max_length))
        if missing := wishes.missing(text):
            faults.append(KEYWORDS[language].format(", ".join(missing)))
        return faults

    def _reword(self, request: CaptionRequest, messages: list[Message], text: str) -> list[str]:
        """Return a wording for each further candidate, or as many as the server gives."""
        say = _phrases(self.language(request))
        wordings = []
        for _ in range(request.wishes.candidates - 1):
            messages = _continued(messages, text, say["reword"])
            try:
                text = _description_in(self.model.reply(messages))
            except NoReply:
                break
            wordings.append(text)
        return wordings


class ShopChatCaptioner(ChatCaptioner, TrainedCaptioner):
    """Also has a shop's detector, and its products as examples."""

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        super().__init__(folder, options)
        self.examples = ExampleIndex.load(folder)
        self.reads_pictures = self.settings.frames > 0

    def read_media(self, files: Sequence[Location]) -> Clip:
        if not self.reads_pictures:
            return TrainedCaptioner.read_media(self, files)
        return self.read_frame_pair(files, self.settings.frames, SIZE)

    def find_examples(self, requests: Sequence[CaptionRequest]) -> list[list[Example]]:
        return [
            self.examples.nearest(features, request.aspects, self.settings.examples)
            for request, features in zip(requests, self.extract_features(requests), strict=True)
        ]

    def language(self, request: CaptionRequest) -> Language:
        return self.tokenizer.language

    def warm_up(self) -> None:
        """Load the backbone. The usual trial caption would be a request, which may cost money."""
        if self.extractor_spec.backbone:
            _ = self.extractor


def _phrases(language: Language) -> dict[str, str]:
    return {name: chinese if language == "zh" else english for name, (english, chinese) in _PHRASES.items()}


def _continued(messages: list[Message], reply: str, answer: str) -> list[Message]:
    return [*messages, assistant_message(as_plain_text(reply)), user_message(as_plain_text(answer))]


def _description_in(reply: Reply) -> str:
    """Return a reply without a preamble, Markdown, quotes around it, and a last sentence that was cut off."""
    text = _CHATTER.sub("", reply.text).strip()
    if reply.is_cut:
        return whole_sentences(text)
    quoted = _QUOTED.fullmatch(text)
    return quoted[1] if quoted else text
