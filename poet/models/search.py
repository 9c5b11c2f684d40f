"""Batched beam search for every model. One beam is greedy decoding."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from poet.models.interface import Batch, CaptionModel
from poet.models.kernels.cuda_graphs import GraphCache, addresses
from poet.models.kernels.linear import fixed_weights
from poet.text.special import EOS, PAD, SOS, UNK
from poet.utils.devices import PolledFlag, compute_dtype

Veto = Callable[[int, list[int]], bool]  # whether to reject a caption, given its item's index and its words so far

CHOICES_UNDER_VETO = 24  # next words that a beam considers when some may be rejected
FORCED_END_SCORE = -1e9  # the least log-probability of EOS at the length limit, so that a beam stays finite


_graphs: WeakKeyDictionary[CaptionModel, GraphCache] = WeakKeyDictionary()


def beam_search(
    model: CaptionModel, batch: Batch, max_words: int, beams: int = 1, length_penalty: float = 0.0
) -> Tensor:
    """Return the best caption [B, T] for each item: at least one word, then EOS, then PAD."""
    captions, _ = ranked_beam_search(model, batch, max_words, beams, length_penalty)
    return captions[:, 0]


@fixed_weights()
def ranked_beam_search(
    model: CaptionModel, batch: Batch, max_words: int, beams: int, length_penalty: float, veto: Veto | None = None
) -> tuple[Tensor, Tensor]:
    """Return captions [B, K, T] from the best down, and their scores: log-probability / length ** length_penalty.

    A beam that found no caption, as when the veto rejects them all, scores -inf.
    """
    if veto or not model.uses_cuda_graphs:
        captions, scores = _search(model, batch, max_words, beams, length_penalty, veto)
    else:
        captions, scores = _search_in_graph(model, batch, max_words, beams, length_penalty)
    longest = int((captions != PAD).sum(-1).max())  # a GPU goes on after the last caption has ended
    return captions[..., :longest], scores


def _search_in_graph(
    model: CaptionModel, batch: Batch, max_words: int, beams: int, length_penalty: float
) -> Sequence[Tensor]:
    def search_to_the_limit(*inputs: Tensor) -> tuple[Tensor, Tensor]:
        return _search(model, Batch(*inputs), max_words, beams, length_penalty, stops_early=False)

    mode = (model.training, model.temperature, model.avoids_repeats, compute_dtype(model.device))
    key = (max_words, beams, length_penalty, mode, addresses(model.fixed_tensors()))
    graphs = _graphs.setdefault(model, GraphCache())
    return graphs.run(search_to_the_limit, batch.bucketed(model.sizes.frames), key)


def _search(
    model: CaptionModel,
    batch: Batch,
    max_words: int,
    beams: int,
    length_penalty: float,
    veto: Veto | None = None,
    stops_early: bool = True,
) -> tuple[Tensor, Tensor]:
    memory, state = model.encode(batch)
    batch_size = len(batch.frames)
    device = batch.frames.device
    items = torch.arange(batch_size, device=device)[:, None]
    words = torch.full((batch_size, 1, 1), SOS, device=device)
    totals = torch.zeros(batch_size, 1, device=device)
    done = torch.zeros(batch_size, 1, dtype=torch.bool, device=device)
    choices_per_beam = max(beams, CHOICES_UNDER_VETO) if veto else beams
    all_done = PolledFlag(device) if stops_early else None

    for length in range(max_words + 1):
        output, state = model.step(memory, state, model.embed(words[..., -1]))
        scores = _next_word_scores(model, memory, output, words, must_end=length == max_words)
        choice_scores, choices = scores.topk(min(choices_per_beam, scores.size(-1)))
        if veto:  # a word less likely than a blind guess would only be a way around the veto
            blind_guess = -math.log(model.sizes.words) / model.temperature
            choice_scores.masked_fill_(choice_scores < blind_guess, -torch.inf)

        # A finished caption goes on in one way, with PAD, at no cost.
        choice_scores.masked_fill_(done[..., None], -torch.inf)
        choice_scores[..., 0].masked_fill_(done, 0)
        choices.masked_fill_(done[..., None], PAD)

        candidates = (totals[..., None] + choice_scores).flatten(1)
        if veto:
            candidates = _apply_veto(candidates, words[..., 1:], choices, beams, veto)
        totals, best = candidates.topk(min(beams, candidates.size(1)))
        parents = best // choices.size(-1)
        next_words = choices.flatten(1).gather(1, best)

        words = torch.cat([words[items, parents], next_words[..., None]], -1)
        done = done[items, parents] | (next_words == EOS) | totals.isneginf()
        if all_done and all_done.poll(done.all()):
            break
        state = tuple(part[items, parents] for part in state)

    captions = words[..., 1:]
    lengths = (captions != PAD).sum(-1).clamp(min=1)
    ranked = (totals / lengths**length_penalty).sort(descending=True, stable=True)
    return captions[items, ranked.indices], ranked.values


def _next_word_scores(model: CaptionModel, memory: Any, output: Tensor, words: Tensor, must_end: bool) -> Tensor:
    """Return log-probabilities [B, K, V], with -inf for the words that may not come next."""
    logits = model.predict(memory, output)
    if model.temperature != 1:
        logits = logits.float() / model.temperature
    scores = logits.log_softmax(-1, dtype=torch.float32)

    scores[..., :EOS] = -torch.inf  # PAD and SOS
    scores[..., UNK] = -torch.inf
    if words.size(-1) == 1:
        scores[..., EOS] = -torch.inf
    model.restrain(memory, words, scores)
    if must_end:
        scores[..., EOS + 1 :] = -torch.inf
        scores[..., EOS].clamp_(min=FORCED_END_SCORE)
    return scores


def _apply_veto(candidates: Tensor, words: Tensor, choices: Tensor, beams: int, veto: Veto) -> Tensor:
    """Keep each item's best `beams` candidates that pass, and ask the veto about no more than that takes."""
    device = candidates.device
    words = words.to("cpu", non_blocking=True)
    choices = choices.to("cpu", non_blocking=True)
    candidates = candidates.cpu()  # the one wait for a GPU, which also completes the two copies before it

    passed = torch.zeros_like(candidates, dtype=torch.bool)
    rankings = candidates.argsort(descending=True).tolist()
    finite_counts = candidates.isfinite().sum(1).tolist()
    for item, (prefixes, item_choices) in enumerate(zip(words.tolist(), choices.tolist(), strict=True)):
        accepted = []
        for index in rankings[item][: finite_counts[item]]:
            beam, rank = divmod(index, choices.size(-1))
            word = item_choices[beam][rank]
            if word == PAD or not veto(item, [*prefixes[beam], word]):
                accepted.append(index)
                if len(accepted) == beams:
                    break
        passed[item, accepted] = True
    return candidates.masked_fill(~passed, -torch.inf).to(device, non_blocking=True)
