"""Whose a registered model is, and what it needs in order to load."""

import ast
import sys
from importlib.metadata import packages_distributions, requires

import pytest
from mlflow import MlflowClient
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from poet import Captioner
from poet.tracking.registry import REQUIREMENTS
from poet.workspace.layout import Workspace
from tests.stored import unpack
from tests.support import ROOT, poet
from tests.tracking.support import ASPECTS, PHOTO, reproduce

LOADED_WITH_A_MODEL = ["poet.tracking.pyfunc", "poet.inference.loading", "poet.inference.caption_model"]


def imported_at_module_level(modules):
    """Return the top-level names that these modules import, directly or through Poet's other modules."""
    seen = set()
    waiting = list(modules)
    while waiting:
        module = waiting.pop()
        if not module or module in seen:
            continue
        seen.add(module)
        waiting.append(module.rpartition(".")[0])
        path = ROOT.joinpath(*module.split("."))
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if not file.is_file():
            continue
        for statement in ast.parse(file.read_text()).body:
            if isinstance(statement, ast.Import):
                waiting += [alias.name for alias in statement.names]
            elif isinstance(statement, ast.ImportFrom):
                waiting += [f"{statement.module}.{alias.name}" for alias in statement.names]
    return {module.partition(".")[0] for module in seen}


def with_dependencies(packages):
    found = set()
    waiting = list(packages)
    while waiting:
        package = canonicalize_name(waiting.pop())
        if package not in found:
            found.add(package)
            needs = map(Requirement, requires(package) or ())
            waiting += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return found


def test_a_versions_requirements_bring_all_that_loading_it_imports():
    installed = with_dependencies(["mlflow", *REQUIREMENTS])
    providers = packages_distributions()
    names = imported_at_module_level(LOADED_WITH_A_MODEL) - sys.stdlib_module_names - {"poet"}
    missing = [name for name in names if installed.isdisjoint(map(canonicalize_name, providers[name]))]
    assert "torch" in names
    assert missing == []


@pytest.mark.slow
def test_two_workspaces_on_one_mlflow_keep_their_own_champions(tmp_path, monkeypatch):
    first, second = (unpack(commit, tmp_path / commit).root for commit in ("dbbcf10", "8f3dbf8"))
    shared = f"sqlite:///{tmp_path}/shared.db"
    for experiment in ("shop", "Reports and ratings"):
        MlflowClient(shared).create_experiment(experiment, (tmp_path / "files").as_uri())
    monkeypatch.setenv("MLFLOW_TRACKING_URI", shared)
    catalog = second / "data/raw/shop/catalog.csv"
    catalog.write_text(catalog.read_text().replace("连衣裙", "衬衫"))
    for root, garment in ((first, "连衣裙"), (second, "衬衫"), (first, "连衣裙")):
        monkeypatch.chdir(root)
        reproduce(root, ["nearest"])
        assert garment in Captioner.load().caption(PHOTO, ASPECTS)
    assert len(MlflowClient(shared).search_registered_models()) == 2


@pytest.mark.slow
def test_every_new_workspace_has_an_id_of_its_own(tmp_path):
    for name in ("a", "b"):
        poet("init", tmp_path / name)
    assert len({Workspace(tmp_path / name).settings.workspace_id for name in ("a", "b")} - {None}) == 2
