"""Runs a long catalogue job on Ray's workers."""

from poet.cluster import cluster_address
from poet.inference import catalog_job
from poet.inference.catalog_io import RowResult, RowTask
from poet.inference.catalog_job import CaptionJob, FinishedRows
from poet.inference.loading import inspect_model
from poet.models.config import EXTRACTOR_FOLDER

ROWS_WORTH_A_CLUSTER = 256  # for fewer, starting Ray takes longer than it saves


def run_where_fastest(tasks: list[RowTask], job: CaptionJob) -> FinishedRows:
    """Caption the rows on Ray if a cluster is running or is worth starting, and otherwise in this process."""
    if not cluster_address() and len(tasks) < ROWS_WORTH_A_CLUSTER:
        return catalog_job.run_here(tasks, job)
    models = [inspect_model(own.model.path) for own in (job, *job.further.values())]
    # For a chat server, workers would multiply the requests at once, and each would need the key.
    is_remote = any(model.is_remote for model in models)
    fills_this_machine = not cluster_address() and any(model.uses_every_core for model in models)
    return catalog_job.run_here(tasks, job) if is_remote or fills_this_machine else _run_on_ray(tasks, job)


def _run_on_ray(tasks: list[RowTask], job: CaptionJob) -> FinishedRows:
    from poet.cluster.connection import ray_cluster
    from poet.cluster.tasks import CRASHED, map_tasks, stage_media, stage_model

    with ray_cluster() as cluster:
        staged_job = job.staged(lambda folder: stage_model(folder, folder / EXTRACTOR_FOLDER, cluster))
        staged_tasks = (task._replace(media=[stage_media(file, cluster) for file in task.media]) for task in tasks)
        batches = map_tasks(_caption_rows, staged_tasks, len(tasks), catalog_job.ROWS_PER_TASK, cluster, staged_job)
        for batch, results in batches:
            yield list(zip(batch, results or [RowResult([], CRASHED)], strict=True))


def _caption_rows(tasks: list[RowTask], job: CaptionJob) -> list[RowResult]:
    """Defined here so that a worker imports this package, which configures its process."""
    return catalog_job.caption_rows(tasks, job)
