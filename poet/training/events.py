"""The events that training reports, and the progress bar that shows them."""

from collections.abc import Callable
from dataclasses import dataclass

from tqdm import tqdm

from poet.utils.progress import progress


@dataclass(frozen=True)
class Started:
    device: str  # a description for the user
    workers: int


@dataclass(frozen=True)
class StepsDone:
    done: int  # in the current stage
    planned: int


@dataclass(frozen=True)
class EpochDone:
    epoch: int  # from 1
    metrics: dict[str, float]


Event = Started | StepsDone | EpochDone
Listener = Callable[[Event], None]


class ProgressBar:
    """Prints a line for each epoch, and shows the progress of the steps."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.bar = progress(title, "step", total=0)

    def show(self, event: Event) -> None:
        if isinstance(event, StepsDone):
            self.bar.total = event.planned
            self.bar.update(event.done - self.bar.n)
        elif isinstance(event, Started):
            print_above_bar(f"{self.title}: training on {event.device}, workers: {event.workers}")
        else:
            print_epoch(self.title, event)

    def close(self) -> None:
        self.bar.close()


def print_epoch(title: str, event: EpochDone) -> None:
    metrics = "  ".join(f"{name} {value:.2f}" for name, value in event.metrics.items())
    print_above_bar(f"{title}  epoch {event.epoch}  {metrics}")


def print_above_bar(line: str) -> None:
    """Print a line without breaking a progress bar that is being drawn."""
    with tqdm.external_write_mode():
        print(line, flush=True)
