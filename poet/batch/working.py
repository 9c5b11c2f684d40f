"""What a worker does with some rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path

import torch

from poet.batch.tasks import Outcome, Task
from poet.captioner import NOTHING_LEFT, Captioner, Order
from poet.errors import MediaError
from poet.text.rules import Wishes


@lru_cache(maxsize=1)
def _captioner(folder: Path, identity: str) -> Captioner:
    return Captioner(folder)


def caption_tasks(tasks: Sequence[Task], model: Path, identity: str, wishes: Wishes) -> list[Outcome]:
    captioner = _captioner(model, identity).warmed()

    def order(task: Task) -> Order | Outcome:
        try:
            return Order(captioner.read(task.media), task.aspects, wishes)
        except MediaError as error:
            return Outcome([], str(error))

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        orders = list(pool.map(order, tasks))
    answers = iter(captioner.answer([order for order in orders if isinstance(order, Order)]))

    def outcome(order: Order) -> Outcome:
        captions = next(answers).captions
        return Outcome(captions, "" if captions else NOTHING_LEFT, captioner.unused(order.aspects))

    return [outcome(order) if isinstance(order, Order) else order for order in orders]
