"""A disk that fills during training, and checkpoints that must not be resumed."""

import re
import subprocess

import pytest

from poet.utils.files import file_digest
from tests.shop import small_workspace
from tests.support import environment, run, set_params

pytestmark = pytest.mark.ops
TRAIN = ["python", "-m", "poet.stages", "train", "shop", "poet", "0"]


def test_a_full_disk_costs_one_epoch_and_other_settings_start_afresh(tmp_path, small_shop, tiny_backbone):
    root = small_workspace(tmp_path, tiny_backbone, "--catalog", small_shop / "catalog.csv", epochs=12, patience=12)
    weights = root / "models/shop/poet/0/weights.safetensors"
    disk = root / ".poet/checkpoints"
    run(root, "dvc", "repro", "train")
    undisturbed = file_digest(weights)
    weights.unlink()
    run(root, "mount", "-t", "tmpfs", "-o", "size=8m", "none", disk)

    with subprocess.Popen(
        TRAIN, cwd=root, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as job:
        assert any("epoch 3 " in line for line in job.stdout)
        while job.poll() is None:
            subprocess.run(f"cat /dev/zero >> '{disk}/filler'", shell=True, stderr=subprocess.DEVNULL)
        output = job.stdout.read()
    assert job.returncode and "No space left on device; a rerun carries on" in output and "Traceback" not in output
    last = max(map(int, re.findall(r"epoch (\d+) ", output)), default=3)
    (disk / "filler").unlink()

    set_params(root, train={"lr": 0.01})
    assert "  epoch 1 " in run(root, *TRAIN)
    set_params(root, train={"lr": 0.02})
    assert int(re.search(r"  epoch (\d+) ", run(root, *TRAIN))[1]) == last + 1 and file_digest(weights) == undisturbed
    run(root, "umount", disk)
