"""`python -m benchmarks.studies NAME DIR [--catalog FILE]`: run one experiment of docs/results.md, and print its table.

Each arm of a study is an ordinary workspace under DIR, so a second run does only what the first left undone.
"""

import argparse
import re
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from poet.evaluation.records import Cell
from poet.settings import change_settings
from poet.utils.files import read_json, read_json_lines
from poet.utils.processes import python
from poet.workspace.layout import Workspace

Changes = Mapping[str, Any]  # to params.yaml, by dotted key

SMALL_MODEL = {"model.width": 64, "model.dropout": 0.1}
WITH_AND_WITHOUT_PARTS = {method: {"parts.method": method} for method in ("discovered", "none")}
ABLATIONS = ("poet", "poet-pointer", "poet-pointer-no-kl", "poet-no-kl", "poet-gcn")
BASELINES = ("aa-mplstm", "aa-seq2seq", "aa-salstm", "aa-hrne", "aa-recnet", "unified-transformer", "pointernet")
BUTTON_CLAUSE = re.compile(r"\w+纽扣")  # such as 胸前有红色纽扣


@dataclass(frozen=True)
class Study:
    seeds: Mapping[str, int]  # how many each model gets
    settings: Changes
    measures: tuple[str, ...]  # of comparison.json, or "buttons"
    arms: Mapping[str, Changes] = field(default_factory=lambda: {"main": {}})
    preset: str = "sample"
    needs_catalog: bool = True
    other_rates: tuple[float, ...] = ()  # which `poet tune` tries beside train.lr


STUDIES = {
    "paper": Study(
        seeds=dict.fromkeys(ABLATIONS, 3) | dict.fromkeys((*BASELINES, "nearest"), 1),
        settings=SMALL_MODEL | {"vision.frames": 4, "train.epochs": 20, "train.lr": 0.01},
        measures=("processed/BLEU-1", "processed/METEOR", "processed/ROUGE_L", "processed/CIDEr", "aspect_recall"),
        preset="paper",
        other_rates=(0.005, 0.02),
    ),
    "buttons": Study(
        seeds={"poet": 3, "poet-gcn": 3},
        settings=SMALL_MODEL
        | {"rendered.sample.kind": "buttons", "rendered.sample.videos": 900, "vision.frames": 4}
        | {"train.epochs": 20, "train.batch_size": 32, "train.lr": 0.006},
        measures=("CIDEr", "buttons"),
        arms=WITH_AND_WITHOUT_PARTS,
        needs_catalog=False,
    ),
    "parts": Study(
        seeds={"poet-plus": 1},
        settings={"model.width": 128, "model.dropout": 0.2, "train.epochs": 12, "train.lr": 0.004},
        measures=("CIDEr", "guarded/CIDEr", "guarded/wrong_detail", "guarded/details_right", "guarded/details_found"),
        arms=WITH_AND_WITHOUT_PARTS,
    ),
    "hrl": Study(
        seeds={"hrl-xe": 3, "hrl": 3, "hrl-flat": 3},
        settings=SMALL_MODEL
        | {"parts.method": "none", "train.epochs": 15, "train.lr": 0.01}
        | {"train.rl_epochs": 6, "train.rl_samples": 6, "train.rl_lr": 0.002},
        measures=("CIDEr", "BLEU-4", "METEOR", "malformed"),
    ),
}


def create(study: Study, arm: str, folder: Path, catalog: Path | None) -> None:
    options = ["--preset", study.preset, "--models", ",".join(study.seeds), "--seeds", str(max(study.seeds.values()))]
    if catalog:
        options += ["--catalog", str(catalog)]
    subprocess.run(python("poet", "init", str(folder), *options), check=True)
    change_settings(folder / "params.yaml", {**study.settings, **study.arms[arm]})


def run(study: Study, workspace: Workspace) -> None:
    """Tune, train and score the study's cells, and write the workspace's report."""
    if study.other_rates:
        space = f"train.lr={','.join(map(str, study.other_rates))}"
        tune = python("poet", "tune", "--over", space, "--trials", str(1 + len(study.other_rates)))
        subprocess.run(tune, cwd=workspace.root, check=True)
    cells = [cell for cell in workspace.cells() if cell.seed < study.seeds[cell.model]]
    stages = [f"evaluate@{cell.dataset}-{cell.model}-{cell.seed}" for cell in cells]
    subprocess.run(python("dvc", "repro", *stages), cwd=workspace.root, check=True)
    subprocess.run(python("poet.stages", "report"), cwd=workspace.root, check=True)


def table_rows(study: Study, workspace: Workspace) -> Iterator[dict[str, str]]:
    """Yield each model's columns by their titles. A dagger marks a model that was still improving when it stopped."""
    for row in read_json(workspace.comparison):
        model = row["model"]
        columns = {"model": f"{model} †" if row["still_improving"] else model, "seeds": str(len(row["seeds"]))}
        if study.other_rates:
            rate = workspace.settings.train_for(model, {}).lr
            columns["rate"] = str(rate) if workspace.spec(model).learns() else ""
        for measure in study.measures:
            columns[measure] = _score(row, measure, workspace)
        difference = row["against_poet"]
        columns["less Poet's"] = f"{difference['value']:+.1f} (p {row['p']:.3f})" if difference else ""
        yield columns


def _score(row: Mapping[str, Any], measure: str, workspace: Workspace) -> str:
    if measure == "buttons":
        cells = [Cell(row["dataset"], row["model"], seed) for seed in row["seeds"]]
        return f"{fmean(share_of_buttons_right(workspace.outputs(cell).captions) for cell in cells):.0%}"
    if measure not in row["means"]:
        return "not computed"
    if measure.endswith("CIDEr"):
        estimate = row["estimates"][measure]
        return f"{estimate['value']:.1f} ± {(estimate['high'] - estimate['low']) / 2:.1f}"
    return f"{row['means'][measure]:.1f}"


def share_of_buttons_right(captions_file: Path) -> float:
    """Return the share of the references' buttons that the captions give the right colour in the right place."""
    rows = read_json_lines(captions_file)
    return fmean(clause in row["caption"] for row in rows for clause in BUTTON_CLAUSE.findall(row["references"][0]))


def print_table(rows: list[dict[str, str]]) -> None:
    """Print the rows as Markdown, without the columns that are empty."""
    titles = [title for title in rows[0] if any(row[title] for row in rows)]
    lines = [titles, ["---"] * len(titles), *([row[title] for title in titles] for row in rows)]
    for line in lines:
        print("|", " | ".join(line), "|")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.studies")
    parser.add_argument("name", choices=STUDIES)
    parser.add_argument("folder", type=Path, metavar="DIR")
    parser.add_argument("--catalog", type=Path, metavar="FILE")
    options = parser.parse_args()
    study = STUDIES[options.name]
    if study.needs_catalog != bool(options.catalog):
        parser.error(f"{options.name} {'needs' if study.needs_catalog else 'takes no'} --catalog")

    rows = []
    for arm in study.arms:
        folder = options.folder.resolve() / arm
        if not folder.exists():
            create(study, arm, folder, options.catalog)
        run(study, Workspace(folder))
        label = {"arm": arm if len(study.arms) > 1 else ""}
        rows += [label | row for row in table_rows(study, Workspace(folder))]
    print_table(rows)


if __name__ == "__main__":
    main()
