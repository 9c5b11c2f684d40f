from poet.evaluation.records import TrainingRecord
from poet.stages import curves
from poet.workspace.layout import Workspace
from tests.support import set_params

HISTORY = [{"val/loss": 2.5, "seconds": 9}, {"val/loss": 2.0, "val/reward": 0.5, "seconds": 9}]


def test_each_metric_has_its_own_epochs_and_a_look_up_or_a_failed_cell_has_no_curve(bare):
    set_params(bare, matrix={"datasets": ["sample"], "models": ["hrl", "nearest", "poet"], "seeds": [0]})
    workspace = Workspace(bare)
    for cell, history in zip(workspace.cells(), [HISTORY, []], strict=False):
        TrainingRecord("", {}, "val/loss", 1, history, 0).save(workspace.outputs(cell).training)

    curves.run(workspace)

    written = {str(file.relative_to(workspace.curves)): file.read_text() for file in workspace.curves.rglob("*.csv")}
    assert written == {
        "sample/hrl/0/val/loss.csv": "epoch,val/loss\n1,2.5\n2,2.0\n",
        "sample/hrl/0/val/reward.csv": "epoch,val/reward\n2,0.5\n",
    }
