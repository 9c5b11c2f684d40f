"""Archive a tiny workspace as one commit of Poet wrote it: `python tests/stored/write.py COMMIT MODEL`.

It holds a feature store, a model folder, a mid-training checkpoint, a registered version and some captions.
MLflow records absolute paths, so the work is done under /srv, which must be writable.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from itertools import product
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from ruamel.yaml import YAML
from transformers import Dinov2Config, Dinov2Model

HERE = Path(__file__).parent
CODE = Path("/srv/code")
CATALOG = Path("/srv/catalog")
WORKSPACE = Path("/srv/shop")
ENVIRONMENT = {
    "PYTHONPATH": str(CODE),
    "PYTHONDONTWRITEBYTECODE": "1",
    "OMP_NUM_THREADS": "1",
    "TMPDIR": str(CODE),
    "LOGNAME": "poet",
    **{f"GIT_{who}_NAME": "Poet" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "poet@localhost" for who in ("AUTHOR", "COMMITTER")},
}
SETTINGS = {
    "vision": {"backbone": "backbone", "size": 56},
    "parts": {"count": 2},
    "model": {"width": 16, "dropout": 0.0},
    "train": {
        "epochs": 30,
        "patience": 30,
        "batch_size": 4,
        "lr": 0.03,
        "feature_dropout": 0.0,
        "label_smoothing": 0.0,
        "precision": "float32",
    },
}
COLOURS = {"红色": "red", "蓝色": "blue", "绿色": "green"}
FABRICS = {"纯棉": "柔软透气", "雪纺": "轻盈飘逸"}
STOP_AFTER_EPOCH_20 = """
import sys
from poet.stages.__main__ import main
from poet.training.events import ProgressBar
ProgressBar.show = lambda _, event: getattr(event, "epoch", 0) == 20 and sys.exit()
main("train", "shop", sys.argv[1], "0")
"""


def run(*command, folder=WORKSPACE):
    done = subprocess.run(command, cwd=folder, env=os.environ | ENVIRONMENT, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


def write_catalog():
    """The colour is only in the photos, and the fabric only in the aspects."""
    CATALOG.mkdir()
    rows = ["id,media,aspects,description,split"]
    for number, (split, colour, fabric) in enumerate(product(("train", "train", "val", "test"), COLOURS, FABRICS)):
        photo = Image.new("RGB", (56, 56), "white")
        ImageDraw.Draw(photo).polygon([(16 + number, 4), (4, 52), (52, 52)], COLOURS[colour])
        photo.save(CATALOG / f"{number}.png")
        description = f"这款{colour}连衣裙，{fabric}面料{FABRICS[fabric]}。"
        rows.append(f"{number:03},{number}.png,材质:{fabric},{description},{split}")
    (CATALOG / "catalog.csv").write_text("\n".join(rows))


def create_workspace(model):
    write_catalog()
    run("poet", "init", WORKSPACE, "--catalog", CATALOG / "catalog.csv", "--name", "shop", folder=CODE)
    torch.manual_seed(0)
    config = Dinov2Config(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=56, mlp_ratio=1)
    Dinov2Model(config).save_pretrained(WORKSPACE / "backbone")
    scaling = {"image_mean": [0.5] * 3, "image_std": [0.2] * 3}
    (WORKSPACE / "backbone/preprocessor_config.json").write_text(json.dumps(scaling))
    yaml = YAML()
    params = yaml.load(WORKSPACE / "params.yaml")
    for section, values in SETTINGS.items():
        params[section].update(values)
    params["matrix"]["models"] = [model]
    yaml.dump(params, WORKSPACE / "params.yaml")


def train(model):
    run("dvc", "repro", "text", "features")
    run("python", "-c", STOP_AFTER_EPOCH_20, model)
    checkpoints = WORKSPACE / ".poet/checkpoints"
    checkpoints.rename(CODE / "checkpoints")
    run("dvc", "repro")
    shutil.copytree(CODE / "checkpoints", checkpoints, dirs_exist_ok=True)


def record_captions():
    items = map(json.loads, (WORKSPACE / "data/curated/shop/items.jsonl").read_text().splitlines())
    captions = []
    for item in [item for item in items if item["split"] == "train"][:6]:
        media = f"data/raw/shop/{item['media'][0]}"
        aspects = "|".join(map(":".join, item["aspects"]))
        caption = run("poet", "caption", media, "--aspects", aspects).strip()
        captions.append({"media": media, "aspects": aspects, "caption": caption})
    (WORKSPACE / "captions.json").write_text(json.dumps(captions, ensure_ascii=False))


def without_owner(member):
    if member.name.endswith((".git/hooks", ".dvc/tmp")):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(commit, model):
    if taken := [folder for folder in (CODE, CATALOG, WORKSPACE) if folder.exists()]:
        sys.exit(f"{taken[0]} exists already")
    CODE.mkdir()
    try:
        archive = subprocess.run(["git", "archive", commit], cwd=HERE.parents[1], capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", CODE], input=archive.stdout, check=True)
        create_workspace(model)
        train(model)
        record_captions()
        with tarfile.open(HERE / f"{commit}.tar.xz", "w:xz", preset=9) as archive:
            archive.add(WORKSPACE, "shop", filter=without_owner)
    finally:
        for folder in (CODE, CATALOG, WORKSPACE):
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
