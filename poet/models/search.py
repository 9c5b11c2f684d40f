"""Batched beam search for every model. One beam is greedy decoding."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from poet.models.interface import Batch, CaptionModel
from poet.models.kernels.linear import fixed_weights
from poet.text.special import EOS, PAD, SOS, SPECIAL_WORDS, UNK

Veto = Callable[[int, list[int]], bool]  # for an item's number and a caption's words so far
CHOICES_UNDER_VETO = 24


def beam_search(
    model: CaptionModel, batch: Batch, max_words: int, beams: int = 1, length_penalty: float = 0.0
) -> Tensor:
    """The best caption [B, T] for each item: at least one word, then EOS, then PAD."""
    return ranked_beams(model, batch, max_words, beams, length_penalty)[0][:, 0]


@fixed_weights()
def ranked_beams(
    model: CaptionModel, batch: Batch, max_words: int, beams: int, length_penalty: float, veto: Veto | None = None
) -> tuple[Tensor, Tensor]:
    """Captions [B, K, T] from the best down, and their log-probability / length ** length_penalty."""
    memory, state = model.encode(batch)
    size, device = len(batch.frames), batch.frames.device
    rows = torch.arange(size, device=device)[:, None]
    words = torch.full((size, 1, 1), SOS, device=device)
    total = torch.zeros(size, 1, device=device)
    done = torch.zeros(size, 1, dtype=torch.bool, device=device)
    for length in range(max_words + 1):
        output, state = model.step(memory, state, model.embed(words[..., -1]))
        logits = model.predict(memory, output)
        scores = (logits if model.temperature == 1 else logits.float() / model.temperature).log_softmax(
            -1, dtype=torch.float32
        )
        scores[..., [PAD, SOS, UNK] if length else [PAD, SOS, UNK, EOS]] = -torch.inf
        model.restrain(memory, words, scores)
        if length == max_words:
            scores[..., EOS + 1 :] = -torch.inf
            scores[..., EOS].clamp_(min=-1e9)  # the end is forced, however unlikely
        gains, choices = scores.topk(min(max(beams, CHOICES_UNDER_VETO) if veto else beams, scores.size(-1)))
        if veto:  # a word less likely than a blind guess would only be a way around it
            gains.masked_fill_(gains < -math.log(model.sizes.words) / model.temperature, -torch.inf)
        # A finished caption goes on in one way, with PAD, at no cost.
        gains.masked_fill_(done[..., None], -torch.inf)[..., 0].masked_fill_(done, 0)
        choices.masked_fill_(done[..., None], PAD)
        candidates = (total[..., None] + gains).flatten(1)
        if veto:
            candidates = _allowed(candidates, words[..., 1:], choices, beams, veto)
        total, best = candidates.topk(min(beams, candidates.size(1)))
        parent, word = best // gains.size(-1), choices.flatten(1).gather(1, best)
        words = torch.cat([words[rows, parent], word[..., None]], -1)
        done = done[rows, parent] | (word == EOS) | total.isneginf()
        if done.all():
            break
        state = tuple(part[rows, parent] for part in state)
    words = words[..., 1:]
    ranked = (total / (words != PAD).sum(-1).clamp(min=1) ** length_penalty).sort(descending=True, stable=True)
    return words[rows, ranked.indices], ranked.values


def _allowed(candidates: Tensor, words: Tensor, choices: Tensor, beams: int, veto: Veto) -> Tensor:
    """Only each item's best few that pass; the veto is asked about no more than that takes."""
    passed = torch.zeros_like(candidates, dtype=torch.bool, device="cpu")
    ranked, alive = candidates.argsort(descending=True).tolist(), candidates.isfinite().sum(1).tolist()
    for item, (so_far, options) in enumerate(zip(words.tolist(), choices.tolist(), strict=True)):
        found = []
        for index in ranked[item][: alive[item]]:
            beam, rank = divmod(index, choices.size(-1))
            if (word := options[beam][rank]) == PAD or not veto(item, [*so_far[beam], word]):
                found.append(index)
                if len(found) == beams:
                    break
        passed[item, found] = True
    return candidates.masked_fill(~passed.to(candidates.device), -torch.inf)


# Against two faults of beam search: it says a likely word or phrase again, and it ends too soon.
#
# Each changes the next word's log-probabilities [B, K, V] in place, given the words so far [B, K, T], from SOS.

REPEATED_TOKENS = 4
FREE_WORDS = len(SPECIAL_WORDS) + 10  # ids go by frequency, so these are marks and the likes of "and" and 的
COST_OF_A_REPEAT, COST_OF_A_STUTTER, STUTTER_SPAN = 1.0, 3.0, 8  # in nats; the second within so many tokens
# In nats, for each word short of this share of the expected length. Asking for all of it brings filler.
COST_OF_A_MISSING_WORD, ENOUGH = 0.5, 0.8


def block_repeats(words: Tensor, scores: Tensor) -> None:
    if words.size(-1) >= REPEATED_TOKENS:
        runs = words.unfold(-1, REPEATED_TOKENS, 1)
        starts_alike = (runs[..., :-1] == runs[..., -1:, 1:]).all(-1)
        scores.scatter_(-1, runs[..., -1].where(starts_alike, PAD), -torch.inf)


def discourage_repeated_words(words: Tensor, scores: Tensor) -> None:
    costs = scores.new_full(words.shape[-1:], COST_OF_A_REPEAT)
    costs[-STUTTER_SPAN:] = COST_OF_A_STUTTER
    scores.scatter_add_(-1, words, -costs * (words >= FREE_WORDS))


def delay_ending(words: Tensor, scores: Tensor, expected_length: Tensor) -> None:
    scores[..., EOS] -= COST_OF_A_MISSING_WORD * (ENOUGH * expected_length[:, None] - words.size(-1)).clamp(min=0)
