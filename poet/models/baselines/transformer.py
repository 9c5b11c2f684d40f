"""The Unified Transformer (after Ma et al., AAAI 2019), with aspects in place of live comments.

Frames attend to frames; aspects to aspects, then to the video; words to earlier words, the video, then the
aspects. Neither frames nor aspects carry a position.
"""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from poet.errors import PoetError
from poet.models.interface import Batch, CaptionModel, Sizes, State
from poet.models.kernels.linear import Linear
from poet.models.layers import Attention, Dropout, FramesAndAspects, Masked, Source, WordEmbedding, word_head

MAX_WAVELENGTH = 10_000  # of the sinusoidal position encoding


class Block(nn.Module):
    """Self-attention, attention to each other source in turn, and a feed-forward layer; each normalised first."""

    def __init__(self, sizes: Sizes, heads: int, sources: int) -> None:
        super().__init__()
        width = sizes.width
        self.own = Attention(width, heads)
        self.others = nn.ModuleList(Attention(width, heads) for _ in range(sources))
        self.feed = nn.Sequential(nn.LayerNorm(width), Linear(width, 4 * width), nn.ReLU(), Linear(4 * width, width))
        self.dropout = Dropout(sizes.dropout)

    def project(self, *encoded: Masked) -> list[Source]:
        """Return the keys and values of each other source, which stay the same for a whole pass."""
        pairs = zip(self._cross_attentions(), encoded, strict=True)
        return [Source(attention.key_value(x), mask) for attention, (x, mask) in pairs]

    def forward(self, x: Tensor, mask: Tensor | None, sources: Sequence[Source]) -> Tensor:
        """Transform a whole sequence [B, T, D]. Without a mask it is a caption, and sees only what came before."""
        normed = self.own.norm(x)
        attended = self.own(normed, Source(self.own.key_value(normed), mask), causal=mask is None)
        return self._after_self_attention(x, attended, sources)

    def step(self, x: Tensor, cache: Tensor, sources: Sequence[Source]) -> tuple[Tensor, Tensor]:
        """Transform one more word [B, K, D]. Also returns the cache of keys and values [B, K, T, 2D], extended."""
        normed = self.own.norm(x)
        new = self.own.key_value(normed)[:, :, None]
        cache = torch.cat([cache.to(new.dtype), new], 2)
        attended = self.own(normed.flatten(0, 1)[:, None], Source(cache.flatten(0, 1), None))
        return self._after_self_attention(x, attended.view_as(x), sources), cache

    def _after_self_attention(self, x: Tensor, attended: Tensor, sources: Sequence[Source]) -> Tensor:
        x = x + self.dropout(attended)
        for attention, source in zip(self._cross_attentions(), sources, strict=True):
            x = x + self.dropout(attention(attention.norm(x), source))
        return x + self.dropout(self.feed(x))

    def _cross_attentions(self) -> list[Attention]:
        return [module for module in self.others if isinstance(module, Attention)]  # ModuleList loses the type


Memory = list[tuple[Block, list[Source]]]  # each block, with the other sources as it reads them


def _bind_sources(blocks: nn.ModuleList, *encoded: Masked) -> Memory:
    return [(block, block.project(*encoded)) for block in blocks if isinstance(block, Block)]


def _run_blocks(blocks: Memory, x: Tensor, mask: Tensor | None) -> Tensor:
    for block, sources in blocks:
        x = block(x, mask, sources)
    return F.layer_norm(x, x.shape[-1:])


def _add_positions(x: Tensor, start: int, count: int) -> Tensor:
    rates = MAX_WAVELENGTH ** -torch.linspace(0, 1, x.size(-1) // 2, device=x.device)
    angles = torch.arange(start, start + count, device=x.device)[:, None] * rates
    return x + torch.cat([angles.sin(), angles.cos()], -1)


class UnifiedTransformer(CaptionModel, static=True):
    """Two encoders and a decoder. The state is each decoder block's cache of keys and values."""

    def __init__(self, sizes: Sizes, *, layers: PositiveInt = 2, heads: PositiveInt = 8) -> None:
        super().__init__(sizes)
        if sizes.width % (2 * heads):
            raise PoetError(f"model.width must be a multiple of twice the Transformer's {heads} heads")
        self.inputs = FramesAndAspects(sizes)
        self.no_aspect = nn.Parameter(torch.randn(1, 1, sizes.width))  # so that there is always one to attend to
        self.video = nn.ModuleList(Block(sizes, heads, sources=0) for _ in range(layers))
        self.aspects = nn.ModuleList(Block(sizes, heads, sources=1) for _ in range(layers))
        self.decoder = nn.ModuleList(Block(sizes, heads, sources=2) for _ in range(layers))
        self.word = WordEmbedding(sizes)
        self.out = word_head(sizes)

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        (frames, frame_mask), (aspects, present) = self.inputs(batch)
        video = (_run_blocks(_bind_sources(self.video), frames.float(), frame_mask), frame_mask)
        aspects = torch.cat([self.no_aspect.expand(len(aspects), -1, -1), aspects], 1)
        present = F.pad(present, (1, 0), value=True)
        text = (_run_blocks(_bind_sources(self.aspects, video), aspects, present), present)
        empty_cache = frames.new_empty(len(frames), 1, 0, 2 * self.sizes.width)
        return _bind_sources(self.decoder, video, text), (empty_cache,) * len(self.decoder)

    def embed(self, words: Tensor) -> Tensor:
        return self.word(words)

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        position = state[0].size(2)
        x = _add_positions(embedded, position, count=1)
        caches = []
        for (block, sources), cache in zip(memory, state, strict=True):
            x, cache = block.step(x, cache, sources)
            caches.append(cache)
        return F.layer_norm(x, x.shape[-1:]), tuple(caches)

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        return _run_blocks(memory, _add_positions(self.embed(words), 0, count=words.size(1)), None)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return self.out(outputs)
