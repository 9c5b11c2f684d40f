"""A vision-language model in the hub's layout: it takes pictures and text, and writes text."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from poet.errors import PoetError
from poet.utils.devices import precision_dtype, widen_on_overflow
from poet.vision.backbone import fast_attention
from poet.vision.video import Picture

MAX_NEW_TOKENS = 128
SAMPLING_TEMPERATURE = 0.7


class Prompt(NamedTuple):
    pictures: Sequence[Picture]
    text: str


class VisionLanguageModel:
    """A model in the hub's layout that takes pictures and text, and writes text."""

    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> None:
        from transformers import AutoModelForImageTextToText, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        dtype = dtype or precision_dtype(device)
        try:
            network: Any = AutoModelForImageTextToText.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, attn_implementation=fast_attention()
            )
            self.processor = _load_processor(folder, network.config)
        except ImportError:
            raise PoetError("this model needs an extra; in a clone of Poet, run: pip install '.[pretrained]'") from None
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise PoetError(f"{folder} is not a vision-language model: {reason}") from None
        if not getattr(self.processor, "chat_template", None):
            raise PoetError(f"{folder} has no chat template, so it takes no request; use an instruction-tuned model")
        self.network = widen_on_overflow(network.to(device).eval())

    def generate(self, prompts: Sequence[Prompt], **decoding: Any) -> list[str]:
        """Return the model's replies. They are greedy, unless `decoding` has other arguments for transformers."""
        inputs = self.inputs(prompts)
        decoding = {"max_new_tokens": MAX_NEW_TOKENS, "do_sample": False} | decoding
        ids = self.network.generate(**inputs, **decoding)
        texts = self.processor.batch_decode(ids[:, inputs.input_ids.size(1) :], skip_special_tokens=True)
        return [text.strip() for text in texts]

    def sample(self, prompt: Prompt, count: int) -> list[str]:
        """Return this many sampled replies, the same ones each time."""
        if not count:
            return []
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.generate([prompt], do_sample=True, temperature=SAMPLING_TEMPERATURE, num_return_sequences=count)

    def encode(self, text: str) -> list[int]:
        return self.processor.tokenizer.encode(text, add_special_tokens=False)

    def training_inputs(self, prompts: Sequence[Prompt], replies: Sequence[str]) -> tuple[Any, list[int]]:
        """Return the prompts with their replies as one batch, and how many of each row's last tokens are the reply."""
        endings = [f" {self._as_text(reply)}{self.processor.tokenizer.eos_token}" for reply in replies]
        return self.inputs(prompts, endings), [len(self.encode(ending)) for ending in endings]

    def save(self, folder: Path) -> None:
        self.network.half().save_pretrained(folder)
        self.processor.save_pretrained(folder)

    def inputs(self, prompts: Sequence[Prompt], endings: Sequence[str] | None = None) -> Any:
        """Return the prompts, each with any ending, as one padded batch on the model's device."""
        texts = list(map(self.chat_text, prompts))
        if endings:
            texts = [text + ending for text, ending in zip(texts, endings, strict=True)]
        pictures = [list(prompt.pictures) for prompt in prompts]
        encoded = self.processor(
            text=texts,
            images=pictures if any(pictures) else None,
            input_data_format="channels_last",
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        return encoded.to(self.network.device, self.network.dtype)

    def chat_text(self, prompt: Prompt) -> str:
        """Return a prompt in the model's chat template."""
        text = self._as_text(prompt.text)
        pictures = [{"type": "image"} for _ in prompt.pictures]
        turn = {"role": "user", "content": [*pictures, {"type": "text", "text": text}]}
        # A model that reasons first would spend all its tokens on that.
        return self.processor.apply_chat_template([turn], add_generation_prompt=True, enable_thinking=False)

    def _as_text(self, text: str) -> str:
        for token in self.processor.tokenizer.get_added_vocab():  # an aspect may well say <image>
            text = text.replace(token, " ")
        return text


def _load_processor(folder: Path, config: Any) -> Any:
    from transformers import PROCESSOR_MAPPING, AutoProcessor, Idefics3Processor

    if config.model_type.startswith("qwen"):
        return _without_video(PROCESSOR_MAPPING[type(config)]).from_pretrained(folder, trust_remote_code=False)
    if config.model_type not in ("smolvlm", "idefics3"):
        return AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    # SmolVLM's own processor is this one plus a video reader that needs torchvision.
    processor: Any = Idefics3Processor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False  # or it enlarges each picture to as many as 17 tiles
    processor.image_processor.size = processor.image_processor.max_image_size
    return processor


def _without_video(processor_class: Any) -> Any:
    """Return the class without its video processor, which needs torchvision. Frames are passed as pictures."""
    attributes = [name for name in processor_class.get_attributes() if name != "video_processor"]
    return type(processor_class.__name__, (processor_class,), {"get_attributes": classmethod(lambda _: attributes)})
