"""The endpoint and the page as one Ray Serve deployment, which batches the model's work."""

import asyncio
import gc
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import serve

from poet.card import Usage
from poet.cluster.connection import ray_cluster
from poet.errors import PoetError
from poet.serving.limits import Limits

BATCH_SIZE = 16
SPARE_CONNECTIONS = 1000  # the gate refuses at the queue's limit, and health checks and pages must still get in


def _keep_replica_on_loopback() -> None:
    """Serve opens a replica's own gRPC port on every interface, and has no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))


@serve.ingress()
class Replica:
    def __init__(self, model: Path, usage: Usage, limits: Limits) -> None:
        from poet.captioner import Captioner

        _keep_replica_on_loopback()
        # All of torch's work stays on one thread: a second would get OpenMP threads of its own, and slow both.
        self.limits, self.thread = limits, ThreadPoolExecutor(1)
        self.captioner = self.thread.submit(lambda: Captioner(model, usage=usage).warmed()).result()

    def __serve_build_asgi_app__(self) -> Any:
        from poet.serving.desk import Desk
        from poet.serving.endpoint import make_app
        from poet.serving.page import add_page

        app = make_app(desk := Desk(self.captioner, self.answer, self.limits, self.thread))
        add_page(app, desk)
        gc.freeze()  # a full collection would go through all of torch and transformers in the middle of a request
        return app

    @serve.batch(max_batch_size=BATCH_SIZE, batch_wait_timeout_s=0)  # whatever has arrived meanwhile; none waits
    async def answer(self, orders: list[Any]) -> list[Any]:
        return await asyncio.wrap_future(self.thread.submit(self.captioner.answer, orders))


@contextmanager
def serving(model: Path, usage: Usage, host: str, port: int, limits: Limits) -> Iterator[None]:
    """On a Ray of its own, which ends with the block."""
    with ray_cluster() as cluster:
        quiet = {"log_level": "ERROR", "enable_access_log": False}
        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
        serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
        deployment = serve.deployment(
            Replica,
            ray_actor_options={"num_cpus": cluster.cpus, "num_gpus": min(1, cluster.gpus)},
            max_ongoing_requests=limits.queue + SPARE_CONNECTIONS,
            max_queued_requests=limits.queue,
            max_constructor_retry_count=1,
        )
        try:
            serve.run(deployment.bind(model, usage, limits))
        except RuntimeError as error:
            raise PoetError(f"the model could not be served: {str(error).strip().splitlines()[-1]}") from None
        yield
