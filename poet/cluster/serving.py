"""Hosts a model and a web application as one Ray Serve deployment, which batches the model's work."""

import asyncio
import gc
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ray import serve
from ray.exceptions import RayError

from poet.cluster.connection import ray_cluster
from poet.errors import PoetError
from poet.inference.captioner import CaptionRequest, CaptionResult, LoadOptions
from poet.inference.explanation import Explanation
from poet.inference.loading import inspect_model, load_captioner

BATCH_SIZE = 16
SPARE_CONNECTIONS = 1000  # the application refuses at the queue's limit, and health checks and pages must still get in
SECONDS_TO_REPORT = 5

AppFactory = Callable[[Any], Any]  # from a handle on the model to an ASGI application


@serve.ingress()
class Replica:
    """Holds the model, and is the application's handle on it. In one process, no frame is copied between them."""

    def __init__(self, model: Path, options: LoadOptions, make_app: AppFactory) -> None:
        _keep_replica_on_loopback()
        self.make_app = make_app
        # All of torch's work stays on one thread: a second would get OpenMP threads of its own, and slow both.
        self.thread = ThreadPoolExecutor(1)
        self.captioner = self.thread.submit(load_captioner, model, options).result()
        self.thread.submit(self.captioner.warm_up).result()
        self.note = self.captioner.note
        self.make_request = self.captioner.make_request
        self.unused_aspects = self.captioner.unused_aspects

    def __serve_build_asgi_app__(self) -> Any:
        app = self.make_app(self)
        gc.freeze()  # a full collection would go through all of torch and transformers in the middle of a request
        return app

    @serve.batch(max_batch_size=BATCH_SIZE, batch_wait_timeout_s=0)  # whatever has arrived meanwhile; none waits
    async def caption(self, requests: list[CaptionRequest]) -> list[CaptionResult]:
        return await asyncio.wrap_future(self.thread.submit(self.captioner.caption_batch, requests))

    async def explain(self, request: CaptionRequest, result: CaptionResult) -> Explanation:
        return await asyncio.wrap_future(self.thread.submit(self.captioner.explain, request, result))

    async def take_usage(self) -> str:
        return self.captioner.take_usage()


@contextmanager
def serving(
    model: Path, options: LoadOptions, make_app: AppFactory, host: str, port: int, max_queue: int
) -> Iterator[None]:
    """Serve the application for the length of the block. Raises PoetError if the model cannot be loaded."""
    with ray_cluster() as cluster:
        quiet = {"log_level": "ERROR", "enable_access_log": False}
        logging.getLogger("ray.serve").addFilter(lambda record: record.levelno >= logging.ERROR)
        serve.start(http_options={"host": host, "port": port}, logging_config=quiet)
        deployment = serve.deployment(
            Replica,
            ray_actor_options={"num_cpus": cluster.cpus, "num_gpus": min(1, cluster.gpus)},
            max_ongoing_requests=max_queue + SPARE_CONNECTIONS,
            max_queued_requests=max_queue,
            max_constructor_retry_count=1,
        )
        try:
            replica = serve.run(deployment.bind(model, options, make_app))
        except RuntimeError as error:
            cause = str(error).strip().splitlines()[-1]
            raise PoetError(f"the model could not be served: {cause}") from None
        try:
            yield
        finally:
            if inspect_model(model).is_remote:
                _report_usage(replica)


def _report_usage(replica: Any) -> None:
    with suppress(RayError, TimeoutError):  # the signal that stops the server may have reached the replica too
        if usage := replica.take_usage.remote().result(timeout_s=SECONDS_TO_REPORT):
            logging.getLogger("poet").warning(usage)


def _keep_replica_on_loopback() -> None:
    """Patch Serve, which opens a replica's own gRPC port on every interface and has no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
