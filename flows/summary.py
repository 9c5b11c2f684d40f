"""A flow run's summary, as Markdown for Prefect's UI."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from poet.evaluation.records import DatasetInfo
from poet.stages.publish import PublishRecord
from poet.utils.files import read_json, read_json_lines
from poet.workspace.layout import Workspace, finished_cells


class Link(str):
    """Markdown that is already safe."""


def _text(value: Any) -> str:
    """Ids, paths and errors stay text."""
    if isinstance(value, Link):
        return value
    return re.sub(r"[^\w\s.,]|_", lambda mark: f"&#{ord(mark[0])};", " ".join(str(value).split()))


def _link(title: str, experiment: str, run: str) -> Link:
    address = os.environ.get("POET_MLFLOW_UI") or os.environ.get("MLFLOW_TRACKING_URI", "")
    address = re.sub(r"//[^/]*@", "//", address) if address.startswith("http") else "http://127.0.0.1:5000"
    return Link(f"[{_text(title)}]({address.rstrip('/')}/#/experiments/{experiment}/runs/{run})")


@dataclass
class Summary:
    blocks: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    def markdown(self) -> str:
        return "\n\n".join(self.blocks)

    def say(self, text: str) -> None:
        self.blocks.append(_text(text))

    def say_first(self, text: str) -> None:
        """Each line as a paragraph, above all that was said before."""
        self.blocks[:0] = map(_text, text.splitlines())

    def link(self, title: str, experiment: str, run: str) -> None:
        self.blocks.append(_link(f"{title}, in MLflow", experiment, run))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        lines = [map(_text, header), ["---"] * len(header), *(map(_text, row) for row in rows)]
        self.blocks.append("\n".join(f"| {' | '.join(cells)} |" for cells in lines))

    def add_data(self, workspace: Workspace, extracted: bool = True) -> None:
        rows = []
        for name in workspace.settings.matrix.datasets:
            data = workspace.data(name)
            funnel = read_json(data.funnel)
            counts = funnel["items"] | {f"dropped {kind}": count for kind, count in funnel["dropped"].items()}
            if data.unmatched.exists():
                counts["traffic ids not in the catalogue"] = sum(1 for _ in read_json_lines(data.unmatched))
            if extracted:
                counts["unreadable"] = sum(1 for _ in read_json_lines(data.failed))
            self.figures |= {f"{name}/{what}": count for what, count in counts.items()}
            rows.append([name, ", ".join(f"{what} {count:,}" for what, count in counts.items())])
        self.table(["Data set", "Rows"], rows)

    def add_cells(self, workspace: Workspace) -> None:
        receipt, rows = PublishRecord.load(PublishRecord.path(workspace)), []
        for done in finished_cells(workspace):
            title = (
                str(done.cell)
                + " (synthetic data)" * DatasetInfo.load(workspace.data(done.cell.dataset).about).synthetic
            )
            scores = (f"{s['CIDEr']:.1f}" if "CIDEr" in s else "-" for s in (done.evaluation.val, done.evaluation.test))
            rows.append([_link(title, *receipt.runs[str(done.cell)]), *scores])
        self.table(["MLflow run", "Validation CIDEr", "Test CIDEr"], rows)
        for verdict in receipt.verdicts:
            self.say(verdict)
        self.link("The report", *receipt.runs["report"])
