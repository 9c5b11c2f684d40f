"""A vision-language model in the hub's layout: pictures and a request in, text out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from poet.errors import PoetError
from poet.hardware import has_bf16
from poet.vision.attention import fast_attention
from poet.vision.video import Picture

MAX_NEW_TOKENS = 128


class Request(NamedTuple):
    pictures: Sequence[Picture]
    text: str


class VisionLanguageModel:
    def __init__(self, folder: Path, device: torch.device, dtype: torch.dtype | None = None) -> None:
        from transformers import AutoModelForImageTextToText, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        dtype = dtype or (torch.bfloat16 if has_bf16(device) else torch.float32)
        try:
            network: Any = AutoModelForImageTextToText.from_pretrained(
                folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, attn_implementation=fast_attention()
            )
            self.processor = _processor(folder, network.config.model_type)
        except ImportError:
            raise PoetError("this model needs an extra; in a clone of Poet, run: pip install '.[pretrained]'") from None
        except (OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise PoetError(f"{folder} is not a vision-language model: {reason}") from None
        self.network = network.to(device).eval()

    def prompt(self, request: Request) -> str:
        text = request.text
        for token in self.processor.tokenizer.get_added_vocab():  # an aspect may well say <image>
            text = text.replace(token, " ")
        content = [*[{"type": "image"}] * len(request.pictures), {"type": "text", "text": text}]
        return self.processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)

    def inputs(self, requests: Sequence[Request]) -> Any:
        pictures = [list(request.pictures) for request in requests]
        encoded = self.processor(
            text=list(map(self.prompt, requests)),
            images=pictures,
            input_data_format="channels_last",
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
        return encoded.to(self.network.device, self.network.dtype)

    def write(self, requests: Sequence[Request], **decoding: Any) -> list[str]:
        """Greedy, unless `decoding` says otherwise."""
        inputs = self.inputs(requests)
        written = self.network.generate(**inputs, **{"max_new_tokens": MAX_NEW_TOKENS, "do_sample": False} | decoding)
        texts = self.processor.batch_decode(written[:, inputs.input_ids.size(1) :], skip_special_tokens=True)
        return [" ".join(text.split()) for text in texts]

    def draw(self, request: Request, count: int) -> list[str]:
        """Other wordings, the same each time."""
        if not count:
            return []
        with torch.random.fork_rng():
            torch.manual_seed(0)
            return self.write([request], do_sample=True, temperature=0.7, num_return_sequences=count)


def _processor(folder: Path, model_type: str) -> Any:
    from transformers import AutoProcessor, Idefics3Processor

    if model_type not in ("smolvlm", "idefics3"):
        return AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    # SmolVLM's own processor is this one plus a video reader that needs torchvision.
    processor: Any = Idefics3Processor.from_pretrained(folder)
    processor.image_processor.do_image_splitting = False  # or it enlarges each picture to as many as 17 tiles
    processor.image_processor.size = processor.image_processor.max_image_size
    return processor
