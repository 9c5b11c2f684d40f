"""What a stretch of training asks of a model. The one loop runs any phase."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor, nn

from poet.models.interface import Batch, CaptionModel
from poet.models.sampling import roll_out
from poet.text.special import PAD

if TYPE_CHECKING:
    from poet.settings import Train


def _not_given(*_: Tensor) -> Tensor:
    raise TypeError("this lesson holds only captions")


class Lesson(NamedTuple):
    """One worker's share of a batch."""

    batch: Batch
    captions: Tensor  # [B, T], from SOS to EOS
    max_words: int = 0
    gains: Callable[[Tensor], Tensor] = _not_given  # what each of words [B, K, T] adds to its caption's CIDEr
    phrase_ends: Callable[[], Tensor] = _not_given  # [B, T], for `captions`

    @property
    def useful_words(self) -> int:
        """Where drawing can stop: this far past the captions' length, CIDEr's penalty leaves little of any reward."""
        return min(self.max_words, self.captions.size(1) + 10)


Ratio = tuple[Tensor, Tensor]  # summed over batches and workers before it is divided


@dataclass(frozen=True)
class Phase:
    measure: str  # the name of the ratio that `teach` gives
    parameters: list[nn.Parameter]  # all others are frozen
    teach: Callable[[Lesson], tuple[Tensor, Ratio]]  # the summed loss, and a figure to watch
    is_rewarded: bool = False  # it then runs without dropout, whose noise would drown the reward's signal
    check: tuple[str, Callable[[Lesson], Ratio]] | None = None  # a held-out figure, in place of the captions' scores


def parameters_except(model: nn.Module, others: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    excluded = set(others)
    return [parameter for parameter in model.parameters() if parameter not in excluded]


def _not_pretrained(model: CaptionModel) -> list[nn.Parameter]:
    return parameters_except(model, (p for phase in model.pretraining() for p in phase.parameters))


def cross_entropy(model: CaptionModel, smoothing: float) -> Phase:
    def teach(lesson: Lesson) -> tuple[Tensor, Ratio]:
        loss = model.loss(lesson.batch, lesson.captions, smoothing)
        return loss, (loss, (lesson.captions[:, 1:] != PAD).sum())

    return Phase("loss", _not_pretrained(model), teach)


def self_critical(model: CaptionModel, settings: "Train") -> Phase:
    """REINFORCE on CIDEr, with the model's other samples as each one's baseline (Rennie et al. 2017; Luo 2020)."""

    def teach(lesson: Lesson) -> tuple[Tensor, Ratio]:
        drawn = roll_out(model, *model.encode(lesson.batch), settings, lesson.useful_words)
        gains = lesson.gains(drawn.words)
        rewards = gains.sum(-1, keepdim=True)
        return -((rewards - mean_of_others(rewards)) * drawn.log_probabilities).mean(1).sum(), mean_reward(gains)

    return Phase("reward", _not_pretrained(model), teach, is_rewarded=True)


def mean_of_others(x: Tensor) -> Tensor:
    """For [B, K, ...]: the mean over an item's other samples."""
    return (x.sum(1, keepdim=True) - x) / (x.size(1) - 1)


def mean_reward(gains: Tensor) -> Ratio:
    return 100 * gains.sum(), gains.new_tensor(gains.size(0) * gains.size(1))
