import sys

import pytest

from tests.support import ROOT, run


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("poet.evaluation.metrics", "poet.guard"),  # or an edit to the guard would retrain every model
        ("poet.evaluation.meteor", "numpy"),  # every `dvc repro` imports it
        ("poet.evaluation.records", "numpy"),  # every command imports it
    ],
)
def test_a_module_does_not_import(module, unwanted):
    imported = run(ROOT, sys.executable, "-c", f"import sys, {module}; print(*sys.modules)").split()
    assert module in imported
    assert unwanted not in imported
