"""The detail measures, from the evaluate stage to the report, `poet results` and MLflow."""

import json
import math
from unittest.mock import Mock

import pytest

from poet.details.caption import Caption, Doubt
from poet.evaluation.records import read_captions
from poet.inference.loading import load_captioner
from poet.stages import evaluate, report
from poet.tracking import runs
from poet.utils.files import read_json
from poet.workspace.layout import Workspace
from tests.support import poet


def test_the_detail_measures_and_their_curve_reach_the_report_and_mlflow(root, monkeypatch):
    workspace = Workspace(root)
    (cell,) = workspace.cells()
    report.run(workspace)  # on the results of an earlier release
    assert "With the guard" not in workspace.report.read_text() + poet("results")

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
    evaluate.run(workspace, cell)
    report.run(workspace)

    unguarded = read_captions(workspace.outputs(cell).captions)
    assert all("连衣裙" in text for text in unguarded.values())
    one_item = 100 / len(unguarded)
    (result,) = read_json(workspace.results)
    metrics = result["metrics"]
    assert metrics["guarded/wrong_detail"] == pytest.approx(one_item)
    assert metrics["guarded/accepted"] == pytest.approx(100 - one_item)
    assert metrics["guarded/accepted_wrong"] == metrics["guarded/ROUGE_L"] == 0 < metrics["ROUGE_L"]
    assert "against the share accepted" in workspace.report.read_text()
    assert "accepted_wrong" in poet("results")

    run = Mock()
    runs._log_risk_coverage(run, result["risk_coverage"])
    runs._log_captions(run, workspace.outputs(cell))
    (by_step,) = run.log_metrics.call_args.args
    assert [values["risk_coverage/wrong"] for values in by_step.values()] == [0, pytest.approx(one_item)]
    assert list(by_step) == [math.ceil(100 - one_item), 100]
    table = json.loads(run.client.log_text.call_args.args[1])
    assert table["data"][0][-3:] == ["错", 0.2, "错: 图片里看不清"]
