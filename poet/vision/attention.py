"""Attention among a picture's patches. In bf16 on a CPU, two plain products beat torch's fused kernel."""

from functools import cache
from typing import Any

import torch
from torch import Tensor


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
