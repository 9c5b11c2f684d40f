"""One product's captions as JSON: the reply of the HTTP API, and the output of `poet caption --json`."""

from typing import Self

from pydantic import BaseModel, Field

from poet.inference.captioner import CaptionRequest, CaptionResult


class DoubtedPhrase(BaseModel):
    text: str = Field(description="Exactly as the caption has it; or the whole caption; or a keyword that it lacks")
    reason: str = Field(description="In the caption's language")


class CheckedCaption(BaseModel):
    caption: str
    confidence: float = Field(ge=0, le=1, description="The estimated chance that the media contradicts no detail")
    needs_review: bool = Field(description="Whether a person should compare the caption with the product")
    doubts: list[DoubtedPhrase] = Field(description="What that person should look at")


class Captions(CheckedCaption):
    """The best caption, and all the candidates."""

    candidates: list[str] = Field(description="All, the best first; fewer than asked if the model has no more")
    captions: list[CheckedCaption] = Field(description="The same candidates, each with its confidence and doubts")
    unused_aspects: list[str] = Field(description="Those that the model has not learned, or past its limit")
    unread_media: list[str] = Field(description="The files that gave no frame, each with the reason")
    note: str = Field(description="Says so if the model was trained on synthetic data, or has not learned this shop")

    @classmethod
    def of(cls, request: CaptionRequest, result: CaptionResult, unused_aspects: list[str], note: str) -> Self:
        return cls(
            **result.checked[0].to_json(),
            candidates=result.captions,
            captions=[CheckedCaption(**caption.to_json()) for caption in result.checked],
            unused_aspects=unused_aspects,
            unread_media=request.unread_media,
            note=note,
        )
