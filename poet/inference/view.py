"""Renders a caption or its explanation as HTML that needs no script and no other file, in English or Chinese."""

import numpy as np
from PIL import Image, ImageColor

from poet.details.caption import Caption
from poet.inference.captioner import PRETRAINED_NOTE, SYNTHETIC_NOTE
from poet.inference.doubts import list_doubts, mark_doubts
from poet.inference.explanation import Explanation, Weights
from poet.inference.notes import DRAFTS_NOTE
from poet.settings import Language
from poet.utils.markup import jpeg_uri, render
from poet.vision.video import Picture

PART_COLOURS = ("#e6194b", "#3cb44b", "#e6b800", "#4363d8", "#f58231", "#911eb4", "#00b8d4", "#f032e6")
TINT_OPACITY = 0.75
THUMBNAIL_SIZE = (640, 320)

# The words of this view and of the page that `poet serve` shows.
_PHRASES = {
    "why": ("Why this caption", "文案依据"),
    "synthetic": (SYNTHETIC_NOTE, "此模型用合成视频训练，请勿用于真实商品。"),
    "pretrained": (PRETRAINED_NOTE, "这是通用模型的草稿，它没有学过本店的商品，使用前请先修改。"),
    "drafts": (DRAFTS_NOTE, "此模型学的是未经人工审核的模型草稿，可能重复其中的错误。"),
    "confidence": ("Confidence", "置信度"),
    "needs_review": ("Needs review", "需要人工核对"),
    "frames": ("Frames", "画面"),
    "frames_and_parts": ("Frames, and the parts found in them", "画面与识别出的部位"),
    "frame": ("Frame", "帧"),
    "part": ("Part", "部位"),
    "whole": ("Whole", "整帧"),
    "aspects": ("Aspects", "商品属性"),
    "layer": ("Layer", "层"),
    "kept": ("kept", "保留"),
    "filtered": ("filtered", "滤除"),
    "filter_note": ("A score is how much the aspect matters for this video.", "分数表示该属性对这段视频的重要性。"),
    "unused": ("Not learned by the model, or past its limit", "模型未学过或超出数量上限"),
    "unread": ("Not read", "未读取的文件"),
    "goals": ("Goals, and the frames that the manager attended to", "目标分段，及管理者关注的画面"),
    "words": ("What each word attended to", "每个词关注的内容"),
    "no_attention": ("This model has no attention to show.", "此模型没有可展示的注意力。"),
    "heading": ("Write a product description", "生成商品文案"),
    "drop": ("Drop a video or photos here", "把视频或图片拖到这里"),
    "aspects_hint": ("One on each line, as colour:red", "每行一个，如 颜色:红色"),
    "candidates": ("Candidates", "候选数量"),
    "banned": ("Banned words, joined by commas", "禁用词，用逗号分隔"),
    "max_length": ("Most characters", "字数上限"),
    "write": ("Write", "生成"),
    "need_media": ("Add a video, a photo or aspects first.", "请先添加视频、图片或商品属性。"),
    "rejected": ("That is more than this server takes.", "文件超出服务器的限制。"),
    "other_language": ("中文", "English"),
}


def render_caption(caption: Caption, language: Language) -> str:
    """Return a fragment that marks the caption's doubted words, and gives its confidence and the reasons below it."""
    return render(
        "poet.inference",
        "caption.html",
        caption=caption,
        runs=mark_doubts(caption),
        doubts=list_doubts(caption, language),
        text=translations(language),
    )


def render_view(explanation: Explanation, caption: Caption, language: Language, whole_page: bool) -> str:
    """Return the HTML as a whole page, or as a fragment for a page that shows the caption's doubts itself."""
    tinted = map(_tint_by_part, explanation.pictures, explanation.part_maps)
    return render(
        "poet.inference",
        "view.html",
        explanation=explanation,
        checked_caption=render_caption(caption, language),
        text=translations(language),
        note=translate_note(explanation.note, language),
        language=language,
        whole_page=whole_page,
        colours=PART_COLOURS,
        frames=list(map(_thumbnail_uri, explanation.pictures)),
        parts=list(map(_thumbnail_uri, tinted)),
    )


def translations(language: Language) -> dict[str, str]:
    """Return every phrase in one language, by name."""
    return {name: chinese if language == "zh" else english for name, (english, chinese) in _PHRASES.items()}


def translate_note(note: str, language: Language) -> str:
    """Return a captioner's note in this language, if there is a translation."""
    to_chinese = dict(_PHRASES.values())
    return to_chinese.get(note, note) if language == "zh" else note


def _tint_by_part(picture: Picture, part_maps: Weights) -> Picture:
    """Return the picture in grey, with each place in the colour of the part that weighs it most."""
    height, width, _ = picture.shape
    normalised = [Image.fromarray(weights / weights.max()) for weights in part_maps]
    strength = np.array([image.resize((width, height), Image.Resampling.BILINEAR) for image in normalised])
    colours = np.array([ImageColor.getrgb(PART_COLOURS[part % len(PART_COLOURS)]) for part in range(len(part_maps))])
    opacity = TINT_OPACITY * strength.max(0)[..., None]
    grey = picture.mean(-1, keepdims=True)
    return (grey * (1 - opacity) + colours[strength.argmax(0)] * opacity).astype(np.uint8)


def _thumbnail_uri(picture: Picture) -> str:
    image = Image.fromarray(picture)
    image.thumbnail(THUMBNAIL_SIZE)
    return jpeg_uri(image)
