"""`poet upgrade` on the workspaces that earlier releases wrote, as they were and as a user may have edited them."""

import pytest
from ruamel.yaml import YAML

from poet.errors import PoetError
from poet.models.registry import MODELS
from poet.utils.files import folder_digest
from poet.workspace import upgrade
from poet.workspace.creation import read_template
from poet.workspace.git import workspace_id
from poet.workspace.layout import Workspace
from tests.stored import unpack
from tests.support import poet

FILES = ("params.yaml", "dvc.yaml", ".gitignore")
LEXICON = "data/text/${item.dataset}/lexicon.json"
OWN_STAGE = """
  # Runs on Fridays.
  export:
      cmd: 'cp reports/report.html /shared'   # not Poet's
      deps: [reports/report.html]
"""
every_release = pytest.mark.parametrize("root", ["d758295", "8f3dbf8", "dbbcf10", "a22b3c5"], indirect=True)


@pytest.fixture
def root(request, tmp_path, monkeypatch):
    """A stored workspace without its MLflow: by default the last whose dvc.yaml has something to retire."""
    root = unpack(getattr(request, "param", "dbbcf10"), tmp_path).root
    (root / ".poet/mlflow").rename(tmp_path / "mlflow")
    monkeypatch.chdir(root)
    return root


def contents(root):
    return {name: (root / name).read_bytes() for name in FILES}


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def stages(root):
    return YAML(typ="safe").load(root / "dvc.yaml")["stages"]


@every_release
def test_the_pipeline_becomes_the_template_and_every_model_can_be_named(root):
    output = poet("upgrade")
    assert (root / "dvc.yaml").read_text() == read_template("pipeline.yaml")
    assert set(MODELS) <= set(Workspace(root).settings.models)
    assert "\n+  details:\n" in output
    assert "\n+/data/details\n" in output
    assert not (root / ".poet/mlflow").exists()


@pytest.mark.parametrize("root", ["d758295", "8f3dbf8", "dbbcf10"], indirect=True)
def test_a_new_dependency_and_a_new_section_are_shown(root):
    output = poet("upgrade")
    assert f"\n+      - {LEXICON}\n" in output
    assert "\n+guard:  # for every caption\n" in output


@every_release
def test_no_setting_and_no_line_of_params_changes(root):
    before = Workspace(root).settings
    identity = workspace_id(Workspace(root))
    old_lines = (root / "params.yaml").read_text().splitlines()

    poet("upgrade")

    after = Workspace(root).settings
    assert after.model_dump(exclude={"models"}) == before.model_dump(exclude={"models"})
    assert {name: after.models[name] for name in before.models} == before.models
    assert after.split.group_descriptions == ("group_descriptions: true" in "\n".join(old_lines))
    assert workspace_id(Workspace(root)) == identity
    new_lines = iter((root / "params.yaml").read_text().splitlines())
    assert all(line in new_lines for line in old_lines)  # in their order


@every_release
def test_a_second_upgrade_changes_nothing(root):
    poet("upgrade")
    upgraded = contents(root)
    assert poet("upgrade") == "The workspace is up to date.\n"
    assert contents(root) == upgraded


