"""A caption as its user gets it: the text, how sure Poet is of it, and what a reviewer should look at."""

from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Self

from poet.settings import Language


class Reason(Enum):
    """Why a caption is doubted, in English and in Chinese. The gravest reason comes first."""

    NO_MEDIA = ("no photo or video; written from the aspects alone", "没有图片或视频，仅根据属性撰写")
    UNFAMILIAR = ("no product like this in training", "训练数据里没有类似的商品")
    CONFLICT = ("the photo contradicts the aspects", "图片与属性不符")
    TOO_LITTLE = ("too little could be said with confidence", "能确定的内容太少")
    CONTRADICTED = ("the photo seems to show something else", "图片里看起来不是这样")
    NOT_CLEAR = ("not clear in the photo", "图片里看不清")
    BORROWED = ("it may state features of similar products", "可能带有相似商品的特点")
    UNCHECKED = ("not checked against the photo", "没有对照图片核实")
    KEYWORD_BANNED = ("required, but banned or unlawful", "要求写入，但属于禁用词")
    KEYWORD_UNSUPPORTED = ("required, but the guard does not allow it", "要求写入，但没有通过检查")
    KEYWORD_TOO_LONG = ("required, but over the length limit", "要求写入，但超出字数上限")

    def in_language(self, language: Language) -> str:
        english, chinese = self.value
        return chinese if language == "zh" else english


class Doubt(NamedTuple):
    """Words of a caption that may be wrong."""

    text: str  # exactly as the caption has them; or the whole caption; or a required keyword that it lacks
    reason: str  # in the caption's language


@dataclass(frozen=True)
class Caption:
    """One description of a product."""

    text: str
    confidence: float  # from 0 to 1: the estimated chance that the media contradicts none of its details
    doubts: tuple[Doubt, ...] = ()

    @property
    def needs_review(self) -> bool:
        """Whether a person should compare the caption with the product before it is published."""
        return bool(self.doubts)

    def to_json(self) -> dict[str, Any]:
        return {
            "caption": self.text,
            "confidence": self.confidence,
            "needs_review": self.needs_review,
            "doubts": [doubt._asdict() for doubt in self.doubts],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["caption"], stored["confidence"], tuple(Doubt(**doubt) for doubt in stored["doubts"]))

    @classmethod
    def doubted_whole(cls, text: str, reason: Reason, language: Language) -> Self:
        """Return a caption of which nothing can be vouched for."""
        return cls(text, 0.0, (Doubt(text, reason.in_language(language)),))
