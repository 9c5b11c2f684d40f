"""What the loop tells whoever watches it, and the progress bar that shows it."""

from collections.abc import Callable
from dataclasses import dataclass

from tqdm import tqdm


@dataclass(frozen=True)
class Started:
    device: str  # in words
    workers: int


@dataclass(frozen=True)
class StepsDone:
    done: int
    planned: int


@dataclass(frozen=True)
class EpochDone:
    epoch: int  # from 1
    metrics: dict[str, float]


Event = Started | StepsDone | EpochDone
Listener = Callable[[Event], None]


class ProgressBar:
    """A bar on a terminal, and a line for each epoch anywhere."""

    def __init__(self, title: str) -> None:
        self.title, self.bar = title, tqdm(desc=title, unit="step", disable=None, leave=False)

    def show(self, event: Event) -> None:
        if isinstance(event, StepsDone):
            self.bar.total = event.planned
            self.bar.update(event.done - self.bar.n)
        elif isinstance(event, Started):
            print_above_bar(f"{self.title}: training on {event.device}, workers: {event.workers}")
        else:
            figures = "  ".join(f"{name} {value:.2f}" for name, value in event.metrics.items())
            print_above_bar(f"{self.title}  epoch {event.epoch}  {figures}")

    def close(self) -> None:
        self.bar.close()


def print_above_bar(line: str) -> None:
    with tqdm.external_write_mode():
        print(line, flush=True)
