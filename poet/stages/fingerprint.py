"""Check params.yaml, and hash the code and the settings behind each stage and model."""

from poet.workspace.fingerprints import write_fingerprints
from poet.workspace.layout import Workspace


def run(workspace: Workspace) -> None:
    write_fingerprints(workspace)
