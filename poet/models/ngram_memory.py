"""A memory of training products, which steers search towards the wording of those that resemble a new one.

Kernel ridge regression, from the mean frame and the aspects, estimates how likely the product's description is to
hold each n-gram. A word gains by how much likelier its n-grams are for this product than for the average one.
The regression has a closed form, so there is nothing to train.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from poet.models.interface import Batch, Sizes
from poet.models.layers import unit_mean_frame
from poet.text.special import EOS, PAD, SOS, UNK

CAPACITY = 4096  # descriptions; the time to fit the regression grows with the cube of their number
MAX_ORDER = 3  # of the n-grams
VIDEO_SHARPNESS = 1.5  # the kernel is a product of exp(sharpness * (cosine - 1)) for the video and for the aspects
ASPECT_SHARPNESS = 0.5
RIDGE = 0.3
SMOOTHING = 0.08  # added to both probabilities of a ratio, so that a rare n-gram needs strong evidence

Evidence = Callable[[Tensor], Tensor]  # from the words so far [B, K, T] to a score for each next word [B, K, V]


class _Regression(NamedTuple):
    """What follows from the stored products. It is larger than they are, so it is not saved."""

    videos: Tensor  # [N, frame_dim], in float32
    cholesky: Tensor  # [N, N], the factor of the kernel matrix with its ridge
    ngrams: Tensor  # [G], the sorted codes of the n-grams
    holders: Tensor  # the descriptions that hold the first n-gram, then those that hold the second, and so on
    offsets: Tensor  # [G], where each n-gram's holders start
    priors: Tensor  # [G], the share of the descriptions that hold each n-gram


class NgramMemory(nn.Module):
    """Stores training products. It is empty during training, and in a model that was saved without one."""

    videos: Tensor  # [N, frame_dim], of unit length, in half precision
    aspects: Tensor  # [N, A]
    captions: Tensor  # [N, T], from SOS to EOS, and then PAD

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self._regression: _Regression | None = None
        for name in ("videos", "aspects", "captions"):
            self.register_buffer(name, torch.empty(0))
        self.register_load_state_dict_pre_hook(NgramMemory._prepare_to_load)

    @property
    def is_empty(self) -> bool:
        return not len(self.captions)

    def store(self, examples: Iterable[tuple[Batch, Tensor]]) -> None:
        """Replace the contents by these batches and their captions."""
        videos: list[Tensor] = []
        aspects: list[Tensor] = []
        captions: list[Tensor] = []
        for batch, words in examples:
            videos.append(unit_mean_frame(batch))
            aspects += batch.aspects.unbind()
            captions += self._known(words).unbind()
        self.videos = torch.cat(videos).half()
        self.aspects = pad_sequence(aspects, batch_first=True, padding_value=PAD).int()
        self.captions = pad_sequence(captions, batch_first=True, padding_value=PAD).int()
        self._regression = None

    def fixed_tensors(self) -> list[Tensor]:
        """Return the tensors that `over` reads besides its batch."""
        with torch.autocast(self.videos.device.type, enabled=False):
            return [] if self.is_empty else [self.aspects, *self._fitted()]

    def over(self, batch: Batch) -> Evidence:
        """Return a function that scores each next word by the sum of the log-ratios of the n-grams that it ends."""
        with torch.autocast(self.videos.device.type, enabled=False):  # the weights cancel, which needs precision
            regression = self._fitted()
            log_ratios = self._log_ratios(regression, batch)

        add_log_ratios = _add_for_stored_ngrams if log_ratios.is_cpu else _add_for_every_word
        vocabulary_size = self.sizes.words
        no_context = torch.zeros_like(batch.aspects[:, :1])
        unigram_scores = log_ratios.new_zeros(len(no_context), 1, vocabulary_size)
        add_log_ratios(unigram_scores, no_context, regression.ngrams, log_ratios)

        def evidence(words: Tensor) -> Tensor:
            recent = F.pad(self._known(words), (MAX_ORDER, 0), value=SOS)
            recent = recent.where(recent != PAD, EOS)  # nothing follows a finished caption
            scores = unigram_scores.repeat(1, words.size(1), 1)
            for length in range(1, MAX_ORDER):
                contexts = _encode(recent[..., -length:], vocabulary_size)
                add_log_ratios(scores, contexts, regression.ngrams, log_ratios)
            return scores

        return evidence

    def _log_ratios(self, regression: _Regression, batch: Batch) -> Tensor:
        """Return, as [G, B], the log of each n-gram's probability for an item over its probability for any item."""
        similarities = self._kernel(regression.videos, unit_mean_frame(batch), batch.aspects)
        # cholesky_solve would copy the factor, which takes ten times as long.
        halfway = torch.linalg.solve_triangular(regression.cholesky, similarities, upper=False)
        weights = torch.linalg.solve_triangular(regression.cholesky.mT, halfway, upper=True).contiguous()
        weights += (1 - weights.sum(0)) / len(weights)  # so an item that resembles none gets the priors
        probabilities = F.embedding_bag(regression.holders, weights, regression.offsets, mode="sum").clamp(0, 1)
        return ((probabilities + SMOOTHING) / (regression.priors[:, None] + SMOOTHING)).log()

    def _kernel(self, stored_videos: Tensor, videos: Tensor, aspects: Tensor) -> Tensor:
        """Return the similarities [N, B] of the stored products to these videos [B, frame_dim] and aspects [B, A]."""
        queries = videos.new_zeros(self.sizes.aspects, len(aspects))
        queries.scatter_(0, aspects.T.long(), _unit_weights(aspects).T)
        aspect_cosines = F.embedding_bag(
            self.aspects, queries, mode="sum", per_sample_weights=_unit_weights(self.aspects)
        )
        video_cosines = stored_videos @ videos.T
        return (VIDEO_SHARPNESS * (video_cosines - 1) + ASPECT_SHARPNESS * (aspect_cosines - 1)).exp()

    def _fitted(self) -> _Regression:
        """Return the regression, which is fitted at its first use on a device."""
        if self._regression is None or self._regression.videos.device != self.videos.device:
            videos = self.videos.float()
            kernel = self._kernel(videos, videos, self.aspects)
            kernel.diagonal().add_(RIDGE)
            cholesky = torch.linalg.cholesky(kernel)
            ngrams, holders, counts = _index_ngrams(self.captions.long(), self.sizes.words)
            offsets = counts.cumsum(0) - counts
            self._regression = _Regression(videos, cholesky, ngrams, holders, offsets, priors=counts / len(videos))
        return self._regression

    def _known(self, words: Tensor) -> Tensor:
        return words.where(words < self.sizes.words, UNK)

    def _prepare_to_load(self, stored: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Give the buffers the shapes of those being loaded. Weights that lack them leave the memory empty."""
        for name, buffer in list(self.named_buffers(recurse=False)):
            loaded = stored.setdefault(prefix + name, torch.empty(0))
            setattr(self, name, torch.empty_like(loaded, device=buffer.device))
        self._regression = None


def _unit_weights(aspects: Tensor) -> Tensor:
    """Return equal weights for each item's aspects [B, A], of unit length together, and zeros for PAD."""
    return F.normalize((aspects != PAD).float(), dim=1)


def _encode(ngrams: Tensor, vocabulary_size: int) -> Tensor:
    """Return one number for each n-gram [..., n], whose digits are its words.

    No word is 0, so n-grams of different lengths differ. Those that share a context sort next to each other.
    """
    places = torch.arange(ngrams.size(-1), device=ngrams.device).flip(0)
    return (ngrams * vocabulary_size**places).sum(-1)


def _index_ngrams(captions: Tensor, vocabulary_size: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sorted codes of the captions' n-grams, the captions that hold each in turn, and how many do."""
    windows = F.pad(captions[:, 1:], (MAX_ORDER - 1, 0), value=SOS).unfold(1, MAX_ORDER, 1)
    rows, positions = (windows[..., -1] != PAD).nonzero(as_tuple=True)
    windows = windows[rows, positions]
    codes = torch.cat([_encode(windows[:, -order:], vocabulary_size) for order in range(1, MAX_ORDER + 1)])
    ngrams, ranks = codes.unique(return_inverse=True)
    pairs = (ranks * len(captions) + rows.repeat(MAX_ORDER)).unique()  # a caption counts once for an n-gram
    return ngrams, pairs % len(captions), (pairs // len(captions)).bincount()


def _add_for_stored_ngrams(scores: Tensor, contexts: Tensor, ngrams: Tensor, log_ratios: Tensor) -> None:
    """Add to scores [B, K, V], in place, the log-ratio of each n-gram that continues the coded contexts [B, K]."""
    _, beams, vocabulary_size = scores.shape
    starts = torch.searchsorted(ngrams, contexts.flatten() * vocabulary_size)
    counts = torch.searchsorted(ngrams, (contexts.flatten() + 1) * vocabulary_size) - starts
    # The contexts' ranges of n-grams are laid end to end, and `rows` says whose each entry is.
    rows = torch.repeat_interleave(counts)
    shifts = starts - (counts.cumsum(0) - counts)
    found = torch.arange(len(rows), device=rows.device) + shifts[rows]
    scores.view(-1, vocabulary_size)[rows, ngrams[found] % vocabulary_size] += log_ratios[found, rows // beams]


def _add_for_every_word(scores: Tensor, contexts: Tensor, ngrams: Tensor, log_ratios: Tensor) -> None:
    """Do the same by looking up every word. That is more work, but no shape depends on a value, so no GPU waits."""
    vocabulary_size = scores.size(-1)
    codes = (contexts[..., None] * vocabulary_size + torch.arange(vocabulary_size, device=scores.device)).flatten(1)
    found = torch.searchsorted(ngrams, codes).clamp_(max=len(ngrams) - 1)
    scores += log_ratios.T.gather(1, found).where(ngrams[found] == codes, 0).view_as(scores)
