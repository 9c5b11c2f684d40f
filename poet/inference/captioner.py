"""The `Captioner` interface, through which every command, server and evaluation gets its captions."""

import logging
import os
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from poet.catalog.items import NOTHING_TO_DESCRIBE
from poet.details.caption import Caption, Reason
from poet.details.tags import Tagging
from poet.errors import MediaError, PoetError
from poet.features.store import Features
from poet.guard.additions import missing_details
from poet.guard.constraints import ClaimCheck, Constraints, Detokenize, Wishes
from poet.guard.details import DetailChecker
from poet.guard.facts import Facts
from poet.guard.keywords import add_keywords, keyword_doubts
from poet.guard.lexicon import Lexicon
from poet.guard.repair import Tokens, filter_sentences, repair
from poet.inference.explanation import Explanation
from poet.settings import Guard, Language, Search
from poet.text.aspects import Aspect, parse_aspects
from poet.text.layout import tidy_lines
from poet.text.segmentation import language_of, tokenize, tokenize_reversibly
from poet.utils.storage import Location, as_location
from poet.vision.frames import Frames
from poet.vision.video import Picture

Media = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
Clip = list[Picture] | Features  # one product's frames, or features that were extracted earlier; empty without media

NOTHING_LEFT = "the guard, the banned words and the length limit leave no caption"
SYNTHETIC_NOTE = "This model was trained on synthetic, rendered videos; do not trust it on real products."
PRETRAINED_NOTE = "A draft by a general model that has not learned this shop; correct it before it is used."
NO_DETECTOR = "this model has no detector of details; to train one, run `poet upgrade` and `dvc repro` in a workspace"
STYLE_IGNORED = "This model takes no instructions, so the style is ignored."
ONE_CAPTION = Wishes()
THREE_CANDIDATES = Wishes(candidates=3)
CANDIDATES_FOR_KEYWORDS = 3

log = logging.getLogger("poet")


@dataclass(frozen=True)
class LoadOptions:
    """How a model is to be used. Where an option is None, the model's folder decides."""

    device: str | None = None
    search: Search | None = None
    guard: Guard | None = None  # the shop's banned and allowed words
    lexicon: Lexicon | None = None
    detector: Path | None = None  # a folder; it must have been trained on the features that the model reads
    trust_code: bool = False  # whether Python source in the folder may run


class CaptionRequest(NamedTuple):
    """One product to caption."""

    clip: Clip
    aspects: Sequence[Aspect]
    wishes: Wishes = ONE_CAPTION
    # `Captioner.caption_batch` fills these in, where the model has them.
    features: Features | None = None
    details: DetailChecker | None = None

    @property
    def has_media(self) -> bool:
        return len(self.clip) > 0

    @property
    def pictures(self) -> list[Picture]:
        """The frames, or none if the clip is features."""
        return self.clip if isinstance(self.clip, list) else []

    @property
    def unread_media(self) -> list[str]:
        """The product's files that gave no frame, each with the reason."""
        return list(map(str, self.clip.unread)) if isinstance(self.clip, Frames) else []


class CaptionResult(NamedTuple):
    """One product's captions, the best first. There are none if the constraints leave nothing."""

    captions: list[str]
    tokens: list[Tokens]
    clip: Clip  # as the model read it, so that a second request need not extract features again
    checked: Sequence[Caption] = ()  # the same captions with their doubts, which `Captioner.caption_batch` adds
    error: str = ""  # why there are no captions, if it is not the constraints
    is_stub: bool = False  # the model had next to nothing to say, so the whole caption is doubted

    @property
    def best(self) -> str:
        return self.captions[0] if self.captions else ""


