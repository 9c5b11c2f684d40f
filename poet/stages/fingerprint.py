"""Check params.yaml, and hash the code that each stage and model runs."""

from poet.workspace.fingerprints import write_fingerprints
from poet.workspace.layout import Workspace


def run(workspace: Workspace) -> None:
    write_fingerprints(workspace)
