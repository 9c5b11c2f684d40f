"""The look-up that a model must beat: the description of the training item most alike in video and aspects."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from poet.models.interface import Batch, CaptionModel, Sizes, State
from poet.models.layers import masked_mean
from poet.text.special import EOS, PAD, UNK

IMPOSSIBLE = -1e4


class Nearest(CaptionModel):
    """Likeness is the cosine of the mean frames plus the cosine of the aspects, each weighted by its rarity."""

    learns = False
    videos: Tensor
    aspects: Tensor
    rarity: Tensor
    captions: Tensor

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        for name in ("videos", "aspects", "rarity", "captions"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_take_stored_shapes)

    def memorise(self, examples: Iterable[tuple[Batch, Tensor]]) -> None:
        videos, aspects, captions = [], list[Tensor](), list[Tensor]()
        for batch, words in examples:
            videos.append(_direction(batch))
            aspects += batch.aspects.unbind()
            captions += [row[(row > UNK) | (row == EOS)] for row in words]
        self.videos = torch.cat(videos)
        self.aspects, self.captions = pad_sequence(aspects, True), pad_sequence(captions, True, EOS)
        counts = self.aspects.flatten().bincount(minlength=self.sizes.aspects)
        self.rarity = ((1 + len(self.videos)) / (1 + counts)).log() + 1
        self.rarity[PAD] = 0

    def recall(self, batch: Batch, count: int) -> Tensor:
        return self.captions[self._likeness(batch).argsort(dim=1, descending=True, stable=True)[:, :count]]

    def _likeness(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # rounding would pick another neighbour
            asked = self.rarity.new_zeros(len(batch.aspects), len(self.rarity))
            asked.scatter_(1, batch.aspects, F.normalize(self.rarity[batch.aspects], dim=1))
            stored = F.normalize(self.rarity[self.aspects], dim=1)
            shared = F.embedding_bag(self.aspects, asked.T.contiguous(), mode="sum", per_sample_weights=stored)
            return _direction(batch) @ self.videos.T + shared.T

    def encode(self, batch: Batch) -> tuple[Tensor, State]:
        nearest = self._likeness(batch).argmax(1)
        return self.captions[nearest], (torch.zeros_like(nearest)[:, None],)

    def embed(self, words: Tensor) -> Tensor:
        return words

    def step(self, memory: Tensor, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        (position,) = state
        return memory.gather(1, position.clamp(max=memory.size(1) - 1)), (position + 1,)

    def predict(self, memory: Tensor, outputs: Tensor) -> Tensor:
        logits = torch.full((*outputs.shape, self.sizes.words), IMPOSSIBLE, device=outputs.device)
        return logits.scatter_(-1, outputs[..., None], 0)


def _direction(batch: Batch) -> Tensor:
    return F.normalize(masked_mean(batch.frames, batch.frame_mask)[:, 0], dim=-1)


def _take_stored_shapes(model: Nearest, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name, _buffer in list(model.named_buffers(recurse=False)):
        setattr(model, name, torch.empty_like(stored[prefix + name], device=model.device))
