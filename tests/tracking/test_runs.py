"""The detail measures, from the evaluate stage to the report, `poet results` and MLflow."""

import pytest
from mlflow import MlflowClient

from poet.details.caption import Caption, Doubt
from poet.evaluation.records import read_captions
from poet.inference.loading import load_captioner
from poet.stages import evaluate, fingerprint, report
from poet.tracking.location import local_uri
from poet.tracking.runs import complete_runs
from poet.utils.files import read_json
from poet.workspace.layout import Workspace, finished_cells
from tests.support import poet


def test_results_without_guarded_captions_still_give_a_report(root):
    report.run(Workspace(root))
    (result,) = read_json(root / "reports/results.json")
    assert result["risk_coverage"] == []
    assert "With the guard" not in (root / "reports/report.html").read_text() + poet("results")


@pytest.mark.slow
def test_the_detail_measures_and_their_curve_reach_the_report_and_mlflow(root, monkeypatch):
    workspace = Workspace(root)
    (cell,) = workspace.cells()
    captioner = load_captioner(workspace.outputs(cell).model)
    sure = Caption("对", 0.9)
    unsure = Caption("错", 0.2, (Doubt("错", "图片里看不清"),))

    def get_the_first_wrong(requests):
        results = captioner.generate(requests)
        if not requests[0].wishes.guard:
            return [result._replace(checked=[Caption(result.best, 0)]) for result in results]
        return [result._replace(checked=[sure if index else unsure]) for index, result in enumerate(results)]

    monkeypatch.setattr(captioner, "caption_batch", get_the_first_wrong)
    monkeypatch.setattr(captioner, "stated_values", lambda text: {"kind": {"错" if text == "错" else "对"}})
    monkeypatch.setattr(evaluate, "load_captioner", lambda *_: captioner)
    fingerprint.run(workspace)
    evaluate.run(workspace, cell)
    report.run(workspace)
    run_id = complete_runs(workspace, cell.dataset, finished_cells(workspace))[cell].run_id

    unguarded = read_captions(workspace.outputs(cell).captions)
    assert all("连衣裙" in text for text in unguarded.values())
    one_item = 100 / len(unguarded)
    client = MlflowClient(local_uri(workspace))
    metrics = client.get_run(run_id).data.metrics
    assert metrics["test/guarded/wrong_detail"] == pytest.approx(one_item)
    assert metrics["test/guarded/accepted"] == pytest.approx(100 - one_item)
    assert metrics["test/guarded/accepted_wrong"] == metrics["test/guarded/CIDEr"] == 0 < metrics["test/CIDEr"]
    first, last = sorted(client.get_metric_history(run_id, "risk_coverage/wrong"), key=lambda point: point.step)
    assert (first.value, last.step, last.value) == (0, 100, pytest.approx(one_item))
    table = read_json(root / client.download_artifacts(run_id, "captions.json"))
    assert table["data"][0][-3:] == ["错", 0.2, "错: 图片里看不清"]
    assert "against the share accepted" in workspace.report.read_text()
    assert "accepted_wrong" in poet("results")
