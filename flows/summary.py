"""A flow run's summary, as Markdown for Prefect's UI."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from poet.evaluation.records import DatasetInfo
from poet.inference.job_summary import JobSummary
from poet.stages.publish import PublishRecord
from poet.tracking.location import ui_page
from poet.utils.files import read_json, read_json_lines
from poet.workspace.layout import Workspace, finished_cells

DEFAULT_MLFLOW_UI = "http://127.0.0.1:5000"
TEST_COLUMNS = {
    "CIDEr": "Test CIDEr",
    "guarded/CIDEr": "With the guard",
    "guarded/wrong_detail": "Percent with a wrong detail",
    "guarded/accepted": "Percent that need no review",
}


@dataclass
class Summary:
    """Markdown blocks for Prefect's UI, and figures for MLflow. Whatever is added is escaped."""

    blocks: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)

    def markdown(self) -> str:
        return "\n\n".join(self.blocks)

    def add_text(self, text: str) -> None:
        self.blocks.append(_escape(text))

    def prepend(self, text: str) -> None:
        """Put each line, as a paragraph, above all that was added before."""
        self.blocks[:0] = map(_escape, text.splitlines())

    def add_link(self, title: str, experiment_id: str, run_id: str = "") -> None:
        """Add a link to an MLflow run, or to all runs of an experiment."""
        self.blocks.append(_run_link(f"{title}, in MLflow", experiment_id, run_id))

    def add_table(self, header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        rule = [_Markdown("---")] * len(header)
        self.blocks.append("\n".join(_table_row(row) for row in (header, rule, *rows)))

    def add_data(self, workspace: Workspace, extracted: bool = True) -> None:
        """Add each data set's counts of rows, as a table and as figures."""
        rows = []
        for name in workspace.settings.matrix.datasets:
            counts = _row_counts(workspace, name, extracted)
            self.figures |= {f"{name}/{what}": count for what, count in counts.items()}
            rows.append([name, ", ".join(f"{what} {count:,}" for what, count in counts.items())])
        self.add_table(["Data set", "Rows"], rows)

    def add_cells(self, workspace: Workspace) -> None:
        """Add each finished cell's scores, what became of the champion, and a link to the report."""
        published = PublishRecord.load(PublishRecord.path(workspace))
        rows = []
        experiments = {}
        for done in finished_cells(workspace):
            experiments[done.cell.dataset], _ = published.runs[str(done.cell)]
            is_synthetic = DatasetInfo.load(workspace.data(done.cell.dataset).about).synthetic
            title = f"{done.cell} (synthetic data)" if is_synthetic else str(done.cell)
            link = _run_link(title, *published.runs[str(done.cell)])
            test_scores = [_score(done.evaluation.test, name) for name in TEST_COLUMNS]
            rows.append([link, _score(done.evaluation.val, "CIDEr"), *test_scores])
        self.add_table(["MLflow run", "Validation CIDEr", *TEST_COLUMNS.values()], rows)
        for verdict in published.verdicts:
            self.add_text(verdict)
        self.add_link("The report", *published.runs["report"])
        for dataset, experiment_id in experiments.items():
            self.add_link(f"All runs on {dataset}", experiment_id)

    def add_captions(self, job: JobSummary) -> None:
        """Add a caption job's model, the commonest causes of its failed rows, and its first captions."""
        self.figures |= {"rows": job.rows, "failed": job.failed, "to review": job.to_review}
        self.add_text(f"Model: {job.model}")
        if job.causes:
            self.add_table(["Failed rows", "Commonest causes, each by an example"], job.causes)
        if job.samples:
            rows = [[product, text, "yes" if doubted else "no"] for product, text, doubted in job.samples]
            self.add_table(["Product", "Caption", "Needs review"], rows)


class _Markdown(str):
    """Text that needs no escaping."""


def _escape(value: Any) -> str:
    """Return a value as one line in which Markdown finds no markup, so that ids, paths and errors stay text."""
    if isinstance(value, _Markdown):
        return value
    line = " ".join(str(value).split())
    return re.sub(r"[^\w\s.,]|_", lambda mark: f"&#{ord(mark[0])};", line)


def _table_row(cells: Iterable[Any]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _run_link(title: str, experiment_id: str, run_id: str) -> _Markdown:
    return _Markdown(f"[{_escape(title)}]({ui_page(_mlflow_ui(), experiment_id, run_id)})")


def _mlflow_ui() -> str:
    """Return the address of MLflow's UI, without any login that it holds."""
    address = os.environ.get("POET_MLFLOW_UI") or os.environ.get("MLFLOW_TRACKING_URI", "")
    if not address.startswith("http"):
        return DEFAULT_MLFLOW_UI
    return re.sub(r"//[^/]*@", "//", address).rstrip("/")


def _row_counts(workspace: Workspace, dataset: str, extracted: bool) -> dict[str, int]:
    data = workspace.data(dataset)
    funnel = read_json(data.funnel)
    counts = funnel["items"] | {f"dropped {kind}": count for kind, count in funnel["dropped"].items()}
    if data.unmatched.exists():
        counts["traffic ids not in the catalogue"] = sum(1 for _ in read_json_lines(data.unmatched))
    if extracted:
        counts["unreadable"] = sum(1 for _ in read_json_lines(data.failed))
    return counts


def _score(scores: dict[str, float], name: str) -> str:
    return f"{scores[name]:.1f}" if name in scores else "-"
