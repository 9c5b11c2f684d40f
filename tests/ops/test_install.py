"""Poet installed outside the checkout. Its dependencies are borrowed from this environment, as there is no network."""

import sys
import sysconfig

import pytest

from tests.support import ROOT, run, set_params

pytestmark = pytest.mark.ops
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_init_and_repro_work(source, tmp_path, tiny_backbone):
    run(tmp_path, sys.executable, "-m", "venv", "--without-pip", "venv")
    (next(tmp_path.glob("venv/lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = tmp_path / "venv/bin/python"
    env = {"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin"}
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(tmp_path, python, "-m", "pip", "wheel", *OFFLINE, package)
        (package,) = tmp_path.glob("*.whl")
    run(tmp_path, python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", package)
    assert run(tmp_path, python, "-c", "import poet; print(poet.__file__)").startswith(str(tmp_path))

    root = tmp_path / "shop"
    run(tmp_path, tmp_path / "venv/bin/poet", "init", root, **env)
    set_params(
        root,
        rendered={"sample": {"videos": 80}},
        vision={"backbone": str(tiny_backbone)},
        train={"epochs": 1, "workers": 1},
    )
    assert "is the first champion" in run(root, python, "-m", "dvc", "repro", **env)
    run(root, tmp_path / "venv/bin/poet", "explain", "data/raw/sample/videos/00000.mp4", **env)
