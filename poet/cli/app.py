"""The `poet` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import io
import logging
import sys

import typer

from poet.cli import captioning, comparing, datasets, inspecting, ratings, review, services, tagging, tuning, workspaces
from poet.errors import exit_on_error
from poet.tracking.location import relocate_artifacts
from poet.utils.environment import configure_process
from poet.workspace.credentials import use_running_s3
from poet.workspace.layout import Workspace

app = typer.Typer(
    help="Marketing descriptions from product videos and the seller's aspects.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for module in (workspaces, inspecting, tuning, comparing, captioning, review, tagging, services, datasets, ratings):
    app.add_typer(module.commands)


@app.callback()
def before_any_command() -> None:
    if workspace := Workspace.find():
        relocate_artifacts(workspace)


def main() -> None:
    """Run the `poet` command."""
    configure_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # captions and JSON, whatever the locale
    notes = logging.StreamHandler()
    notes.setFormatter(logging.Formatter("note: %(message)s"))
    logging.getLogger("poet").addHandler(notes)
    with exit_on_error():
        use_running_s3(Workspace.find())
        app()
