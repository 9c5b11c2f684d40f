"""Hosts a model and a web application as one Ray Serve deployment, which batches the model's work."""

import asyncio
import gc
import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from ray import serve
from ray.exceptions import RayError

from poet.cluster.connection import ray_cluster
from poet.errors import PoetError
from poet.inference.captioner import Captioner, CaptionRequest, CaptionResult, LoadOptions
from poet.inference.explanation import Explanation
from poet.inference.loading import inspect_model, load_captioner

BATCH_SIZE = 16
SPARE_CONNECTIONS = 1000  # the application refuses at the queue's limit, and health checks and pages must still get in
SECONDS_TO_REPORT = 5
# torch's threads meet hundreds of times in a caption, so all of them wait whenever Ray's own work takes one's core.
QUIET_RAY = {
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.5",
    "RAY_raylet_report_resources_period_milliseconds": "1000",  # one node has no peer to tell
    "RAY_enable_metrics_collection": "0",  # nothing reads them
    "REPORTER_UPDATE_INTERVAL_MS": "60000",  # for the dashboard, which is off
}

AppFactory = Callable[[Any], Any]  # from a function that gives the present `HostedModel` to an ASGI application
Job = tuple[Captioner, CaptionRequest]


class HostedModel:
    """The application's handle on one version. In one process, no frame is copied between them."""

    def __init__(self, version: str, captioner: Captioner, replica: "Replica") -> None:
        self.version = version
        self.captioner = captioner
        self.replica = replica

    async def caption(self, request: CaptionRequest) -> CaptionResult:
        return await self.replica.caption((self.captioner, request))

    async def explain(self, request: CaptionRequest, result: CaptionResult) -> Explanation:
        return await asyncio.wrap_future(self.replica.thread.submit(self.captioner.explain, request, result))


@serve.ingress()
class Replica:
    """Holds the model that new requests get. A request that began before a switch ends on the model that it had."""

    def __init__(self, version: str, folder: Path, options: LoadOptions, make_app: AppFactory) -> None:
        _keep_replica_on_loopback()
        self.make_app = make_app
        # All of torch's work stays on one thread: a second would get OpenMP threads of its own, and slow both.
        self.thread = ThreadPoolExecutor(1)
        self.model = HostedModel(version, self.thread.submit(_load, folder, options).result(), self)

    def __serve_build_asgi_app__(self) -> Any:
        app = self.make_app(lambda: self.model)
        gc.freeze()  # a full collection would go through all of torch and transformers in the middle of a request
        return app

    @serve.batch(max_batch_size=BATCH_SIZE, batch_wait_timeout_s=0)  # whatever has arrived meanwhile; none waits
    async def caption(self, jobs: list[Job]) -> list[CaptionResult]:
        return await asyncio.wrap_future(self.thread.submit(_caption_jobs, jobs))

    async def switch(self, version: str, folder: Path, options: LoadOptions) -> None:
        captioner = await asyncio.wrap_future(self.thread.submit(_load, folder, options))
        self.model = HostedModel(version, captioner, self)
        self.thread.submit(_collect_old_models)

    async def version(self) -> str:
        return self.model.version

    async def take_usage(self) -> str:
        return self.model.captioner.take_usage()


class Server:
    """The running deployment, as the process that started it sees it."""

    def __init__(self, replica: Any) -> None:
        self.replica = replica

    def version(self) -> str:
        """Return the version that answers now. A replica that Ray has restarted holds the first one again."""
        return self.replica.version.remote().result()

    def switch(self, version: str, folder: Path, options: LoadOptions) -> None:
        """Load another model, and answer with it once it has written a caption. Raises PoetError if it cannot."""
        try:
            self.replica.switch.remote(version, folder, options).result()
        except RayError as error:
            raise PoetError(f"{version} could not be loaded: {_cause(error)}") from None


@contextmanager
def serving(
    version: str, model: Path, options: LoadOptions, make_app: AppFactory, host: str, port: int, max_queue: int
) -> Iterator[Server]:
    """Serve the application for the length of the block. Raises PoetError if the model cannot be loaded."""
    for name, value in QUIET_RAY.items():
        os.environ.setdefault(name, value)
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
            replica = serve.run(deployment.bind(version, model, options, make_app))
        except RuntimeError as error:
            raise PoetError(f"the model could not be served: {_cause(error)}") from None
        try:
            yield Server(replica)
        finally:
            if inspect_model(model).is_remote:
                _report_usage(replica)


def _load(folder: Path, options: LoadOptions) -> Captioner:
    captioner = load_captioner(folder, options)
    captioner.warm_up()
    return captioner


def _caption_jobs(jobs: list[Job]) -> list[CaptionResult]:
    """Caption a batch, which around a switch holds requests for two models."""
    results = []
    for captioner, run in groupby(jobs, key=lambda job: job[0]):
        results += captioner.caption_batch([request for _, request in run])
    return results


def _collect_old_models() -> None:
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def _cause(error: Exception) -> str:
    """Return the last line of the traceback that Ray puts in an error."""
    return str(error).strip().splitlines()[-1]


def _report_usage(replica: Any) -> None:
    with suppress(RayError, TimeoutError):  # the signal that stops the server may have reached the replica too
        if usage := replica.take_usage.remote().result(timeout_s=SECONDS_TO_REPORT):
            logging.getLogger("poet").warning(usage)


def _keep_replica_on_loopback() -> None:
    """Patch Serve, which opens a replica's own gRPC port on every interface and has no setting for it."""
    from ray.serve._private import replica

    add_port = replica.add_port_to_grpc_server
    replica.add_port_to_grpc_server = lambda server, address: add_port(server, address.replace("[::]", "127.0.0.1"))
