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
NoFilter = Annotated[bool, typer.Option("--no-filter", help="Keep rows whatever their traffic.")]
Port = Annotated[int, typer.Option(min=1, max=65535)]
DatasetName = Annotated[str | None, typer.Option("--dataset", help="Default: the first in params.yaml.")]


def chosen_dataset(workspace: Workspace, dataset: str | None) -> str:
    if dataset is not None and dataset not in workspace.settings.datasets:
        raise PoetError(f"params.yaml has no data set {dataset!r}")
    return dataset or workspace.settings.matrix.datasets[0]


def pairs(written: list[str] | None, option: str) -> dict[str, str]:
    if bad := [text for text in written or [] if "=" not in text]:
        raise PoetError(f"{option} takes NAME=VALUE, not {bad[0]!r}")
    return dict(text.split("=", 1) for text in written or [])


def dataset_from(columns: list[str] | None, ctr_unit: str = "auto", clips: Path | None = None, **more: Any) -> Dataset:
    try:
        return Dataset.model_validate(
            {"columns": pairs(columns, "--column"), "ctr_unit": ctr_unit, "clips": clips and str(clips.resolve())}
            | more
        )
    except ValidationError as error:
        raise PoetError(describe_errors(error)) from None
