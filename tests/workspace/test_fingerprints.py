"""Which stages run again after a change to Poet's code, to a user's model or to a setting's default."""

import shutil
from contextlib import contextmanager

import pytest
from ruamel.yaml import YAML

from poet import settings
from poet.models.registry import MODELS, Entry, ModelFamily
from poet.workspace import fingerprints
from poet.workspace.layout import Workspace
from tests.support import ROOT, run, set_params

MATRIX = ["poet", "poet-plus", "aa-seq2seq", "aa-hrne", "nearest"]
EVERY_MODEL = {f"train/{model}" for model in MATRIX}


@pytest.fixture
def package(bare, monkeypatch):
    """A copy of Poet's source for the fingerprints to read, in a workspace that trains MATRIX."""
    folder = shutil.copytree(ROOT / "poet", bare / "poet", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(fingerprints, "PACKAGE_FOLDER", folder)
    set_params(bare, matrix={"models": MATRIX})
    yield folder
    forget_sources()


def forget_sources():
    for cached in (fingerprints._source_files, fingerprints._files_of, fingerprints._imports_of):
        cached.cache_clear()


def read_fingerprints(root):
    forget_sources()
    workspace = Workspace(root)
    fingerprints.write_fingerprints(workspace)
    folder = workspace.fingerprint("")
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


@contextmanager
def reruns(root):
    """Yield a set, which afterwards holds the fingerprints that the block changed."""
    before = read_fingerprints(root)
    changed = set()
    yield changed
    after = read_fingerprints(root)
    changed.update(name for name in before if after[name] != before[name])


def append(file, text="# edited"):
    file.write_text(f"{file.read_text()}\n{text}\n")


def reruns_after_editing(package, *patterns):
    with reruns(package.parent) as changed:
        for pattern in patterns:
            files = [path for path in package.glob(pattern) if path.is_file()]
            assert files, pattern
            for file in files:
                append(file)
    return changed


def models_among(names):
    return {name for name in names if name.startswith("train/")}


def test_the_guard_the_page_and_the_view_retrain_nothing(package):
    assert reruns_after_editing(package, "guard/*", "web/*", "inference/*") <= {"text", "evaluate", "report"}


@pytest.mark.parametrize("file", ["guard/claims.py", "guard/materials.txt"])
def test_the_guard_renews_the_lexicon_and_the_scores(package, file):
    assert reruns_after_editing(package, file) - {"report"} == {"text", "evaluate"}


def test_the_lexicon_is_an_input_of_evaluation_and_not_of_training():
    stages = YAML(typ="safe").load(ROOT / "dvc.yaml")["stages"]
    lexicon = "data/text/${item.dataset}/lexicon.json"
    assert lexicon in stages["evaluate"]["deps"]
    assert not any(lexicon.startswith(dependency) for dependency in stages["train"]["deps"])


@pytest.mark.parametrize(
    ("file", "models"),
    [
        ("models/poet.py", {"train/poet"}),
        ("models/baselines/lstm.py", {"train/aa-seq2seq", "train/aa-hrne"}),
        ("models/baselines/nearest.py", {"train/nearest"}),
        ("models/hrl.py", set()),
        ("models/layers.py", EVERY_MODEL),
        ("models/kernels/cpu_loops.py", EVERY_MODEL),
        ("models/kernels/__init__.py", EVERY_MODEL),
        ("models/__init__.py", EVERY_MODEL),
        ("__init__.py", EVERY_MODEL),
        ("training/loop.py", EVERY_MODEL),
        ("features/store.py", EVERY_MODEL),
    ],
)
def test_a_file_retrains_the_models_that_run_it(package, file, models):
    assert models_among(reruns_after_editing(package, file)) == models


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("models/poet.py", {"train/poet"}),
        ("training/loop.py", EVERY_MODEL),
        ("evaluation/report.html", {"report"}),
        ("vision/extractor.py", {"parts"}),
        ("details/fitting.py", {"details"}),
        ("inference/decoding.py", {"evaluate"}),
        ("tracking/runs.py", set()),
        ("models/registry.py", set()),
        ("settings.py", set()),
    ],
)
def test_a_file_reruns_no_other_stage(package, file, stages):
    assert reruns_after_editing(package, file) == stages


@pytest.mark.parametrize(
    ("statement", "is_followed"),
    [
        ("import poet.models.extra.part", True),
        ("import os, poet.models.extra.part as part", True),
        ("from .extra.part import thing", True),
        ("from ..models.extra import part", True),
        ("from . import extra", True),
        ("def lazily():\n    try:\n        pass\n    except OSError:\n        from .extra import part", True),
        ("if TYPE_CHECKING:\n    from .extra import part", False),
        ('"""\nfrom poet.models.extra import part\n"""', False),
    ],
)
def test_every_kind_of_import_is_followed(package, statement, is_followed):
    (package / "models/extra").mkdir()
    (package / "models/extra/__init__.py").write_text("from . import part")
    (package / "models/extra/part.py").touch()
    append(package / "models/poet.py", statement)
    assert reruns_after_editing(package, "models/extra/part.py") == ({"train/poet"} if is_followed else set())


def test_every_data_file_belongs_to_a_module():
    claimed = {file for module in fingerprints._source_files() for file in fingerprints._files_of(module)}
    files = {path for path in fingerprints.PACKAGE_FOLDER.rglob("*.*") if path.suffix not in (".pyc", ".typed")}
    unread_by_stages = set((fingerprints.PACKAGE_FOLDER / "web/static").rglob("*"))
    unclaimed = files - claimed - unread_by_stages
    assert {path for path in unclaimed if path.parent.name not in ("templates", "__pycache__")} == set()


