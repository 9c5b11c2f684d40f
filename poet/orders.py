"""What any captioner is asked and answers, whether Poet trained it or it came pretrained."""

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from poet.errors import PoetError
from poet.features.store import Rows
from poet.settings import Guard
from poet.storage import Location, as_location
from poet.text.aspects import Aspect, parse_aspects
from poet.text.rules import Wishes
from poet.vision.frames import Frames
from poet.vision.video import Picture

Media = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]
Clip = list[Picture] | Rows  # frames, or features that are ready
NOTHING_LEFT = "the guard, the banned words and the length limit leave no caption"
ONE, THREE = Wishes(), Wishes(candidates=3)
log = logging.getLogger("poet")


class Order(NamedTuple):
    clip: Clip
    aspects: Sequence[Aspect]
    wishes: Wishes

    @property
    def unread_media(self) -> list[str]:
        """The product's files that gave no frame, each with the reason."""
        return list(map(str, self.clip.unread)) if isinstance(self.clip, Frames) else []


class Answer(NamedTuple):
    captions: list[str]  # the best first, and none if the rules leave nothing
    tokens: list[list[str]]
    clip: Clip  # as the model read it, so that an explanation need not extract again


class OrderTaker(ABC):
    note: str  # what a reader of its captions should know, if anything
    shop_words: Guard  # banned and allowed in every caption

    @abstractmethod
    def answer(self, orders: Sequence[Order]) -> list[Answer]: ...

    @abstractmethod
    def _read(self, places: Sequence[Location]) -> Clip: ...

    @abstractmethod
    def unused(self, aspects: Sequence[Aspect]) -> list[str]: ...

    def read(self, media: Media) -> Clip:
        if not (places := list(map(as_location, [media] if isinstance(media, str | os.PathLike) else media))):
            raise PoetError("there is no media to caption")
        return self._read(places)

    def caption(
        self,
        media: Media,
        aspects: Any = None,
        *,
        banned: Sequence[str] = (),
        max_length: int | None = None,
        guard: bool = True,
        allowed: Sequence[str] = (),
    ) -> str:
        """`media` is a video, a photo or a list of photos; `aspects` is written as in a catalogue."""
        return self.candidates(media, aspects, Wishes(1, banned, max_length, guard, allowed))[0]

    def candidates(self, media: Media, aspects: Any = None, wishes: Wishes = THREE) -> list[str]:
        """The best first."""
        return self.answered(media, aspects, wishes)[1].captions

    def answered(self, media: Media, aspects: Any, wishes: Wishes = ONE) -> tuple[Order, Answer]:
        parsed = parse_aspects(aspects)
        order = Order(self.read(media), parsed, wishes)
        if self.note:
            log.warning(self.note)
        if order.unread_media:
            log.warning("Media that was not read: %s", " | ".join(order.unread_media))
        if unused := self.unused(parsed):
            log.warning("Aspects that the model has not learned, or past its limit: %s", " | ".join(unused))
        if not (answer := self.answer([order])[0]).captions:
            raise PoetError(NOTHING_LEFT)
        return order, answer
