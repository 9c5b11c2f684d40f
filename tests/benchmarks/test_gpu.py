"""The GPU benchmark, rehearsed on the CPU."""

import json
import sys

import pytest

from benchmarks import gpu
from benchmarks.gpu import Part, run_parts
from poet.models.registry import MODELS


@pytest.fixture
def run_main(monkeypatch, tmp_path):
    """Rehearse, and return the exit status and the report."""

    def run():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
        monkeypatch.setattr(sys, "argv", ["gpu", "--rehearse", "--json", str(tmp_path / "gpu.json")])
        with pytest.raises(SystemExit) as ending:
            gpu.main()
        return ending.value.code, json.loads((tmp_path / "gpu.json").read_text())

    return run


def test_every_part_passes_in_rehearsal(run_main):
    status, report = run_main()
    assert [part for part in report["parts"] if part["status"] != "passed"] == []
    assert status == 0
    assert report["device"].startswith("cpu")
    assert {f"{name}: round trip" for name in MODELS} <= {part["name"] for part in report["parts"]}
    timed = {part["name"] for part in report["parts"] if any(row["ratio"] > 0 for row in part["rows"])}
    both_ways = {"training", "search", "epoch", "captions"}
    assert timed == {"backbone", *both_ways, *(f"{name} with graphs" for name in both_ways)}


def test_a_part_that_fails_or_cannot_run_stops_no_other(run_main, monkeypatch):
    parts = [
        Part("raises", "builtins:int", "x"),
        Part("crashes", "os:_exit", 1),
        Part("hangs", "time:sleep", 600),
        Part("lacks a package", "importlib:import_module", "not_installed.inner"),
        Part("lacks a module", "importlib:import_module", "poet.renamed"),
        Part("passes", "time:sleep", 0),
    ]
    monkeypatch.setattr(gpu, "all_parts", lambda _: parts)
    monkeypatch.setattr(gpu, "SECONDS_PER_PART", 2)
    status, report = run_main()
    assert status == 1
    assert [part["status"] for part in report["parts"]] == ["failed", "failed", "failed", "not run", "failed", "passed"]
    assert report["parts"][3]["reason"] == "it needs not_installed"


def test_parts_past_the_deadline_fail_without_running():
    (outcome,) = run_parts([Part("late", "time:sleep", 0)], seconds_in_all=0)
    assert (outcome.status, outcome.reason) == ("failed", "no time was left")
