"""A worker's events, carried to the driver. It shows and logs them, so workers need no terminal or MLflow."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import ray
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from poet.training.events import Event, Listener, StepsDone, print_above_bar

SECONDS_BETWEEN_STEP_EVENTS = 0.5
SECONDS_OF_SILENCE = 300


class _Sender:
    def __init__(self, queue: Queue) -> None:
        self.queue, self.quiet_until = queue, 0.0

    def __call__(self, event: Event) -> None:
        if not isinstance(event, StepsDone) or time.time() >= self.quiet_until:
            self.queue.put(event)
            self.quiet_until = time.time() + SECONDS_BETWEEN_STEP_EVENTS


@contextmanager
def relay(listener: Listener) -> Iterator[Listener]:
    here = NodeAffinitySchedulingStrategy(
        ray.get_runtime_context().get_node_id(), soft=False
    )  # no other's loss ends it
    queue = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})

    def pass_on() -> None:
        while True:
            try:
                if (event := queue.get(timeout=SECONDS_OF_SILENCE)) is None:
                    return
                listener(event)
            except Empty:
                print_above_bar(
                    f"No step for {SECONDS_OF_SILENCE} s. Has the cluster room for the workers? See `ray status`."
                )

    thread = threading.Thread(target=pass_on, daemon=True)
    thread.start()
    try:
        yield _Sender(queue)
    finally:
        queue.put(None)
        thread.join()
