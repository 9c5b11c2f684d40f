"""Tiny, untrained models in the hub's layout, for the checks and tests that have no network."""

from collections.abc import Iterable
from pathlib import Path
from string import ascii_letters
from typing import Any

from poet.utils.files import write_json

QWEN_TOKENS = ["<|endoftext|>", "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
QWEN_TEMPLATE = (
    "{% for part in messages[0].content %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part.type == 'image' else part.text }}"
    "{% endfor %}"
)


def untrained_llama(folder: Path, texts: Iterable[str]) -> Path:
    """Write a language model, whose byte-level tokenizer knows the texts' words, and spells out any other."""
    from transformers import GPT2Tokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = GPT2Tokenizer().train_new_from_iterator([[f" {text}" for text in texts]], vocab_size=400)
    tokenizer.save_pretrained(folder)
    sizes: dict[str, Any] = {
        "hidden_size": 48,
        "intermediate_size": 96,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    LlamaForCausalLM(LlamaConfig(vocab_size=len(tokenizer), initializer_range=0.2, **sizes)).save_pretrained(folder)
    return folder


def untrained_qwen(kind: str, folder: Path) -> Path:
    """Write a Qwen-VL model of this `model_type`, with the files that the hub's have."""
    from transformers import AutoConfig, AutoModelForImageTextToText, Qwen2Tokenizer

    vocabulary = {token: index for index, token in enumerate([*QWEN_TOKENS, *ascii_letters])}
    Qwen2Tokenizer(vocabulary, [], extra_special_tokens=QWEN_TOKENS[1:]).save_pretrained(folder)
    (folder / "chat_template.jinja").write_text(QWEN_TEMPLATE)
    sizes = {"patch_size": 14, "min_pixels": 28**2, "max_pixels": 112**2}
    write_json(folder / "preprocessor_config.json", {"image_processor_type": "Qwen2VLImageProcessor", **sizes})
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 3, 3]}
    text: dict[str, Any] = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "vocab_size": len(vocabulary),
    }
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16, "rope_parameters": rope}
    text |= {"bos_token_id": None, "eos_token_id": None, "initializer_range": 0.3}
    vision: dict[str, Any] = {
        "depth": 1,
        "num_heads": 2,
        "patch_size": 14,
        "embed_dim": 32,
        "hidden_size": 32,
        "out_hidden_size": 32,
    }
    vision |= {"intermediate_size": 32, "deepstack_visual_indexes": [0], "initializer_range": 0.3}
    ids = {"vision_start_token_id": 1, "vision_end_token_id": 2, "image_token_id": 3, "video_token_id": 4}
    config = AutoConfig.for_model(kind, text_config=text, vision_config=vision, **ids)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder
