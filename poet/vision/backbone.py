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
from poet.utils.devices import precision_dtype
from poet.utils.files import read_json
from poet.vision.video import Picture

PLAIN_TRANSFORMERS = ("dinov2", "vit", "clip_vision_model", "siglip_vision_model")  # their attention has no bias
CONVNET_STRIDE = 32  # stands for the patch size of a model that states none


class Backbone:
    """A vision transformer (DINOv2, ViT, CLIP, SigLIP) or a convolutional net, from a folder in the hub's layout.

    With `may_pool`, a picture's vector comes from the model's own pooling head, if it has one. With `is_fast`,
    attention goes through `fast_attention`. Raises PoetError if the folder holds no pretrained image model.
    """

    def __init__(self, folder: Path, device: torch.device, may_pool: bool = True, is_fast: bool = True) -> None:
        model, preprocessor = _load_pretrained(folder, is_fast)
        self.device = device
        self.model = getattr(model, "vision_model", model).to(device).eval().requires_grad_(False)

        arguments = inspect.signature(self.model.forward).parameters
        if "pixel_values" not in arguments:
            kind = model.config.model_type
            raise PoetError(f"vision.backbone: {folder} is a {kind} model, which takes no plain pictures")
        self.is_naflex = "spatial_shapes" in arguments  # SigLIP 2's variant that takes patches, not pictures
        self.options = {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in arguments else {}

        self.dtype = precision_dtype(device)
        for layer in self.model.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.to(self.dtype)  # autocast would convert the weights again for every batch

        has_pooling_head = getattr(self.model, "use_head", False)  # as SigLIP does
        if has_pooling_head:
            self.model.head.register_forward_pre_hook(_patches_first)
        self.pools = may_pool and has_pooling_head

        self.patch_size: int = getattr(self.model.config, "patch_size", CONVNET_STRIDE)
        self.mean = 255 * torch.tensor(preprocessor["image_mean"], device=device)[:, None, None]
        self.std = 255 * torch.tensor(preprocessor["image_std"], device=device)[:, None, None]

    @torch.no_grad()
    def __call__(self, pictures: Sequence[Picture]) -> tuple[Tensor, Tensor]:
        """Return the vectors [N, D] and the patches [N, rows, columns, D] of pictures that have one shape."""
        pixels = torch.from_numpy(np.stack(pictures)).to(self.device).permute(0, 3, 1, 2)
        pixels = (pixels - self.mean) / self.std
        inputs = _naflex_inputs(pixels, self.patch_size) if self.is_naflex else {"pixel_values": pixels}
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
            output = self.model(**inputs, **self.options)

        hidden = output.last_hidden_state.float()
        if self.dtype == torch.float16 and not all(x.isfinite().all() for x in output.values()):
            self.dtype = torch.float32  # this backbone outgrows float16
            self.model.float()
            return self(pictures)
        if hidden.dim() == 4:  # a convolutional net's [N, D, rows, columns]
            return hidden.mean((2, 3)), hidden.permute(0, 2, 3, 1)

        rows = pixels.size(2) // self.patch_size
        columns = pixels.size(3) // self.patch_size
        patches = hidden[:, -rows * columns :].unflatten(1, (rows, columns))
        if self.pools:
            return output.pooler_output.float(), patches
        has_class_token = hidden.size(1) > rows * columns
        vectors = hidden[:, 0] if has_class_token else hidden.mean(1)
        return vectors, patches


@cache
def fast_attention() -> str:
    """Register an attention function for patches, and return the name to pass as `attn_implementation`.

    In bf16 on a CPU, two plain products beat torch's fused kernel. Every other case is left to that kernel.
    """
    from transformers import AttentionInterface, AttentionMaskInterface

    fused = AttentionInterface()["sdpa"]

    # Some models pass the arguments by name, so the names are transformers' own.
    def attend(
        layer: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
    ) -> Any:
        is_causal = options.get("is_causal") or getattr(layer, "is_causal", True)
        has_extras = attention_mask is not None or options.get("position_bias") is not None or key.shape != query.shape
        if is_causal or has_extras or not query.is_cpu or query.dtype != torch.bfloat16:
            return fused(layer, query, key, value, attention_mask, **options)
        scaled = query * (options.get("scaling") or query.size(-1) ** -0.5)
        # A picture at a time, so that its scores stay in the cache.
        outputs = [(q @ k.mT).softmax(-1) @ v for q, k, v in zip(scaled, key, value, strict=True)]
        return torch.stack([output.transpose(0, 1) for output in outputs]), None

    AttentionInterface.register("patches", attend)
    AttentionMaskInterface.register("patches", AttentionMaskInterface()["sdpa"])
    return "patches"


def _load_pretrained(folder: Path, is_fast: bool) -> tuple[Any, dict[str, Any]]:
    """Return the folder's model without its text tower, and its preprocessor's settings."""
    from transformers import AutoConfig, AutoModel, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    try:
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        config = getattr(config, "vision_config", config)  # a text tower would be most of the weights
        config._attn_implementation = fast_attention() if is_fast and config.model_type in PLAIN_TRANSFORMERS else None
        model, loading_info = AutoModel.from_pretrained(
            folder, config=config, dtype=torch.float32, use_safetensors=True, output_loading_info=True
        )
        preprocessor = read_json(folder / "preprocessor_config.json")
    except (OSError, ValueError) as error:
        raise PoetError(f"vision.backbone: {folder} is not a pretrained image model: {error}") from None
    untrained = [key for key in loading_info["missing_keys"] if not key.startswith("pooler.")]
    if untrained:
        raise PoetError(f"vision.backbone: {folder} has no weights for {untrained[0]}")
    return model, preprocessor


def _patches_first(_head: torch.nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """Lay the same values out as the head's attention reads them. Otherwise torch copies a weight for each patch."""
    return inputs[0].transpose(0, 1).contiguous().transpose(0, 1)


def _naflex_inputs(pixels: Tensor, patch: int) -> dict[str, Tensor | None]:
    """Cut pictures [N, 3, height, width] into a NaFlex model's inputs. They have one shape, so nothing is padded."""
    grid = pixels.unfold(2, patch, patch).unfold(3, patch, patch)  # [N, 3, rows, columns, patch, patch]
    return {
        "pixel_values": grid.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2),
        "pixel_attention_mask": None,
        "spatial_shapes": torch.tensor([grid.shape[2:4]] * len(pixels)),
    }
