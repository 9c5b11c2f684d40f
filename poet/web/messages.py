"""What the server may say to a page, in English and in Chinese. `static/i18n.js` translates with it."""

import json

from poet.catalog.items import NOTHING_TO_DESCRIBE
from poet.details.caption import Reason
from poet.inference.captioner import NOTHING_LEFT, PRETRAINED_NOTE, SYNTHETIC_NOTE
from poet.inference.notes import DRAFTS_NOTE
from poet.web.service import QUEUE_FULL, TOO_LARGE, TOO_MANY_FILES, TOO_MUCH_TEXT

# {} stands for a number.
MESSAGES = {
    **dict(reason.value for reason in Reason),
    SYNTHETIC_NOTE: "此模型用合成视频训练，请勿用于真实商品。",
    PRETRAINED_NOTE: "这是通用模型的草稿，它没有学过本店的商品，使用前请先修改。",
    DRAFTS_NOTE: "此模型学的是未经人工审核的模型草稿，可能重复其中的错误。",
    # Requests
    NOTHING_LEFT: "经过检查、禁用词和字数上限的筛选，没有剩下可用的文案",
    NOTHING_TO_DESCRIBE: "没有可用的视频、图片或商品属性",
    QUEUE_FULL: "服务器正忙，请稍后再试",
    TOO_LARGE: "一次最多上传 {} MB",
    TOO_MANY_FILES: "一个商品最多 {} 个文件",
    TOO_MUCH_TEXT: "商品属性和禁用词各自最多 {} 个字",
    "at most {} keywords can be required": "必含关键词最多 {} 个",
    "the aspects start like a list or a mapping, but are not one": "商品属性的开头像列表或字典，但格式不完整",
    # Reviews
    "drop one catalogue, and any videos and photos with it": "请一次添加一个商品表，图片和视频可以一起添加",
    "two of the files have the same name": "有两个文件同名",
    "it was not dropped with the catalogue": "没有随商品表一起添加",
    "the process that read this product's media crashed": "读取这个商品的文件时程序崩溃",
    "no such file": "文件不存在",
    "id is empty": "编号为空",
    # Files
    "this model was trained without media": "此模型训练时没有用到视频或图片",
    "one side is more than {} times the other": "图片过于狭长",
    "the file is empty": "文件是空的",
    "not a readable video or photo": "不是可以读取的视频或图片",
    "it has no video track": "文件里没有画面",
    "no frame could be decoded": "无法解码任何画面",
    "image file is truncated": "图片不完整",
    "more than {} pixels": "超过 {} 像素",
    "more than {} hours": "超过 {} 小时",
    "there are more files than frames to read ({})": "文件太多，模型只读取 {} 个画面",
}


def messages_module() -> str:
    """Return the pairs as an ES module. The longest come first, since one message may hold another."""
    pairs = sorted(MESSAGES.items(), key=lambda pair: -len(pair[0]))
    return f"export default {json.dumps(pairs, ensure_ascii=False)};"
