"""Captions for a catalogue, as a flow."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from prefect import flow
from pydantic import Field

from flows.parameters import name_fields
from flows.runs import Run, recorded_run
from flows.stages import run_command
from poet.guard.constraints import MAX_CANDIDATES
from poet.inference.job_summary import SUMMARY_VARIABLE, JobSummary
from poet.utils.processes import python

# The form's field for each option of `poet caption`.
FIELDS = {
    "--out": "out",
    "--model": "model",
    "--candidates": "candidates",
    "--ban": "banned",
    "--max-length": "max_length",
    "--for-import": "for_import",
    "--overwrite": "overwrite",
    "--accepted": "accepted",
    "--allow-host": "allow_hosts",
    "--column": "columns",
    "--media": "media",
    "--encoding": "encoding",
}


@flow(name="poet")
def caption(
    catalog: Annotated[str, Field(description="Catalogue: a sheet, an export, a folder of clips, or an s3:// address")],
    out: Annotated[str, Field(description="Output file: a new .xlsx, .csv, .jsonl or .parquet file")],
    model: Annotated[
        str | None, Field(description="Model: one of params.yaml, a folder, a URI or a hub name; the champion if empty")
    ] = "",
    candidates: Annotated[int, Field(description="Captions for each product", ge=1, le=MAX_CANDIDATES)] = 1,
    banned: Annotated[list[str] | None, Field(description="Banned words")] = None,
    max_length: Annotated[int | None, Field(description="Most characters", ge=1)] = None,
    for_import: Annotated[
        bool, Field(description="For import: make the output the file that the platform imports")
    ] = False,
    overwrite: Annotated[
        bool, Field(description="Overwrite: for import, also the products with a description")
    ] = False,
    accepted: Annotated[str | None, Field(description="Reviewed sheet: for import, take its captions")] = "",
    allow_hosts: Annotated[list[str] | None, Field(description="Allowed hosts: private ones that serve media")] = None,
    columns: Annotated[list[str] | None, Field(description="Columns: your headers, such as id=SKU")] = None,
    media: Annotated[str | None, Field(description="Folder of clips: matched to rows by file stem")] = "",
    encoding: Annotated[str | None, Field(description="Encoding: such as gb18030; detected if empty")] = "",
) -> None:
    """Write a description for each row, and count those that need review.

    Paths are relative to the workspace. A rerun carries on where it stopped.
    """
    options = [("out", out), ("model", model), ("candidates", candidates), ("max-length", max_length)]
    options += [("ban", word) for word in banned or ()]
    options += [("accepted", accepted), *(("allow-host", host) for host in allow_hosts or ())]
    options += [("media", media), ("encoding", encoding), *(("column", column) for column in columns or ())]
    flags = [f"--{name}={value}" for name, value in options if value]
    flags += [flag for flag, is_set in (("--for-import", for_import), ("--overwrite", overwrite)) if is_set]
    with recorded_run(fields=FIELDS) as run:
        _run_job(run, python("poet", "caption", *flags, "--", catalog))


def _run_job(run: Run, command: list[str]) -> None:
    with TemporaryDirectory() as scratch:
        summary_file = Path(scratch) / "summary.json"
        try:
            for line in run_command(run.workspace, "captioning", command, {SUMMARY_VARIABLE: str(summary_file)}):
                run.summary.add_text(name_fields(line, FIELDS))
        finally:
            if summary_file.exists():  # a job whose rows all failed has one too
                run.summary.add_captions(JobSummary.load(summary_file))
