"""A frozen, pretrained image model that turns a picture into one vector and a grid of patch vectors."""

import inspect
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poet.errors import PoetError
from poet.utils.devices import autocast, has_bf16
from poet.utils.files import read_json
from poet.vision.video import Picture

# Attention among a picture's patches. In bf16 on a CPU, two plain products beat torch's fused kernel.


@cache
def fast_attention() -> str:
    """The name to give `from_pretrained` as `attn_implementation`."""
    from transformers import AttentionInterface, AttentionMaskInterface

    fused = AttentionInterface()["sdpa"]

    def attend(
        layer: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> Any:
        """Some models pass the arguments by name, so the names are transformers' own."""
        is_causal = options.get("is_causal") or getattr(layer, "is_causal", True)
        has_extras = attention_mask is not None or options.get("position_bias") is not None or key.shape != query.shape
        if is_causal or has_extras or not query.is_cpu or query.dtype != torch.bfloat16:
            return fused(layer, query, key, value, attention_mask, **options)
        scaled = query * (options.get("scaling") or query.size(-1) ** -0.5)
        # A picture at a time, so that its scores stay in the cache.
        read = [(q @ k.mT).softmax(-1) @ v for q, k, v in zip(scaled, key, value, strict=True)]
        return torch.stack([own.transpose(0, 1) for own in read]), None

    AttentionInterface.register("patches", attend)
    AttentionMaskInterface.register("patches", AttentionMaskInterface()["sdpa"])
    return "patches"


PLAIN_TRANSFORMERS = ("dinov2", "vit", "clip_vision_model", "siglip_vision_model")  # their attention has no bias


def _patches_first(_head: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """The same values, laid out as the head's attention reads them. Otherwise torch copies a weight for each patch."""
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)


def _as_patches(pixels: Tensor, patch: int) -> dict[str, Tensor | None]:
    """A NaFlex model's inputs for pictures [N, 3, height, width]. They have one shape, so nothing is padded."""
    grid = pixels.unfold(2, patch, patch).unfold(3, patch, patch)  # [N, 3, rows, columns, patch, patch]
    return {
        "pixel_values": grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2),
        "pixel_attention_mask": None,
        "spatial_shapes": torch.tensor([grid.shape[2:4]] * len(pixels)),
    }


class Backbone:
    """Vision transformers (DINOv2, ViT, CLIP, SigLIP) and convolutional nets, in the hub's layout."""

    def __init__(self, folder: Path, device: torch.device, may_pool: bool = True, is_fast: bool = True) -> None:
        from transformers import AutoConfig, AutoModel, logging

        logging.disable_progress_bar()
        logging.set_verbosity_error()
        try:
            config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
            config = getattr(config, "vision_config", config)  # a text tower would be most of the weights
            config._attn_implementation = (
                fast_attention() if is_fast and config.model_type in PLAIN_TRANSFORMERS else None
            )
            model, report = AutoModel.from_pretrained(
                folder, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
            preprocessor = read_json(folder / "preprocessor_config.json")
        except (OSError, ValueError) as error:
            raise PoetError(f"vision.backbone: {folder} is not a pretrained image model: {error}") from None
        if untrained := [key for key in report["missing_keys"] if not key.startswith("pooler.")]:
            raise PoetError(f"vision.backbone: {folder} has no weights for {untrained[0]}")
        self.model = getattr(model, "vision_model", model).to(device).eval().requires_grad_(False)
        arguments = inspect.signature(self.model.forward).parameters
        if "pixel_values" not in arguments:
            raise PoetError(f"vision.backbone: {folder} is a {config.model_type} model, which takes no plain pictures")
        if has_bf16(device):  # autocast would convert them again for every batch
            for layer in self.model.modules():
                if isinstance(layer, torch.nn.Linear):
                    layer.bfloat16()
        has_head = getattr(self.model, "use_head", False)  # SigLIP's, which pools the patches
        if has_head:
            self.model.head.register_forward_pre_hook(_patches_first)
        self.device, self.pools = device, may_pool and has_head
        self.patch: int = getattr(self.model.config, "patch_size", 32)
        self.mean, self.std = (
            255 * torch.tensor(preprocessor[key], device=device)[:, None, None] for key in ("image_mean", "image_std")
        )
        self.takes_patches = "spatial_shapes" in arguments  # as SigLIP 2's NaFlex models do
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in arguments else {}

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Picture]) -> tuple[Tensor, Tensor]:
        """For pictures of one shape: whole-picture vectors [N, D] and patches [N, rows, columns, D]."""
        pixels = (torch.from_numpy(np.stack(pictures)).to(self.device).permute(0, 3, 1, 2) - self.mean) / self.std
        inputs = _as_patches(pixels, self.patch) if self.takes_patches else {"pixel_values": pixels}
        with autocast(self.device):
            output = self.model(**inputs, **self.options)
        hidden = output.last_hidden_state.float()
        if hidden.dim() == 4:
            return hidden.mean((2, 3)), hidden.permute(0, 2, 3, 1)
        rows, columns = pixels.size(2) // self.patch, pixels.size(3) // self.patch
        has_class_token = hidden.size(1) > rows * columns
        patches = hidden[:, -rows * columns :].unflatten(1, (rows, columns))
        if self.pools:
            return output.pooler_output.float(), patches
        return hidden[:, 0] if has_class_token else hidden.mean(1), patches
