"""Captions for a catalogue, as a flow."""

from typing import Annotated

from prefect import flow
from pydantic import Field

from flows.runs import recorded_run
from flows.stages import run_command
from poet.guard.constraints import MAX_CANDIDATES
from poet.utils.processes import python


@flow(name="poet")
def caption(
    catalog: Annotated[str, Field(description="Catalogue: a sheet, an export, a folder of clips, or an s3:// address")],
    out: Annotated[str, Field(description="Output file: a new .xlsx, .csv, .jsonl or .parquet file")],
    model: Annotated[str | None, Field(description="Model: a folder, URI or hub name; the champion if empty")] = None,
    candidates: Annotated[int, Field(description="Captions for each product", ge=1, le=MAX_CANDIDATES)] = 1,
    banned: Annotated[list[str] | None, Field(description="Banned words")] = None,
    max_length: Annotated[int | None, Field(description="Most characters", ge=1)] = None,
    for_import: Annotated[
        bool, Field(description="For import: make the output the file that the platform imports")
    ] = False,
    overwrite: Annotated[
        bool, Field(description="Overwrite: for import, also the products with a description")
    ] = False,
    accepted: Annotated[str | None, Field(description="Reviewed sheet: for import, take its captions")] = None,
    allow_hosts: Annotated[list[str] | None, Field(description="Allowed hosts: private ones that serve media")] = None,
) -> None:
    """Write a description for each row, and count those that need review.

    Paths are relative to the workspace. A rerun carries on where it stopped.
    """
    options = [("out", out), ("model", model), ("candidates", candidates), ("max-length", max_length)]
    options += [("ban", word) for word in banned or ()]
    options += [("accepted", accepted), *(("allow-host", host) for host in allow_hosts or ())]
    flags = [f"--{name}={value}" for name, value in options if value]
    flags += [flag for flag, is_set in (("--for-import", for_import), ("--overwrite", overwrite)) if is_set]
    with recorded_run() as run:
        for line in run_command(run.workspace, "captioning", python("poet", "caption", *flags, "--", catalog)):
            run.summary.add_text(line)
