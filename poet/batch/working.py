"""What a worker does with some rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch

from poet.batch.tasks import Outcome, Task
from poet.captioner import Captioner
from poet.card import Usage, is_pretrained
from poet.errors import MediaError
from poet.orders import NOTHING_LEFT, Order, OrderTaker
from poet.parcels import Parcel
from poet.pretrained.captioner import PretrainedCaptioner
from poet.text.rules import Wishes

_open: dict[str, OrderTaker] = {}  # the last model, by its identity


def _captioner(model: Parcel, identity: str, usage: Usage) -> OrderTaker:
    if identity not in _open:
        _open.clear()
        if is_pretrained(folder := model.unpack()):
            _open[identity] = PretrainedCaptioner(folder, usage=usage)
        else:
            _open[identity] = Captioner(folder, usage=usage).warmed()
    return _open[identity]


def caption_tasks(tasks: Sequence[Task], model: Parcel, identity: str, usage: Usage, wishes: Wishes) -> list[Outcome]:
    captioner = _captioner(model, identity, usage)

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
        return Outcome(captions, "" if captions else NOTHING_LEFT, captioner.unused(order.aspects), order.unread_media)

    return [outcome(order) if isinstance(order, Order) else order for order in orders]
