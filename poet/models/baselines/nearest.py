"""The look-up that a model must beat: the description of the training item most alike in video and aspects."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from poet.models.interface import Batch, CaptionModel, Sizes, State
from poet.models.layers import unit_mean_frame
from poet.text.special import EOS, PAD, UNK

IMPOSSIBLE_LOGIT = -1e4


class Nearest(CaptionModel):
    """Similarity is the cosine of the mean frames plus the cosine of the aspects, each weighted by its rarity."""

    learns = False
    videos: Tensor  # [N, frame_dim], of unit length
    aspects: Tensor  # [N, A]
    rarity: Tensor  # each aspect's inverse document frequency
    captions: Tensor  # [N, T], filled up with EOS

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(sizes)
        for name in ("videos", "aspects", "rarity", "captions"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(_resize_buffers)

    def memorise(self, examples: Iterable[tuple[Batch, Tensor]]) -> None:
        videos: list[Tensor] = []
        aspects: list[Tensor] = []
        captions: list[Tensor] = []
        for batch, words in examples:
            videos.append(unit_mean_frame(batch))
            aspects += batch.aspects.unbind()
            captions += [row[(row > UNK) | (row == EOS)] for row in words]
        self.videos = torch.cat(videos)
        self.aspects = pad_sequence(aspects, batch_first=True)
        self.captions = pad_sequence(captions, batch_first=True, padding_value=EOS)
        counts = self.aspects.flatten().bincount(minlength=self.sizes.aspects)
        self.rarity = ((1 + len(self.videos)) / (1 + counts)).log() + 1
        self.rarity[PAD] = 0

    def recall(self, batch: Batch, count: int) -> Tensor:
        ranking = self._similarity(batch).argsort(dim=1, descending=True, stable=True)
        return self.captions[ranking[:, :count]]

    def _similarity(self, batch: Batch) -> Tensor:
        with torch.autocast(self.device.type, enabled=False):  # rounding would pick another neighbour
            queries = self.rarity.new_zeros(len(batch.aspects), len(self.rarity))
            queries.scatter_(1, batch.aspects, F.normalize(self.rarity[batch.aspects], dim=1))
            stored = F.normalize(self.rarity[self.aspects], dim=1)
            aspect_cosines = F.embedding_bag(
                self.aspects, queries.T.contiguous(), mode="sum", per_sample_weights=stored
            )
            return unit_mean_frame(batch) @ self.videos.T + aspect_cosines.T

    def encode(self, batch: Batch) -> tuple[Tensor, State]:
        nearest = self._similarity(batch).argmax(1)
        position = torch.zeros_like(nearest)[:, None]
        return self.captions[nearest], (position,)

    def embed(self, words: Tensor) -> Tensor:
        return words

    def step(self, memory: Tensor, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        (position,) = state
        return memory.gather(1, position.clamp(max=memory.size(1) - 1)), (position + 1,)

    def predict(self, memory: Tensor, outputs: Tensor) -> Tensor:
        logits = torch.full((*outputs.shape, self.sizes.words), IMPOSSIBLE_LOGIT, device=outputs.device)
        return logits.scatter_(-1, outputs[..., None], 0)


def _resize_buffers(model: Nearest, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give the buffers the shapes of those being loaded, which depend on the training split."""
    for name, _buffer in list(model.named_buffers(recurse=False)):
        setattr(model, name, torch.empty_like(stored[prefix + name], device=model.device))
