"""The order of training: what a model must learn first, then cross-entropy, then reinforcement."""

from dataclasses import dataclass

from poet.models.interface import CaptionModel
from poet.models.phases import Phase, cross_entropy, self_critical
from poet.settings import Train

PRETRAINING_EPOCHS, PRETRAINING_LR = 3, 0.01


@dataclass(frozen=True)
class Course:
    """Epochs under one optimiser and one schedule, starting from the best weights so far."""

    phases: list[Phase]  # they take turns, an epoch each
    epochs: int
    lr: float

    @property
    def is_rewarded(self) -> bool:
        return self.phases[0].is_rewarded


def plan_courses(model: CaptionModel, settings: Train, is_self_critical: bool) -> list[Course]:
    courses = [Course([phase], PRETRAINING_EPOCHS, PRETRAINING_LR) for phase in model.pretraining()]
    courses.append(Course([cross_entropy(model, settings.label_smoothing)], settings.epochs, settings.lr))
    rewarded = [model.reinforcement(settings), [self_critical(model, settings)] * is_self_critical]
    # `rl_epochs` counts the first phase's, so a worker gets as many with a manager as without.
    return courses + [
        Course(phases, settings.rl_epochs * len(phases) // phases.count(phases[0]), settings.rl_lr)
        for phases in rewarded
        if phases
    ]
