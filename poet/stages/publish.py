"""Bring MLflow up to date from the outputs, which may have come from a cache or from `dvc pull`.

Safe to repeat. It is the only stage that moves an alias.
"""

from poet.files import digest, file_digest, write_text
from poet.tracking.location import local_store, tracking_uri
from poet.workspace.layout import Workspace
from poet.workspace.records import by_dataset, finished_cells


def run(workspace: Workspace, force: bool = False) -> None:
    finished = finished_cells(workspace)
    # Loading MLflow takes seconds, so a receipt says when it has all of this already.
    receipt = local_store(workspace) / "published.txt"
    evaluations = [file_digest(workspace.outputs(done.cell).evaluation) for done in finished]
    state = digest(tracking_uri(workspace), evaluations, file_digest(workspace.report))
    if not force and receipt.exists() and receipt.read_text() == state:
        print("MLflow is up to date")
        return
    from poet.stages.champion import hold_contest
    from poet.tracking.reports import log_report
    from poet.tracking.runs import complete_runs

    for dataset, cells in by_dataset(finished).items():
        run_ids = complete_runs(workspace, dataset, cells)
        print(f"{dataset}: {hold_contest(workspace, cells, run_ids)}")
    log_report(workspace)
    write_text(receipt, state)
