"""The Unified Transformer (after Ma et al., AAAI 2019), with aspects in place of live comments.

Frames attend to frames; aspects to aspects, then to the video; words to earlier words, the video, then the
aspects. Neither frames nor aspects carry a position.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from poet.errors import PoetError
from poet.models.interface import Batch, CaptionModel, Sizes, State
from poet.models.kernels.linear import Linear
from poet.models.layers import Dropout, FramesAndAspects, WordEmbedding, word_head


class Source(NamedTuple):
    keys_values: Tensor  # [B, N, 2D]
    mask: Tensor | None  # [B, N]


def _plain_attention(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, *, is_causal: bool) -> Tensor:
    """For sequences this short, the fused attention's backward pass is several times slower on a CPU."""
    scores = queries * queries.size(-1) ** -0.5 @ keys.mT
    allowed = torch.ones(scores.shape[-2:], dtype=torch.bool).tril_() if is_causal else mask
    return (scores if allowed is None else scores.masked_fill_(~allowed, -torch.inf)).softmax(-1) @ values


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.key_value, self.out = (Linear(width, width), Linear(width, 2 * width), Linear(width, width))

    def forward(self, normed: Tensor, source: Source, causal: bool = False) -> Tensor:
        queries = self.query(normed).unflatten(-1, (self.heads, -1)).transpose(1, 2)
        keys, values = source.keys_values.unflatten(-1, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mask = None if source.mask is None else source.mask[:, None, None]
        attend = _plain_attention if queries.is_cpu and queries.requires_grad else F.scaled_dot_product_attention
        read = attend(queries, keys, values, mask, is_causal=causal)
        return self.out(read.transpose(1, 2).flatten(2))


class Block(nn.Module):
    """Self-attention, attention to each other source in turn, and a feed-forward layer; each normalised first."""

    def __init__(self, sizes: Sizes, heads: int, sources: int) -> None:
        super().__init__()
        width = sizes.width
        self.own = Attention(width, heads)
        self.others = nn.ModuleList(Attention(width, heads) for _ in range(sources))
        self.feed = nn.Sequential(nn.LayerNorm(width), Linear(width, 4 * width), nn.ReLU(), Linear(4 * width, width))
        self.dropout = Dropout(sizes.dropout)

    def project(self, *encoded: tuple[Tensor, Tensor]) -> list[Source]:
        return [Source(other.key_value(x), mask) for other, (x, mask) in zip(self._others(), encoded, strict=True)]

    def forward(self, x: Tensor, mask: Tensor | None, sources: Sequence[Source]) -> Tensor:
        """For a whole sequence [B, T, D]. Without a mask it is a caption, and sees only what came before."""
        normed = self.own.norm(x)
        return self._rest(x, self.own(normed, Source(self.own.key_value(normed), mask), mask is None), sources)

    def extend(self, x: Tensor, past: Tensor, sources: Sequence[Source]) -> tuple[Tensor, Tensor]:
        """For one more word [B, K, D] of K captions, whose keys and values so far are [B, K, T, 2D]."""
        normed = self.own.norm(x)
        new = self.own.key_value(normed)[:, :, None]
        past = torch.cat([past.to(new.dtype), new], 2)
        read = self.own(normed.flatten(0, 1)[:, None], Source(past.flatten(0, 1), None))
        return self._rest(x, read.view_as(x), sources), past

    def _rest(self, x: Tensor, read: Tensor, sources: Sequence[Source]) -> Tensor:
        x = x + self.dropout(read)
        for other, source in zip(self._others(), sources, strict=True):
            x = x + self.dropout(other(other.norm(x), source))
        return x + self.dropout(self.feed(x))

    def _others(self) -> list[Attention]:
        return [other for other in self.others if isinstance(other, Attention)]


Memory = list[tuple[Block, list[Source]]]


def _stack(blocks: nn.ModuleList, *encoded: tuple[Tensor, Tensor]) -> Memory:
    return [(block, block.project(*encoded)) for block in blocks if isinstance(block, Block)]


def _through(stack: Memory, x: Tensor, mask: Tensor | None) -> Tensor:
    for block, sources in stack:
        x = block(x, mask, sources)
    return F.layer_norm(x, x.shape[-1:])


def _positions(start: int, count: int, like: Tensor) -> Tensor:
    rates = 10_000 ** -torch.linspace(0, 1, like.size(-1) // 2, device=like.device)
    angles = torch.arange(start, start + count, device=like.device)[:, None] * rates
    return torch.cat([angles.sin(), angles.cos()], -1)


class UnifiedTransformer(CaptionModel):
    def __init__(self, sizes: Sizes, *, layers: PositiveInt = 2, heads: PositiveInt = 8) -> None:
        super().__init__(sizes)
        if sizes.width % (2 * heads):
            raise PoetError(f"model.width must be a multiple of twice the Transformer's {heads} heads")
        self.inputs = FramesAndAspects(sizes)
        self.no_aspect = nn.Parameter(torch.randn(1, 1, sizes.width))  # so that there is always one to attend to
        self.video, self.aspects, self.decoder = (
            nn.ModuleList(Block(sizes, heads, sources) for _ in range(layers)) for sources in range(3)
        )
        self.word = WordEmbedding(sizes)
        self.out = word_head(sizes)

    def encode(self, batch: Batch) -> tuple[Memory, State]:
        (frames, frame_mask), (aspects, present) = self.inputs(batch)
        video = _through(_stack(self.video), frames.float(), frame_mask), frame_mask
        aspects = torch.cat([self.no_aspect.expand(len(aspects), -1, -1), aspects], 1)
        present = F.pad(present, (1, 0), value=True)
        text = _through(_stack(self.aspects, video), aspects, present), present
        nothing_yet = frames.new_empty(len(frames), 1, 0, 2 * self.sizes.width)
        return _stack(self.decoder, video, text), (nothing_yet,) * len(self.decoder)

    def embed(self, words: Tensor) -> Tensor:
        return self.word(words)

    def step(self, memory: Memory, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        x, pasts = embedded + _positions(state[0].size(2), 1, embedded), []
        for (block, sources), past in zip(memory, state, strict=True):
            x, past = block.extend(x, past, sources)
            pasts.append(past)
        return F.layer_norm(x, x.shape[-1:]), tuple(pasts)

    def unroll(self, memory: Memory, state: State, words: Tensor) -> Tensor:
        embedded = self.embed(words)
        return _through(memory, embedded + _positions(0, words.size(1), embedded), None)

    def predict(self, memory: Memory, outputs: Tensor) -> Tensor:
        return self.out(outputs)
