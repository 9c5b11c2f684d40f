"""An explanation as JSON for a reader: the frames, and for each candidate, what lies behind each of its words."""

import re
from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from poet.inference.captioner import CaptionRequest, CaptionResult
from poet.inference.explanation import Explanation, Goal, Weights, Word
from poet.text.aspects import Aspect
from poet.text.segmentation import is_word, language_of, stop_words, token_spans, tokenize
from poet.text.terms import compile_terms, normalise, to_simplified
from poet.utils.markup import jpeg_uri
from poet.vision.video import Picture

THUMBNAIL_SIZE = (480, 480)
DECIMALS = 3

Span = tuple[int, int]
Use = Literal["whole", "part", "none"]


class WordView(BaseModel):
    """A word with the shares of its attention, or what lies between words. Their texts join to give the caption."""

    text: str
    quotes: list[int] = Field(default=[], description="The aspects whose words it repeats, by position")
    frames: list[float] = []
    parts: list[float] = Field(default=[], description="Over a frame's parts, and then the whole frame")
    aspects: list[float] = []


class GoalView(BaseModel):
    text: str
    frames: list[float]


class CandidateView(BaseModel):
    words: list[WordView]
    uses: list[Use] = Field(description="How much of each aspect the caption states")
    goals: list[GoalView] = Field(description="The phrases that a hierarchical model planned")


class AspectView(BaseModel):
    text: str
    is_read: bool = Field(description="False if the model has not learned it, or it is past the model's limit")
    filters: list[tuple[float, bool]] = Field(description="Each layer's score before writing, and whether it kept it")


class ExplanationView(BaseModel):
    frames: list[str] = Field(description="As data URIs")
    part_maps: list[list[list[list[int]]]] = Field(description="By frame, part, row and column, from 0 to 100")
    aspects: list[AspectView]
    candidates: list[CandidateView]

    @classmethod
    def of(cls, request: CaptionRequest, result: CaptionResult, explanation: Explanation) -> Self:
        goals = explanation.goals_by_candidate or [[] for _ in result.captions]
        return cls(
            frames=list(map(thumbnail_uri, explanation.pictures)),
            part_maps=list(map(_as_percentages, explanation.part_maps)),
            aspects=[_aspect_view(str(aspect), explanation) for aspect in request.aspects],
            candidates=[
                _candidate_view(text, its_goals, request.aspects, explanation.aspects)
                for text, its_goals in zip(result.captions, goals, strict=True)
            ],
        )


def thumbnail_uri(picture: Picture) -> str:
    image = Image.fromarray(picture)
    image.thumbnail(THUMBNAIL_SIZE)
    return jpeg_uri(image)


def _aspect_view(text: str, explanation: Explanation) -> AspectView:
    filters = []
    if text in explanation.aspects:
        filters = [layer[explanation.aspects.index(text)] for layer in explanation.filters]
    return AspectView(text=text, is_read=text not in explanation.unused_aspects, filters=filters)


def _candidate_view(text: str, goals: list[Goal], aspects: Sequence[Aspect], attended: list[str]) -> CandidateView:
    """An aspect's use is read from the finished text. A filter's score only predicts it, before a word is written."""
    words = [word for goal in goals for word in goal.words]
    words = words or [Word(token, None, None, None) for token in tokenize(text, language_of(text))]
    mentions = [_mentions(aspect.value, text) for aspect in aspects]

    pieces = []
    position = 0
    spans = token_spans([word.text.lower() for word in words], text.lower())
    for word, (start, end) in zip(words, spans, strict=True):
        if not is_word(word.text):
            continue
        quotes = [index for index, (_, found) in enumerate(mentions) if _overlaps((start, end), found)]
        shares = dict(zip(attended, _rounded(word.aspects), strict=False))
        view = WordView(
            text=text[start:end],
            quotes=quotes,
            frames=_rounded(word.frames),
            parts=_rounded(word.nodes),
            aspects=[shares.get(str(aspect), 0) for aspect in aspects] if shares else [],
        )
        pieces += [WordView(text=text[position:start]), view]
        position = end
    pieces.append(WordView(text=text[position:]))

    return CandidateView(
        words=[piece for piece in pieces if piece.text],
        uses=[use for use, _ in mentions],
        goals=[GoalView(text=goal.text, frames=_rounded(goal.frames)) for goal in goals if goal.frames is not None],
    )


def _mentions(value: str, text: str) -> tuple[Use, list[Span]]:
    """Return whether a text states an aspect's value whole or only some of its words, and where."""
    value = normalise(value)
    text = to_simplified(text.lower())  # unlike `normalise`, this moves no character
    words = [word for word in tokenize(value, language_of(value)) if len(word) > 1 and is_word(word)]
    terms: dict[Use, list[str]] = {"whole": [value], "part": words}
    for use, wanted in terms.items():
        pattern = compile_terms(term for term in wanted if term not in stop_words())
        if spans := list(map(re.Match.span, pattern.finditer(text))):
            return use, spans
    return "none", []


def _overlaps(span: Span, others: list[Span]) -> bool:
    start, end = span
    return any(start < other_end and other_start < end for other_start, other_end in others)


def _rounded(weights: Weights | None) -> list[float]:
    return [] if weights is None else [round(float(weight), DECIMALS) for weight in weights]


def _as_percentages(part_maps: Weights) -> list[list[list[int]]]:
    """Return each part's map as a percentage of its strongest place."""
    return np.rint(100 * part_maps / part_maps.max((1, 2), keepdims=True)).astype(int).tolist()
