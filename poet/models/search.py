"""Batched beam search for every model. One beam is greedy decoding."""

import torch
from torch import Tensor

from poet.models.interface import Batch, CaptionModel
from poet.text.special import EOS, PAD, SOS, UNK


@torch.no_grad()
def beam_search(
    model: CaptionModel, batch: Batch, max_words: int, beams: int = 1, length_penalty: float = 0.0
) -> Tensor:
    """The best caption [B, T] for each item: at least one word, then EOS, then PAD.

    Finished captions are ranked by log-probability / length ** length_penalty.
    """
    memory, state = model.encode(batch)
    size, device = len(batch.frames), batch.frames.device
    rows = torch.arange(size, device=device)[:, None]
    words = torch.full((size, 1, 1), SOS, device=device)
    total = torch.zeros(size, 1, device=device)
    done = torch.zeros(size, 1, dtype=torch.bool, device=device)
    for length in range(max_words + 1):
        output, state = model.step(memory, state, model.embed(words[..., -1]))
        scores = model.predict(memory, output).log_softmax(-1, dtype=torch.float32)
        scores[..., [PAD, SOS, UNK] if length else [PAD, SOS, UNK, EOS]] = -torch.inf
        if length == max_words:
            scores[..., EOS + 1 :] = -torch.inf
            scores[..., EOS].clamp_(min=-1e9)  # the end is forced, however unlikely
        gains, choices = scores.topk(min(beams, scores.size(-1)))
        # A finished caption goes on in one way, with PAD, at no cost.
        gains.masked_fill_(done[..., None], -torch.inf)[..., 0].masked_fill_(done, 0)
        choices.masked_fill_(done[..., None], PAD)
        candidates = (total[..., None] + gains).flatten(1)
        total, best = candidates.topk(min(beams, candidates.size(1)))
        parent, word = best // gains.size(-1), choices.flatten(1).gather(1, best)
        words = torch.cat([words[rows, parent], word[..., None]], -1)
        done = done[rows, parent] | (word == EOS) | total.isneginf()
        if done.all():
            break
        state = tuple(part[rows, parent] for part in state)
    words = words[..., 1:]
    winner = (total / (words != PAD).sum(-1) ** length_penalty).argmax(1)
    return words[rows[:, 0], winner]
