"""The words of the view and the page, in English and Chinese."""

from poet.card import SYNTHETIC_NOTE
from poet.settings import Language

_PHRASES = {
    "why": ("Why this caption", "文案依据"),
    "synthetic": (SYNTHETIC_NOTE, "此模型用合成视频训练，请勿用于真实商品。"),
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
    "need_media": ("Add a video or a photo first.", "请先添加视频或图片。"),
    "rejected": ("That is more than this server takes.", "文件超出服务器的限制。"),
    "other_language": ("中文", "English"),
}


def phrasebook(language: Language) -> dict[str, str]:
    return {name: pair[language == "zh"] for name, pair in _PHRASES.items()}