def test_a_family_brings_its_own_trainer_and_captioner(package, monkeypatch):
    family = ModelFamily("poet.training.other:Trainer", "poet.inference.other:Captioner")
    monkeypatch.setitem(MODELS, "nearest", Entry(None, "A family without a network", family=family))
    (package / "training/other.py").touch()
    (package / "inference/other.py").touch()

    assert reruns_after_editing(package, "training/other.py") == {"train/nearest"}
    assert reruns_after_editing(package, "inference/other.py") == {"evaluate"}
    assert reruns_after_editing(package, "training/caption_model.py") == EVERY_MODEL - {"train/nearest"}


def test_another_class_in_the_same_file_retrains(package, monkeypatch):
    with reruns(package.parent) as changed:
        monkeypatch.setitem(MODELS, "aa-hrne", Entry(MODELS["aa-seq2seq"].network, "A changed entry"))
    assert changed == {"train/aa-hrne"}


def test_a_users_model_follows_its_file_its_imports_and_the_trainer(package, bare):
    (bare / "mine.py").write_text("import poet.models.hrl\nraise SystemExit('the file must not be run')")
    set_params(bare, matrix={"models": ["mine", "nearest"]}, models={"mine": {"base": "mine.py:Mine"}})

    assert reruns_after_editing(package, "../mine.py") == {"train/mine"}
    assert reruns_after_editing(package, "models/hrl.py") == {"train/mine"}
    assert reruns_after_editing(package, "training/caption_model.py") == {"train/mine", "train/nearest"}
    assert reruns_after_editing(package, "models/poet.py") == set()


def test_the_guard_does_not_retrain_a_users_family(package, bare):
    shutil.copy(ROOT / "tests/inference/template_family.py", bare)
    set_params(bare, matrix={"models": ["mine"]}, models={"mine": {"base": "template_family.py:TEMPLATES"}})
    assert models_among(reruns_after_editing(package, "guard/*", "inference/*")) == set()


def test_a_syntax_error_in_a_users_model_does_not_stop_the_other_cells(package, bare):
    (bare / "mine.py").write_text("class Mine(")
    set_params(bare, matrix={"models": ["mine", "nearest"]}, models={"mine": {"base": "mine.py:Mine"}})
    assert models_among(read_fingerprints(bare)) == {"train/mine", "train/nearest"}


@contextmanager
def with_default(section, key, value):
    """Change a setting's default, as a later release might."""
    field = section.model_fields[key]
    earlier = field.default

    def set_default(default):
        field.default = default
        for model in (section, settings.Settings):
            model.model_rebuild(force=True)

    set_default(value)
    try:
        yield
    finally:
        set_default(earlier)


def leave_out(root, key):
    lines = (root / "params.yaml").read_text().splitlines(keepends=True)
    (root / "params.yaml").write_text("".join(line for line in lines if not line.startswith(f"  {key}:")))


@pytest.mark.parametrize(
    ("section", "key", "value", "stages"),
    [
        (settings.Rendered, "kind", "lookbook", {"render"}),
        (settings.Dataset, "ctr_unit", "percent", {"curate"}),
        (settings.Filter, "min_pv", 7, {"curate"}),
        (settings.Split, "group_descriptions", True, {"curate"}),
        (settings.Text, "max_aspects", 7, {"text"}),
        (settings.Vision, "frames", 7, {"parts"}),
        (settings.Parts, "count", 7, {"parts"}),
        (settings.Model, "width", 7, EVERY_MODEL),
        (settings.Train, "rl_samples", 7, EVERY_MODEL),
        (settings.Variant, "self_critical", True, EVERY_MODEL),
        (settings.Search, "beams", 7, {"evaluate"}),
    ],
)
def test_a_changed_default_reruns_the_stages_that_use_it(bare, section, key, value, stages):
    set_params(bare, matrix={"models": MATRIX})
    leave_out(bare, key)
    before = read_fingerprints(bare)
    with with_default(section, key, value):
        after = read_fingerprints(bare)
    assert {name for name in before if after[name] != before[name]} == stages


def test_a_default_that_is_overridden_reruns_nothing(bare):
    set_params(bare, models={"nearest": {"train": {"rl_samples": 3}}})
    before = read_fingerprints(bare)
    with with_default(settings.Train, "rl_samples", 7), with_default(settings.Search, "beams", 7):
        after = read_fingerprints(bare)
    assert {name for name in before if after[name] != before[name]} == {"train/poet", "train/poet-plus"}


def test_another_data_set_leaves_the_first_ones_stages_alone(bare):
    with reruns(bare) as changed:
        set_params(bare, datasets={"other": {"language": "en"}}, rendered={"other": {"videos": 7}})
    assert changed == set()


def test_the_stage_imports_no_torch_and_leaves_only_its_output(bare):
    script = "import sys; from poet.stages.__main__ import main; main('fingerprint'); print('torch' in sys.modules)"
    assert run(bare, "python", "-c", script) == "False\n"
    assert {path.name for path in bare.iterdir()} == {".poet", "dvc.yaml", "params.yaml"}
    assert [path.name for path in (bare / ".poet").iterdir()] == ["fingerprints"]
