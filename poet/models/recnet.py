"""AA-RecNet (after Wang et al., CVPR 2018): AA-SALSTM, and an LSTM that rebuilds the inputs from its states.

This is the global reconstructor: its mean output is matched to the mean frame and the mean aspect.
"""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from poet.models.interface import Batch, Sizes
from poet.models.kernels.products import Linear
from poet.models.kernels.word_loss import word_loss
from poet.models.layers import masked_mean
from poet.models.recurrent import LSTM
from poet.models.seq2seq import Seq2Seq
from poet.text.special import PAD


class RecNet(Seq2Seq):
    def __init__(self, sizes: Sizes, *, reconstruction: NonNegativeFloat = 0.2, remind: bool = True) -> None:
        super().__init__(sizes, attention=True, remind=remind)
        self.reconstruction = reconstruction
        self.reconstructor = LSTM(2 * sizes.width, sizes.width)
        self.rebuild_frame = Linear(sizes.width, sizes.frame_dim)
        self.rebuild_aspect = Linear(sizes.width, sizes.width)

    def loss(self, batch: Batch, captions: Tensor, smoothing: float = 0.0) -> Tensor:
        memory, state = self.encode(batch)
        outputs, targets = self.unroll(memory, state, captions[:, :-1]), captions[:, 1:]
        loss = word_loss(self.predict(memory, outputs), targets, smoothing, self.sizes.words)
        if not self.training:  # validation compares every model on the words alone
            return loss
        real, present = targets != PAD, batch.aspects != PAD
        summary = masked_mean(outputs, real).expand_as(outputs)
        code = masked_mean(self.reconstructor.read(torch.cat([outputs, summary], -1), real)[0], real)
        frame_error = self.rebuild_frame(code) - masked_mean(batch.frames, batch.frame_mask)
        aspect_error = self.rebuild_aspect(code) - masked_mean(self.inputs.aspect(batch.aspects).detach(), present)
        error = frame_error.square().mean((1, 2)) + aspect_error.square().mean((1, 2)) * present.any(1)
        return loss + self.reconstruction * (error * real.sum(1)).sum()
