"""AA-HRNE (after Pan et al., CVPR 2016): AA-Seq2Seq over chunks, each summed up by an LSTM of its own level."""

from typing import Literal

from pydantic import PositiveInt
from torch.nn import functional as F

from poet.models.interface import Batch, Sizes
from poet.models.layers import Masked
from poet.models.recurrent import LSTM
from poet.models.seq2seq import Seq2Seq


class HierarchicalSeq2Seq(Seq2Seq):
    def __init__(self, sizes: Sizes, *, chunk: PositiveInt | Literal["auto"] = "auto", remind: bool = True) -> None:
        super().__init__(sizes, remind=remind)
        # The original's 8 would make a short clip one chunk, and leave no hierarchy.
        self.chunk = min(8, max(2, sizes.frames // 2)) if chunk == "auto" else chunk
        self.frame_chunks, self.aspect_chunks = LSTM(sizes.width, sizes.width), LSTM(sizes.width, sizes.width)

    def sequences(self, batch: Batch) -> tuple[Masked, Masked]:
        frames, aspects = self.inputs(batch)
        return self._chunked(self.frame_chunks, frames), self._chunked(self.aspect_chunks, aspects)

    def _chunked(self, lstm: LSTM, sequence: Masked) -> Masked:
        x, mask = sequence
        length = min(self.chunk, x.size(1))
        spare = -x.size(1) % length
        x, mask = F.pad(x, (0, 0, 0, spare)), F.pad(mask, (0, spare))
        _, codes, _ = lstm.read(x.reshape(-1, length, x.size(2)), mask.reshape(-1, length))
        return codes.view(len(x), -1, lstm.width), mask[:, ::length]
