"""The internal critic: a small GRU that reads the words so far, and says whether a phrase has ended."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from poet.models.phases import Lesson, Phase, Ratio
from poet.text.special import EOS, SOS, UNK

WIDTH = 64


class Critic(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.word, self.gru, self.verdict = (
            nn.Embedding(words, WIDTH),
            nn.GRU(WIDTH, WIDTH, batch_first=True),
            nn.Linear(WIDTH, 1),
        )

    def forward(self, words: Tensor, h: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """For words [N, T]: the logits [N, T] of a phrase ending at each, and the next state [1, N, WIDTH]."""
        with torch.autocast(words.device.type, enabled=False):  # rounding would move the ends
            outputs, h = self.gru(self.word(words.where(words < self.word.num_embeddings, UNK)), h)
            return self.verdict(outputs)[..., 0], h

    @torch.no_grad()
    def step(self, words: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """For one word [B, K] of each caption: whether a new goal is due [B, K, 1], and the next state."""
        logits, after = self(words.reshape(-1, 1), h.reshape(1, -1, WIDTH).contiguous())
        return ((logits.view_as(words) > 0) | (words == SOS))[..., None], after.view_as(h)

    def phase(self) -> Phase:
        def judged(lesson: Lesson) -> tuple[Tensor, Tensor]:
            is_word = lesson.captions > EOS
            return self(lesson.captions)[0][is_word], lesson.phrase_ends()[is_word]

        def teach(lesson: Lesson) -> tuple[Tensor, Ratio]:
            logits, ends = judged(lesson)
            loss = F.binary_cross_entropy_with_logits(logits, ends.float(), reduction="sum")
            return loss, (loss, loss.new_tensor(len(ends)))

        def f1(lesson: Lesson) -> Ratio:
            logits, ends = judged(lesson)
            return 200 * (ends & (logits > 0)).sum(), ends.sum() + (logits > 0).sum()

        return Phase("critic_loss", list(self.parameters()), teach, check=("critic_F1", f1))
