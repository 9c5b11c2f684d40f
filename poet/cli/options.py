"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError

from poet.errors import PoetError
from poet.settings import Dataset, describe_errors
from poet.workspace.layout import Workspace

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="NAME=YOURS", help="Your header for a column; repeatable.")
]
CtrUnit = Annotated[Literal["auto", "fraction", "percent"], typer.Option(help="How to read a ctr that has no %.")]
Encoding = Annotated[
    str | None, typer.Option(help="Of a text file that is not Unicode, such as gb18030. Default: detected.")
]
LanguageChoice = Annotated[
    Literal["auto", "zh", "en"], typer.Option("--language", help="To learn; rows in the other are left out.")
]
Clips = Annotated[
    Path | None, typer.Option("--media", metavar="DIR", help="A folder of clips, matched to rows by file stem.")
]
AllowHosts = Annotated[
    list[str] | None,
    typer.Option("--allow-host", metavar="HOST", help="Download media from here though it is not public; repeatable."),
]
NoFilter = Annotated[bool, typer.Option("--no-filter", help="Keep rows whatever their traffic.")]
TrustCode = Annotated[bool, typer.Option("--trust-code", help="Run the Python class that a model may hold.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]
DatasetName = Annotated[str | None, typer.Option("--dataset", help="Default: the first in params.yaml.")]


def resolve_dataset_name(workspace: Workspace, dataset: str | None) -> str:
    """Return the data set that --dataset names, or else the matrix's first. Raises PoetError for an unknown one."""
    if dataset is not None and dataset not in workspace.settings.datasets:
        raise PoetError(f"params.yaml has no data set {dataset!r}")
    return dataset or workspace.settings.matrix.datasets[0]


def allowed_hosts(named: list[str] | None) -> list[str]:
    """Return the hosts that --allow-host names, and those that the data sets of a workspace here allow."""
    workspace = Workspace.find()
    datasets = workspace.settings.datasets.values() if workspace else ()
    stored = [host for dataset in datasets for host in dataset.allow_hosts]
    return dataset_from_options(None, allow_hosts=[*stored, *(named or ())]).allow_hosts


def parse_assignments(arguments: list[str] | None, option: str) -> dict[str, str]:
    """Parse the NAME=VALUE arguments of a repeatable option. Raises PoetError for one without `=`."""
    values = {}
    for argument in arguments or []:
        name, equals_sign, value = argument.partition("=")
        if not equals_sign:
            raise PoetError(f"{option} takes NAME=VALUE, not {argument!r}")
        values[name] = value
    return values


def dataset_from_options(
    columns: list[str] | None, ctr_unit: str = "auto", clips: Path | None = None, **more: Any
) -> Dataset:
    """Return the data set settings that a command's options describe. Raises PoetError if they are not valid."""
    fields = {
        "columns": parse_assignments(columns, "--column"),
        "ctr_unit": ctr_unit,
        "clips": str(clips.resolve()) if clips else None,
        **more,
    }
    try:
        return Dataset.model_validate(fields)
    except ValidationError as error:
        raise PoetError(describe_errors(error)) from None
