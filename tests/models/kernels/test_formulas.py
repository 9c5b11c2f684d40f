"""When the formulas that a GPU runs are compiled."""

import pytest
import torch

from poet.models.kernels import formulas


@pytest.mark.parametrize("has_compiler", [True, False])
def test_a_formula_compiles_once_it_is_busy_and_survives_a_missing_compiler(has_compiler, monkeypatch):
    def compiled(pairs):
        if not has_compiler:
            raise RuntimeError("no compiler")
        return "compiled"

    monkeypatch.setattr(torch, "compile", lambda formula, dynamic: compiled)
    formula = formulas.compiled_once_busy(lambda pairs: pairs)(lambda pairs: "eager")
    results = [formula(0.6 * formulas.PAIRS_BEFORE_COMPILING) for _ in range(3)]
    once_busy = "compiled" if has_compiler else "eager"
    assert results == ["eager", once_busy, once_busy]