def test_a_new_workspace_is_up_to_date(tmp_path, monkeypatch):
    poet("init", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert poet("upgrade") == "The workspace is up to date.\n"


def test_a_dry_run_shows_the_same_difference_and_writes_nothing(root):
    before = folder_digest(root)
    shown = poet("upgrade", "--dry-run")
    assert folder_digest(root) == before
    assert shown.splitlines()[:-1] == poet("upgrade").splitlines()[:-1]


def test_the_users_stages_dependencies_options_and_comments_stay(root):
    def customise(file):
        edit(file, "stages:\n", f"stages:{OWN_STAGE}")
        edit(file, "cmd: python -m poet.stages train", "cmd: nice python -m poet.stages train")
        edit(file, "    params: [search]", "      - notes.txt  # mine\n    params: [search]\n    frozen: true")
        edit(file, "- reports/report.html\n", "- reports/report.html: {push: false}\n")
        edit(file, "  evaluate:", "  score:")
        edit(file, "python -m poet.stages publish", "echo nothing is published")
        edit(file, "[reports/results.json, reports/report.html]", "[]")

    expected = root.parent / "expected.yaml"
    expected.write_text(read_template("pipeline.yaml"))
    customise(expected)
    customise(root / "dvc.yaml")
    poet("upgrade")
    assert (root / "dvc.yaml").read_text() == expected.read_text()


def test_a_comment_on_a_removed_line_stays(root):
    edit(root / "dvc.yaml", LEXICON, f"{LEXICON}  # added for 0.3")
    poet("upgrade")
    assert "codec.json\n      # added for 0.3\n" in (root / "dvc.yaml").read_text()


@pytest.mark.parametrize("root", ["d758295", "dbbcf10"], indirect=True)
@pytest.mark.parametrize("is_flow_style", [True, False])
def test_files_that_a_tool_has_reformatted_are_upgraded_too(root, is_flow_style):
    yaml = YAML(typ="safe")
    yaml.default_flow_style = is_flow_style
    for name in ("dvc.yaml", "params.yaml"):
        yaml.dump(yaml.load(root / name), root / name)
    poet("upgrade")
    assert stages(root) == yaml.load(read_template("pipeline.yaml"))["stages"]
    assert set(MODELS) <= set(Workspace(root).settings.models)


def test_line_endings_permissions_and_links_stay(root):
    target = (root / "dvc.yaml").rename(root.parent / "shared.yaml")
    target.write_bytes(target.read_bytes().replace(b"\n", b"\r\n"))
    target.chmod(0o640)
    (root / "dvc.yaml").symlink_to(target)
    poet("upgrade")
    assert target.read_bytes() == read_template("pipeline.yaml").replace("\n", "\r\n").encode()
    assert target.stat().st_mode & 0o777 == 0o640


def test_a_missing_section_gets_the_defaults_and_not_the_samples_values(root):
    edit(root / "params.yaml", "model:  # shared by all models\n  width: 16\n  dropout: 0.0\n", "")
    before = Workspace(root).settings.model
    poet("upgrade")
    assert YAML(typ="safe").load(root / "params.yaml")["model"] == before.model_dump()


def test_gitignore_gains_only_what_the_user_has_not_decided(root):
    kept = read_template("gitignore.txt").replace("/.poet\n", "").replace("/models", "!/models") + "*.bak"
    (root / ".gitignore").write_text(kept)
    poet("upgrade")
    assert (root / ".gitignore").read_text() == f"{kept}\n/.poet\n"


def test_a_later_release_adds_a_stage_and_retires_a_command(root, monkeypatch):
    later = read_template("pipeline.yaml").replace("poet.stages report", "poet.stages report --all")
    later = later.replace("  publish:", "  tag:\n    cmd: python -m poet.stages tag  # new\n\n  publish:")
    later = later.replace("    params: [matrix]\n", "    params: [matrix]\n    always_changed: true\n")
    retired = upgrade.Retired("report", "cmd", "python -m poet.stages report")
    monkeypatch.setattr(upgrade, "RETIRED", (*upgrade.RETIRED, retired))
    monkeypatch.setattr(
        upgrade, "read_template", lambda name: later if name == "pipeline.yaml" else read_template(name)
    )
    poet("upgrade")
    assert (root / "dvc.yaml").read_text() == later


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("dvc.yaml", "stages:\n", "stages: [\n", "dvc.yaml is not valid YAML"),
        ("dvc.yaml", "stages:\n", "steps:\n", "dvc.yaml has no stages"),
        ("dvc.yaml", "params: [search]", "params: search", "stages.evaluate.params cannot be upgraded"),
        ("params.yaml", "matrix:", "matrix: [", "params.yaml is not valid YAML"),
        ("params.yaml", "beams:", "beans:", "search.beans: no such setting"),
    ],
)
def test_a_bad_file_is_named_and_nothing_changes(root, name, old, new, message):
    edit(root / name, old, new)
    before = contents(root)
    with pytest.raises(PoetError, match=message):
        poet("upgrade")
    assert contents(root) == before


def test_a_list_that_the_users_stage_shares_is_not_changed_under_it(root):
    first_dependency = "\n      - .poet/fingerprints/evaluate"
    edit(root / "dvc.yaml", f"deps:{first_dependency}", f"deps: &inputs{first_dependency}")
    edit(root / "dvc.yaml", "  publish:", "  mine: {cmd: ls, deps: *inputs}\n  publish:")
    before = contents(root)
    with pytest.raises(PoetError, match=r"stages\.evaluate\.deps cannot be upgraded"):
        poet("upgrade")
    assert contents(root) == before


def test_an_unreadable_file_is_named(root):
    (root / "params.yaml").write_bytes("# 设置".encode("gb18030"))
    with pytest.raises(PoetError, match="is not UTF-8"):
        poet("upgrade")
    (root / "params.yaml").unlink()
    with pytest.raises(PoetError, match=r"cannot read params\.yaml"):
        poet("upgrade")