class Captioner(ABC):
    """Turns a product's media and aspects into descriptions.

    A kind of captioner implements `read_media` and `generate`. The other methods are built on those two.
    """

    reads_pictures = False  # whether stored features will not do for it
    takes_instructions = False  # whether it follows `Wishes.style`
    reads_details = False  # whether it has heard the detector, so that no sure detail need be added to its captions

    def __init__(self, folder: Path, options: LoadOptions) -> None:
        from poet.utils.devices import select_device  # a catalogue job's driver imports this file, and needs no torch

        self.folder = folder
        self.device = select_device(options.device)
        self.shop_words = options.guard or Guard()
        self.lexicon = options.lexicon or Lexicon()
        self.note = ""  # what a reader of the captions should know

    @staticmethod
    def load(
        path_or_uri: str | os.PathLike[str] | None = None, device: str | None = None, *, trust_code: bool = False
    ) -> "Captioner":
        """Load a model folder, an MLflow URI or a hub name. The default is the workspace's first champion.

        `trust_code` lets a model run the source that it holds, outside the workspace that trained it.
        """
        # Imported by name, because the core must not depend on MLflow or on workspaces.
        open_captioner = pkgutil.resolve_name("poet.tracking.resolve:open_captioner")
        return open_captioner(path_or_uri, device, trust_code)

    @abstractmethod
    def read_media(self, files: Sequence[Location]) -> Clip:
        """Decode one product's files. It may be called from several threads. Raises MediaError."""

    @abstractmethod
    def generate(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        """Caption a batch of products, each within its wishes. Callers use `caption_batch`, which adds the checks."""

    def caption_batch(self, requests: Sequence[CaptionRequest]) -> list[CaptionResult]:
        """Caption a batch of products as the detector sees them, and give each caption its confidence and doubts."""
        requests = self.detect_details(requests)
        finished = []
        for request, result in zip(requests, self.generate(requests), strict=True):
            if request.details and not result.captions and not result.error:
                result = self._last_resort(request._replace(clip=result.clip), request.details.product_type)
            result = self._add_keywords(self._prefer_keywords(result, request), request)
            result = self._assess(self._add_sure_details(result, request), request)
            finished.append(self._name_missing_keywords(result, request))
        return finished

    def detect_details(self, requests: Sequence[CaptionRequest]) -> list[CaptionRequest]:
        """Return the requests with what the detector makes of their media. Without a detector they are unchanged."""
        return list(requests)

    def tag(self, media: Media, aspects: Any = None) -> Tagging:
        """Return what the media shows, and the aspects that it contradicts. Raises PoetError without a detector."""
        (request,) = self.detect_details([self.make_request(media, aspects)])
        if request.unread_media:
            log.warning("Media that was not read: %s", " | ".join(request.unread_media))
        if not request.has_media:
            raise PoetError("there is no media to tag")
        if request.details is None:
            raise PoetError(NO_DETECTOR)
        return request.details.tagging

    def stated_values(self, text: str) -> dict[str, set[str]]:
        """Return the details that a text states, by their kind, as far as the model's detector knows them."""
        return {}

    def unused_aspects(self, aspects: Sequence[Aspect]) -> list[str]:
        """Return the aspects that the model cannot read."""
        return []

    def full_stop(self, language: Language) -> str:
        """Return the mark that a caption must end with, or "" if it need not."""
        return self.lexicon.full_stop

    def explain(self, request: CaptionRequest, result: CaptionResult) -> Explanation:
        """Return what the best caption rests on."""
        return Explanation(result.best, self.note, request.pictures, self.unused_aspects(request.aspects))

    def take_usage(self) -> str:
        """Return a line on the tokens that a server has counted since the last call, or "" if there are none."""
        return ""

    def warm_up(self) -> None:  # noqa: B027  (a captioner that loads everything at once has nothing to do)
        """Load all that is loaded on demand, so that a fault shows now and the first request is fast."""

    def caption(
        self,
        media: Media,
        aspects: Any = None,
        *,
        banned: Sequence[str] = (),
        max_length: int | None = None,
        guard: bool = True,
        allowed: Sequence[str] = (),
        required: Sequence[str] = (),
    ) -> str:
        """Return one product's best caption, or raise PoetError.

        `media` is a video, a photo, a list of them or None. `aspects` is written as in a catalogue.
        """
        wishes = Wishes(banned=banned, max_length=max_length, guard=guard, allowed=allowed, required=required)
        return self.candidates(media, aspects, wishes)[0]

    def candidates(self, media: Media, aspects: Any = None, wishes: Wishes = THREE_CANDIDATES) -> list[str]:
        """Return up to `wishes.candidates` different captions, the best first, or raise PoetError."""
        return self.generate_one(self.make_request(media, aspects, wishes)).captions

    def describe(self, media: Media, aspects: Any = None, wishes: Wishes = ONE_CAPTION) -> list[Caption]:
        """Return the same captions as `candidates`, each with its `confidence`, `needs_review` and `doubts`."""
        return list(self.generate_one(self.make_request(media, aspects, wishes)).checked)

    def make_request(self, media: Media, aspects: Any = None, wishes: Wishes = ONE_CAPTION) -> CaptionRequest:
        """Parse the aspects and read the media, as a user gives them."""
        names = [media] if isinstance(media, str | os.PathLike) else media or ()
        return self.read_request([as_location(name) for name in names], parse_aspects(aspects), wishes)

    def read_request(self, files: Sequence[Location], aspects: Sequence[Aspect], wishes: Wishes) -> CaptionRequest:
        """Read a product's media, if it has any. Raises MediaError if that fails, or there is nothing to write from."""
        request = CaptionRequest(self.read_media(files) if files else [], aspects, wishes)
        if not (request.has_media or aspects):
            raise MediaError("; ".join([*request.unread_media, NOTHING_TO_DESCRIBE]))
        return request

    def generate_one(self, request: CaptionRequest) -> CaptionResult:
        """Caption one product, and log what its user should know. Raises PoetError if no caption is left."""
        if self.note:
            log.warning(self.note)
        if request.unread_media:
            log.warning("Media that was not read: %s", " | ".join(request.unread_media))
        if unused := self.unused_aspects(request.aspects):
            log.warning("Aspects that the model has not learned, or past its limit: %s", " | ".join(unused))
        if request.wishes.style and not self.takes_instructions:
            log.warning(STYLE_IGNORED)
        (result,) = self.caption_batch([request])
        if usage := self.take_usage():
            log.warning(usage)
        if not result.captions:
            raise PoetError(result.error or NOTHING_LEFT)
        return result

    def claim_checker(self, aspects: Sequence[Aspect]) -> ClaimCheck:
        """Return the check for claims that a product's aspects do not support."""
        return self.lexicon.claim_checker(aspects)

    def constraints(self, request: CaptionRequest, to_text: Detokenize, language: Language) -> Constraints:
        """Return all that a caption must obey: the wishes, the shop's lists and, if it is on, the guard."""
        wishes = request.wishes.with_shop_lists(self.shop_words)
        if not wishes.guard:
            return Constraints(wishes, to_text)
        guard = Constraints(wishes, to_text, self.claim_checker(request.aspects), self.full_stop(language))
        if details := request.details:
            name = tokenize(details.product_type, language)
            types = details.detector.vocabulary.types
            return replace(guard, unlikely_details=details.unlikely_details, product_name=name, known_types=types)
        return guard

    def apply_guard(self, drafts: Sequence[str], request: CaptionRequest) -> CaptionResult:
        """Make finished texts obey the request, for a model whose search cannot be steered.

        The drafts come best first, and no more are used than the request wants. Those with its keywords go first.
        Phrases that break a constraint are left out. So is whatever a later draft states and the first does not.
        Paragraphs and bullets keep their lines.
        """
        captions: dict[str, Tokens] = {}
        first_facts: Facts | None = None
        for draft in sorted(map(tidy_lines, drafts), key=lambda text: len(request.wishes.missing(text))):
            language = language_of(draft)
            tokens, to_text = tokenize_reversibly(draft, language)
            if first_facts is None:
                first_facts = Facts(tokens, request.aspects, language)
            else:
                tokens = filter_sentences(tokens, first_facts.cover)
            if repaired := repair(tokens, self.constraints(request, to_text, language)):
                captions.setdefault(to_text(repaired), repaired)
            if len(captions) == request.wishes.candidates:
                break
        return CaptionResult(list(captions), list(captions.values()), request.clip)

    def _last_resort(self, request: CaptionRequest, product_type: str) -> CaptionResult:
        """If the guard left nothing of a caption, name the product, or else keep the caption for its doubts."""
        named = self.apply_guard([product_type], request)._replace(is_stub=True)
        has_wishes = bool(request.wishes.banned or request.wishes.max_length)
        if named.captions and not has_wishes:
            return named
        (unchecked,) = self.generate([request._replace(details=None)])
        # If the wishes alone leave nothing, the user should hear of it.
        return named if named.captions and unchecked.captions else unchecked

    def _prefer_keywords(self, result: CaptionResult, request: CaptionRequest) -> CaptionResult:
        """Put first the candidates that hold the required keywords in the model's own words."""
        wishes = request.wishes
        if not (result.captions and wishes.missing(result.best)):
            return result
        candidates = dict(zip(result.captions, result.tokens, strict=True))
        # Another candidate may add an aspect and nothing else, so no other keyword is worth a second search.
        unlisted = wishes.missing(" | ".join(aspect.value for aspect in request.aspects))
        if wishes.candidates < CANDIDATES_FOR_KEYWORDS and set(wishes.missing(result.best)).difference(unlisted):
            wider = replace(wishes, candidates=CANDIDATES_FOR_KEYWORDS)
            (more,) = self.generate([request._replace(clip=result.clip, wishes=wider)])
            candidates |= zip(more.captions, more.tokens, strict=True)
        best = sorted(candidates, key=lambda text: len(wishes.missing(text)))[: wishes.candidates]
        return result._replace(captions=best, tokens=[candidates[text] for text in best])

    def _add_keywords(self, result: CaptionResult, request: CaptionRequest) -> CaptionResult:
        if not request.wishes.required:
            return result
        captions: dict[str, Tokens] = {}
        for text, tokens in zip(result.captions, result.tokens, strict=True):
            longer = add_keywords(text, self._constraints_on(text, request))
            captions.setdefault(longer, tokens if longer == text else tokenize(longer, language_of(text)))
        return result._replace(captions=list(captions), tokens=list(captions.values()))

    def _name_missing_keywords(self, result: CaptionResult, request: CaptionRequest) -> CaptionResult:
        if not request.wishes.required:
            return result
        checked = []
        for caption in result.checked:
            doubts = keyword_doubts(caption.text, self._constraints_on(caption.text, request))
            checked.append(replace(caption, doubts=(*doubts, *caption.doubts)))
        return result._replace(checked=checked)

    def _constraints_on(self, text: str, request: CaptionRequest) -> Constraints:
        language = language_of(text)
        _, to_text = tokenize_reversibly(text, language)
        return self.constraints(request, to_text, language)

    def _add_sure_details(self, result: CaptionResult, request: CaptionRequest) -> CaptionResult:
        if self.reads_details or not (request.details and request.wishes.guard):
            return result
        captions: dict[str, Tokens] = {}
        for text, model_tokens in zip(result.captions, result.tokens, strict=True):
            language = request.details.detector.vocabulary.language
            tokens, to_text = tokenize_reversibly(text, language)
            added = missing_details(request.details, tokens, self.constraints(request, to_text, language))
            captions.setdefault(text + to_text(tokens + added).removeprefix(to_text(tokens)), model_tokens + added)
        return result._replace(captions=list(captions), tokens=list(captions.values()))

    def _assess(self, result: CaptionResult, request: CaptionRequest) -> CaptionResult:
        if request.details and not result.is_stub:
            may_be_brief = request.wishes.max_length is not None
            return result._replace(checked=[request.details.assess(text, may_be_brief) for text in result.captions])
        reason = Reason.UNCHECKED if request.has_media else Reason.NO_MEDIA
        if request.details:
            reason = Reason.TOO_LITTLE if request.details.is_familiar else Reason.UNFAMILIAR
        unchecked = [Caption.doubted_whole(text, reason, language_of(text)) for text in result.captions]
        return result._replace(checked=unchecked)
